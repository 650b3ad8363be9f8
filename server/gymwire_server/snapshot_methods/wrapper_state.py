"""Saves the wrappers around a simulator: as plain data if all are standard ones, and otherwise as a copy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gymwire_server.snapshot_methods.attribute_copy import Layers
from gymwire_server.snapshot_methods.base import Commit, State, StateError
from gymwire_server.snapshot_methods.classes import full_name, module_of
from gymwire_server.snapshot_methods.layers import (
    CHECKER,
    CHECKS_DONE,
    CONSTRUCTION_RECORDS,
    is_display_wrapper,
    simulator_of,
    wrappers_of,
)
from gymwire_server.snapshot_methods.plain import copy_plain

Check = Callable[[Any], bool]


def _instance_of(*types: type) -> Check:
    return lambda value: isinstance(value, types)


_FLAG = _instance_of(bool, np.bool_)
_NONE = type(None)
_BRIDGES = "gymwire_server.worker.bridges"
# For each wrapper, the only attributes that data may set, and what they may hold.
_FIELDS: dict[str, dict[str, Check]] = {
    CHECKER: {},
    "gymnasium.wrappers.common.TimeLimit": {
        "_elapsed_steps": _instance_of(int, _NONE),
        "_max_episode_steps": _instance_of(int, np.integer),
    },
    "gymnasium.wrappers.common.OrderEnforcing": {
        "_has_reset": _FLAG,
        "_disable_render_order_enforcing": _FLAG,
    },
    "gymnasium.wrappers.common.Autoreset": {"autoreset": _FLAG},
    "pettingzoo.utils.wrappers.assert_out_of_bounds.AssertOutOfBoundsWrapper": {},
    "pettingzoo.utils.wrappers.clip_out_of_bounds.ClipOutOfBoundsWrapper": {},
    "pettingzoo.utils.wrappers.order_enforcing.OrderEnforcingWrapper": {
        "_has_reset": _FLAG,
        "_has_updated": _FLAG,
    },
    "pettingzoo.utils.wrappers.terminate_illegal.TerminateIllegalWrapper": {
        "_illegal_value": _instance_of(int, float),
        "_terminated": _FLAG,
        "_prev_obs": _instance_of(object),
        "_prev_info": _instance_of(dict, _NONE),
    },
    "pettingzoo.utils.conversions.aec_to_parallel_wrapper": {"agents": _instance_of(list)},
    f"{_BRIDGES}.gem_env.GemBridge": {},
    f"{_BRIDGES}.openenv_env.OpenEnvBridge": {},
    f"{_BRIDGES}.textarena_envs.TextArenaSoloBridge": {
        "num_players": _instance_of(int),
        "clear_transcript": _FLAG,
        "is_playing": _FLAG,
    },
}
_NOT_STATE = CONSTRUCTION_RECORDS | {
    *("env", "aec_env", "metadata", "possible_agents", "state_space"),
    *(*CHECKS_DONE, "checked_render", "close_called", "_previous_data"),
}
# The environment inside a bridge cannot see the bridge's spaces, so they bear on no result.
_NOT_STATE_OF_BRIDGES = _NOT_STATE | {"observation_space", "action_space"}
_UNSET_OVERRIDES = ("_action_space", "_observation_space", "_metadata")
_SET_BY_RESET = frozenset({"agents", "_terminated"})


def capture_wrappers(env: Any, extra: Any = None) -> State:
    """Capture the wrappers of `env`. A non-empty `extra` is carried too, and makes the state opaque."""
    wrappers = wrappers_of(env)
    data = None if extra else _as_data(wrappers)
    if data is not None:
        return State(data=data)
    simulator = simulator_of(env)
    return Layers(env, outside=simulator).dump((shared_attributes(wrappers, simulator), extra))


def stage_wrappers(env: Any, state: State) -> tuple[Commit, Any]:
    """Check the result of `capture_wrappers` against `env`, or raise StateError.

    Returns:
        The call that restores the wrappers, to be made once the simulator is restored, and the `extra`.
    """
    wrappers = wrappers_of(env)
    if state.opaque is None:
        return _stage_data(wrappers, state.data), None
    simulator = simulator_of(env)
    commit_copy, (shared, extra) = Layers(env, outside=simulator).stage(state.opaque)

    def commit() -> None:
        commit_copy()
        share_attributes(wrappers, simulator, shared)

    return commit, extra


def shared_attributes(wrappers: list[Any], simulator: Any) -> list[tuple[int, str, str]]:
    """Which mutable attributes of the simulator the wrappers hold too, and under what names."""
    names = {
        id(value): name
        for name, value in vars(simulator).items()
        if not isinstance(value, int | float | str | bytes | tuple | np.generic | None)
    }
    # Counted from the inside, since a render mode may add a wrapper on the outside.
    return [
        (depth, name, names[id(value)])
        for depth, wrapper in enumerate(reversed(wrappers))
        for name, value in vars(wrapper).items()
        if id(value) in names
    ]


def share_attributes(wrappers: list[Any], simulator: Any, shared: list[tuple[int, str, str]]) -> None:
    """Point the wrappers at the simulator's objects again, as `shared_attributes` listed them."""
    for depth, name, simulator_name in shared:
        if depth < len(wrappers) and simulator_name in vars(simulator):
            vars(wrappers[-1 - depth])[name] = vars(simulator)[simulator_name]


def _as_data(wrappers: list[Any]) -> list[Any] | None:
    data = []
    for wrapper in wrappers:
        checks = _FIELDS.get(full_name(type(wrapper)))
        if checks is None:
            return None
        values = {name: vars(wrapper)[name] for name in _state_names(wrapper)}
        if not _fits(values, checks):
            return None
        try:
            data.append((type(wrapper).__name__, copy_plain(values, "A wrapper")))
        except StateError:
            return None
    return data


def _state_names(wrapper: Any) -> list[str]:
    left_out = _NOT_STATE_OF_BRIDGES if module_of(type(wrapper)).startswith(_BRIDGES) else _NOT_STATE
    return [
        name
        for name, value in vars(wrapper).items()
        if name not in left_out and not (value is None and name in _UNSET_OVERRIDES)
    ]


def _fits(values: Any, checks: dict[str, Check]) -> bool:
    return type(values) is dict and all(name in checks and checks[name](values[name]) for name in values)


def _is_complete(values: dict[str, Any], checks: dict[str, Check]) -> bool:
    """Whether `values` has every attribute, other than those that a wrapper lacks until its first reset."""
    return all(name in values or name in _SET_BY_RESET for name in checks)


def _stage_data(wrappers: list[Any], data: Any) -> Commit:
    data = copy_plain(data, "The wrappers' state")
    if type(data) is not list or not all(type(entry) is tuple and len(entry) == 2 for entry in data):
        raise StateError("The wrappers' state in the snapshot is malformed.")
    wrappers = [wrapper for wrapper in wrappers if not is_display_wrapper(wrapper)]
    theirs, ours = [str(name) for name, _ in data], [type(wrapper).__name__ for wrapper in wrappers]
    if theirs != ours:
        raise StateError(f"The snapshot is for the wrappers {theirs}, and this environment has {ours}.")
    for wrapper, (name, values) in zip(wrappers, data, strict=True):
        checks = _FIELDS.get(full_name(type(wrapper)))
        if checks is None or not _fits(values, checks) or not _is_complete(values, checks):
            raise StateError(f"The state of {name} in the snapshot is malformed.")

    def commit() -> None:
        for wrapper, (_, values) in zip(wrappers, data, strict=True):
            own = vars(wrapper)
            for name in _state_names(wrapper):
                if name in _UNSET_OVERRIDES:
                    own[name] = None
                else:
                    del own[name]
            own.update(values)
            if full_name(type(wrapper)) == CHECKER:
                own.update(CHECKS_DONE)

    return commit
