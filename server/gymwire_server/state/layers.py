"""Takes an environment apart into its wrappers, its simulator and their spaces."""

from collections.abc import Iterator
from typing import Any

from gymwire_server.state.classes import ancestry

_ENVIRONMENT_BASES = frozenset(
    {
        "gymnasium.core.Env",
        "gymnasium.vector.vector_env.VectorEnv",
        "pettingzoo.utils.env.AECEnv",
        "pettingzoo.utils.env.ParallelEnv",
    }
)
# Added by make() for some render modes, so one side of a restore may have them and the other not.
_DISPLAY_WRAPPERS = frozenset(
    {
        "gymnasium.wrappers.rendering.HumanRendering",
        "gymnasium.wrappers.rendering.RenderCollection",
        "pettingzoo.utils.wrappers.capture_stdout.CaptureStdoutWrapper",
    }
)
# Where a simulator that clones itself has its settings noted, as its constructor left them.
AS_BUILT = "_gymwire_as_built"
# Where a rebuilt simulator holds the instance that it shares its attributes with.
TWIN = "_gymwire_twin"
# The same for every instance of a spec, but for the render mode, which a restore must not change.
CONSTRUCTION_RECORDS = frozenset(
    {
        AS_BUILT,
        TWIN,
        "render_mode",
        "spec",
        "_cached_spec",
        "_saved_kwargs",
        "_ezpickle_args",
        "_ezpickle_kwargs",
    }
)
_PLAIN_TYPES = frozenset({type(None), bool, int, float, str, list, tuple})

SpacePath = tuple[Any, ...]


def links_of(layer: Any) -> dict[str, list[Any]]:
    """The environments that `layer` wraps, by the attribute that holds them."""
    attributes = vars(layer)
    links = {name: [attributes[name]] for name in ("env", "aec_env") if _is_layer(attributes.get(name))}
    members = attributes.get("envs")
    if type(members) is list and members and all(map(_is_layer, members)):
        links["envs"] = members
    return links


def _is_layer(value: Any) -> bool:
    if value is None:
        return False
    # Some PettingZoo environments keep their game, which draws itself, in a plain class.
    is_environment = not _ENVIRONMENT_BASES.isdisjoint(ancestry(type(value)))
    return is_environment or "render_mode" in getattr(value, "__dict__", ())


def all_layers(env: Any) -> list[Any]:
    """`env` and all that it wraps, outermost first."""
    layers = [env]
    seen = {id(env)}
    for layer in layers:
        for inner in links_of(layer).values():
            layers.extend(member for member in inner if id(member) not in seen)
            seen.update(map(id, inner))
    return layers


def is_display_wrapper(layer: Any) -> bool:
    return not _DISPLAY_WRAPPERS.isdisjoint(ancestry(type(layer)))


def simulator_of(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def wrappers_of(env: Any) -> list[Any]:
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
