"""The packages that gymwire knows, and need not examine."""

import sys

# Environments and wrappers whose snapshots gymwire's own test suite checks.
_TESTED = (
    "gymnasium.envs.box2d",
    "gymnasium.envs.classic_control",
    "gymnasium.envs.mujoco",
    "gymnasium.envs.toy_text",
    "gymnasium.wrappers",
    "pettingzoo.classic",
    "pettingzoo.utils",
    "ale_py",
    "minigrid",
    "mpe2",
    "gymwire_envs",
    "gymwire_server.worker.bridges.gem_env",
    "gymwire_server.worker.bridges.openenv_env",
    "gymwire_server.worker.bridges.textarena_envs",
)
# These keep state only in the objects that they return, which a copy either saves or refuses. So calling
# them does not suggest hidden state. PyBullet and Torch keep global state, and must not be listed.
_LIBRARIES = frozenset(
    {
        *("gymnasium", "pettingzoo", "gymwire", "gymwire_server", "gymwire_envs", "minigrid", "mpe2"),
        *("numpy", "scipy", "pandas", "numba", "sklearn", "networkx", "shapely", "sympy"),
        *("mujoco", "dm_control", "dm_env", "ale_py", "Box2D", "pymunk", "chess", "rlcard"),
        *("pygame", "matplotlib", "seaborn", "PIL", "cv2", "imageio", "glfw", "OpenGL", "pyglet"),
        *(
            "yaml",
            "lxml",
            "jinja2",
            "pydantic",
            "pydantic_core",
            "attr",
            "attrs",
            "tree",
            "tqdm",
            "rich",
            "absl",
        ),
        *("typing_extensions", "packaging", "cloudpickle", "xxhash"),
        # Their variables only keep track of tasks, threads and caches. Connections are noticed as they are made.
        *(
            "anyio",
            "sniffio",
            "trio",
            "exceptiongroup",
            "httpx",
            "httpcore",
            "aiohttp",
            "requests",
            "urllib3",
        ),
        *("mcp", "fastmcp", "beartype", "opentelemetry"),
        *sys.stdlib_module_names,
    }
)
# The libraries whose code uses neither the global generators nor ones with no seed, and the exceptions in them.
_NEVER_DRAW = (
    *sys.stdlib_module_names,
    *("gymnasium", "numpy", "gymwire", "gymwire_server", "gymwire_envs", "mujoco", "ale_py", "chess"),
    *("pygame", "PIL", "cv2", "yaml", "pydantic", "pydantic_core", "attr", "attrs", "typing_extensions"),
    "pettingzoo.utils",
    *(f"pettingzoo.classic.{game}" for game in ("chess", "connect_four", "go", "tictactoe")),
)
_DRAW = (
    *("random", "numpy.random", "gymnasium.utils.seeding", "statistics", "importlib", "runpy"),
    *(f"pettingzoo.utils.wrappers.{name}" for name in ("frame_skip", "nan_random", "sticky_action")),
    "gymwire_server.concurrency.routed_random",
)


def _is_within(module_name: str, names: tuple[str, ...]) -> bool:
    return any(module_name == name or module_name.startswith(f"{name}.") for name in names)


def may_draw(module_name: str) -> bool:
    """Whether a library's module may use the global generators. gymwire reads other code to find that out."""
    if _is_within(module_name, _DRAW):
        return True
    return is_library(module_name) and not _is_within(module_name, _NEVER_DRAW)


def is_tested(module_name: str) -> bool:
    return _is_within(module_name, _TESTED)


def is_library(module_name: str) -> bool:
    return module_name.partition(".")[0] in _LIBRARIES
