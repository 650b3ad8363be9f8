"""Restores a state that was saved under another step limit, or with other neutral arguments."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

from gymnasium import ActionWrapper, RewardWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit

from gymwire_server.snapshot_methods import State, StateError
from gymwire_server.snapshot_methods.adapters import adapter_for
from gymwire_server.snapshot_methods.base import Commit
from gymwire_server.snapshot_methods.layers import is_display_wrapper, wrappers_of
from gymwire_server.worker.fitting import Differences
from gymwire_server.worker.history import Base
from gymwire_server.worker.slot import Slot

# These keep nothing of the observations that pass through them.
_PASSING_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics)
_PASSING_BASES = (ActionWrapper, RewardWrapper)


def stage_adapted(slot: Slot, state: State, differences: Differences) -> Commit:
    """As `Method.stage`. The slot keeps its own limit, and the attributes that its neutral arguments set."""
    attributes, neutral = vars(slot.simulator), slot.knowledge.neutral_arguments
    kept = {
        name: attributes[name] for argument in differences.neutral_arguments for name in neutral[argument]
    }
    wrappers = wrappers_of(slot.env)
    if kept and not all(map(_passes_observations, wrappers)):
        raise StateError(
            f"it has another {_names(differences)}, and a wrapper may hold observations of the old kind"
        )
    limits = [(wrapper, wrapper._max_episode_steps) for wrapper in wrappers if isinstance(wrapper, TimeLimit)]
    # A restore refills spaces in place, so it is given copies of them.
    attributes.update(copy.deepcopy(kept))
    try:
        load = slot.method.stage(_wrapped_as_source(slot, differences), state)
    finally:
        attributes.update(kept)

    def commit() -> None:
        load()
        vars(slot.simulator).update(kept)
        if differences.their_limit != differences.our_limit:
            for wrapper, limit in limits:
                wrapper._max_episode_steps = limit
        if differences.their_limit is None and differences.our_limit is not None:
            # The source counted no steps.
            slot.env._elapsed_steps = 0

    return commit


def _wrapped_as_source(slot: Slot, differences: Differences) -> Any:
    """The environment with a `TimeLimit` if the source had one, and else without."""
    env, has_wrappers = slot.env, bool(slot.factory.spec.wrappers)
    if (differences.their_limit is None) == (differences.our_limit is None):
        return env
    inner = env.env if type(env) is TimeLimit and differences.our_limit is not None else env
    if has_wrappers or (differences.our_limit is not None and inner is env):
        raise StateError(
            "only one of the snapshot and this environment has a max_episode_steps, and there are wrappers "
            "around that limit. Give both a limit, even a large one"
        )
    return inner if differences.their_limit is None else TimeLimit(inner, differences.their_limit)


def _passes_observations(wrapper: Any) -> bool:
    return (
        type(wrapper) in _PASSING_WRAPPERS
        or isinstance(wrapper, _PASSING_BASES)
        or is_display_wrapper(wrapper)
    )


def _names(differences: Differences) -> str:
    return " and ".join(sorted(differences.neutral_arguments))


def adapted_last(slot: Slot, last: Any, differences: Differences) -> Any:
    """The last result as the slot, which has just been restored, would have given it."""
    observe = getattr(adapter_for(type(slot.simulator)), "observe", None)
    if last is None or observe is None or not differences.neutral_arguments:
        return last
    return slot.driver.with_observation(last, slot.examine(observe, slot.simulator))


def adapted_base(slot: Slot, base: Base | None, differences: Differences) -> Base | None:
    """The base of a replay, as it would be under the target's limit."""
    if differences.neutral_arguments:
        raise StateError(
            f"it has another {_names(differences)}, and is a replay, which is checked by its observations"
        )
    wrappers = [] if base is None else base.state.data["wrappers"]
    if wrappers is None or slot.factory.spec.wrappers:
        raise StateError(
            "it is a replay with another max_episode_steps, which its wrappers might have acted on"
        )
    if base is None:
        return None
    wrappers = wrappers[1:] if differences.their_limit is not None else wrappers
    if differences.our_limit is not None:
        wrappers = [
            ("TimeLimit", {"_max_episode_steps": differences.our_limit, "_elapsed_steps": 0}),
            *wrappers,
        ]
    return dataclasses.replace(base, state=State(base.state.data | {"wrappers": wrappers}))
