"""Takes an environment apart into its wrappers, its simulator and their spaces."""

from collections.abc import Iterator
from typing import Any

from gymwire_server.snapshot_methods.classes import ancestry, per_class

_ENVIRONMENT_BASES = frozenset(
    {
        "gymnasium.core.Env",
        "gymnasium.vector.vector_env.VectorEnv",
        "pettingzoo.utils.env.AECEnv",
        "pettingzoo.utils.env.ParallelEnv",
    }
)
# Environments of these interfaces are served inside a bridge.
GEM_BASE, TEXTARENA_BASE = "gem.core.Env", "textarena.core.Env"
OPENENV_BASE = "openenv.core.env_server.interfaces.Environment"
# Each of these keeps the next layer in `env`, and its `unwrapped`, if it has one, need not lead there.
_BRIDGING_BASES = frozenset(
    {"gymwire_server.worker.bridges.base.Bridge", "gem.core.EnvWrapper", "textarena.core.Wrapper"}
)
# Added by make() for some render modes, so one side of a restore may have them and the other not.
_DISPLAY_WRAPPERS = frozenset(
    {
        "gymnasium.wrappers.rendering.HumanRendering",
        "gymnasium.wrappers.rendering.RenderCollection",
        "pettingzoo.utils.wrappers.capture_stdout.CaptureStdoutWrapper",
    }
)

# The next four name attributes that gymwire adds to a layer for its own bookkeeping.
# On a simulator with clone_state(): the attributes that a client has changed.
CHANGED_SETTINGS = "_gymwire_changed_settings"
# The attributes that render() created, and whether each holds a viewer.
MADE_BY_RENDER = "_gymwire_made_by_render"
# Set once a layer has opened its rendering resources ahead of a restore.
READY_TO_DRAW = "_gymwire_ready_to_draw"
# On a rebuilt simulator: the new instance, whose __dict__ it shares.
REBUILT_INSTANCE = "_gymwire_rebuilt_instance"

# Attributes that are not state, and are never copied. They are gymwire's bookkeeping, records of how the
# instance was built, and the render mode, which a restore must not change.
CONSTRUCTION_RECORDS = frozenset(
    {
        CHANGED_SETTINGS,
        MADE_BY_RENDER,
        READY_TO_DRAW,
        REBUILT_INSTANCE,
        "render_mode",
        "spec",
        "_cached_spec",
        "_saved_kwargs",
        "_ezpickle_args",
        "_ezpickle_kwargs",
    }
)
CHECKER = "gymnasium.wrappers.common.PassiveEnvChecker"
# A restore sets these flags. Otherwise the checker would compare the next step with a reset it never saw.
CHECKS_DONE = dict.fromkeys(("checked_reset", "checked_step", "checked_data_reuse"), True)
_PLAIN_TYPES = frozenset({type(None), bool, int, float, str, list, tuple})

SpacePath = tuple[Any, ...]


def links_of(layer: Any) -> dict[str, list[Any]]:
    """The environments that `layer` wraps, by the attribute that holds them."""
    attributes = vars(layer)
    links = {}
    for name in ("env", "aec_env"):
        if name in attributes and (_is_layer(attributes[name]) or _is_bridging(type(layer))):
            links[name] = [attributes[name]]
    members = attributes.get("envs")
    if type(members) is list and members and all(map(_is_layer, members)):
        links["envs"] = members
    return links


def _is_layer(value: Any) -> bool:
    # Some PettingZoo environments keep their game, which draws itself, in a plain class.
    return is_environment(type(value)) or "render_mode" in getattr(value, "__dict__", ())


@per_class
def is_environment(cls: type) -> bool:
    return not _ENVIRONMENT_BASES.isdisjoint(ancestry(cls))


@per_class
def _is_bridging(cls: type) -> bool:
    return not _BRIDGING_BASES.isdisjoint(ancestry(cls))


def all_layers(env: Any) -> list[Any]:
    """`env` and all that it wraps, outermost first."""
    return [layer for layer, _ in linked_layers(env)]


def linked_layers(env: Any) -> list[tuple[Any, dict[str, list[Any]]]]:
    """`all_layers`, each with its `links_of`."""
    layers = [(env, links_of(env))]
    seen = {id(env)}
    for _, links in layers:  # The list grows during the loop: a breadth-first search.
        for inner in links.values():
            for member in inner:
                if id(member) not in seen:
                    seen.add(id(member))
                    layers.append((member, links_of(member)))
    return layers


def is_display_wrapper(layer: Any) -> bool:
    return _is_display_class(type(layer))


@per_class
def _is_display_class(cls: type) -> bool:
    return not _DISPLAY_WRAPPERS.isdisjoint(ancestry(cls))


def opts_in(simulator: Any) -> bool:
    """Whether the class sets `gymwire_snapshot = True`, to be saved with its own clone_state()."""
    return getattr(type(simulator), "gymwire_snapshot", False) is True


def innermost(env: Any) -> Any:
    """The environment inside all wrappers, and inside its bridge if it has one."""
    core = env if _is_bridging(type(env)) else getattr(env, "unwrapped", env)
    while _is_bridging(type(core)):
        core = vars(core)["env"]
    return core


def simulator_of(env: Any) -> Any:
    """The layer that holds the environment's own state, which is usually the innermost.

    The exception is a wrapper that has clone_state() and is itself the registered environment. It built the
    layers inside it, so it saves them too. Any other wrapper may save only its own part.
    """
    core, layer = innermost(env), env
    while layer is not core and layer is not None:
        if opts_in(layer) and _is_entry_point(type(layer), getattr(core, "spec", None)):
            return layer
        layer = getattr(layer, "__dict__", {}).get("env")
    return core


def _is_entry_point(cls: type, spec: Any) -> bool:
    entry_point = getattr(spec, "entry_point", None)
    return entry_point is cls or (isinstance(entry_point, str) and entry_point.endswith(f":{cls.__name__}"))


def wrappers_of(env: Any) -> list[Any]:
    """The layers around the simulator, outermost first."""
    layers = all_layers(env)
    simulator = simulator_of(env)
    depth = next((index for index, layer in enumerate(layers) if layer is simulator), len(layers) - 1)
    return layers[:depth]


def is_space(value: Any) -> bool:
    return "gymnasium.spaces.space.Space" in ancestry(type(value))


def spaces_of(layer: Any) -> Iterator[tuple[SpacePath, Any]]:
    """The spaces that `layer` holds, each with a path that is the same in every instance."""
    attributes = vars(layer)
    for name, value in attributes.items():
        if type(value) in _PLAIN_TYPES:
            continue
        if type(value) is not dict:
            if is_space(value):
                yield (name,), value
        elif "space" in name:
            yield from (((name, str(agent)), space) for agent, space in value.items() if is_space(space))
    if "possible_agents" in attributes:
        # Many PettingZoo environments keep their spaces only in a method's lru_cache.
        for name in ("action_space", "observation_space"):
            if hasattr(getattr(type(layer), name, None), "cache_info"):
                for agent in attributes["possible_agents"]:
                    yield (name, str(agent)), getattr(layer, name)(agent)
