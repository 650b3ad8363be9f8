"""Many slots of one environment, stepped together: seeding, step limits, autoreset and state."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode
from typing_extensions import Self

from gymwire_envs import _checks, _random
from gymwire_envs._dynamics import Array, Dynamics, Field, State, put_rows, take_rows

Slots: TypeAlias = Array | None
Seeds: TypeAlias = Sequence[int | None] | None
Infos: TypeAlias = dict[str, Any]

_MAX_STEPS = 2**62
_EPISODE_FIELDS = {
    "elapsed": Field(np.int64, 0, _MAX_STEPS),
    "done": Field(np.bool_),
    "needs_reset": Field(np.bool_, initial=True),
}


class ResetNeeded(gymnasium.error.ResetNeeded, ValueError):
    """A step was asked of a slot that has no episode under way."""


class Prototype(Protocol):
    """The single environment whose arguments a batch shares."""

    _dynamics: Any

    def _bound_to(self, batch: "Batch", slot: int) -> Self: ...


class Batch:
    """`num_slots` copies of an environment, equal to a `SyncVectorEnv` over single ones.

    `slots` is None for all of them, or an array of distinct slot numbers. Arguments and results have one row
    for each, in that order. With `autoreset_mode=None` a slot resets only when told to, and may be stepped
    past its end as a single environment may.
    """

    agents: list[str] | None = None

    first_slot = 0
    """Added to slot numbers in error messages, for a batch that is one part of a larger pool."""

    def __init__(
        self,
        prototype: Prototype,
        num_slots: int,
        *,
        autoreset_mode: AutoresetMode | None = None,
        max_episode_steps: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.num_slots = _checks.integer("num_slots", num_slots, 1)
        self.autoreset_mode = autoreset_mode
        if max_episode_steps is not None:
            max_episode_steps = _checks.integer("max_episode_steps", max_episode_steps, 1, _MAX_STEPS)
        self.max_episode_steps = max_episode_steps
        self._prototype = prototype
        self._dynamics: Dynamics = prototype._dynamics
        space = self._dynamics.action_space
        self._num_actions = int(space.n) if isinstance(space, Discrete) and space.start == 0 else 0
        """Zero unless the actions are the integers from 0, which have a quicker check."""
        if clashes := self._dynamics.fields.keys() & {*_EPISODE_FIELDS, *_random.FIELDS}:
            raise ValueError(f"the batch has its own field {min(clashes)!r}: give yours another name")
        self._views: dict[int, Any] = {}
        self.fields = {**self._dynamics.fields, **_EPISODE_FIELDS, **_random.FIELDS}
        self._state: State = {name: field.allocate(self.num_slots) for name, field in self.fields.items()}
        self.reseed_slots(None, None if seed is None else consecutive_seeds(seed, self.num_slots))

    @property
    def autoreset_mode(self) -> AutoresetMode | None:
        return self._autoreset_mode

    @autoreset_mode.setter
    def autoreset_mode(self, mode: AutoresetMode | str | None) -> None:
        if mode is not None and not isinstance(mode, AutoresetMode):
            names = [known.value for known in AutoresetMode]
            mode = AutoresetMode(_checks.one_of("autoreset_mode", mode, names))
        self._autoreset_mode = mode

    @property
    def needs_reset(self) -> Array:
        """Which slots have never been reset."""
        return self._state["needs_reset"]

    @property
    def done(self) -> Array:
        """Which slots have ended an episode and not begun the next."""
        return self._state["done"]

    def view(self, slot: int) -> Any:
        """One slot as an object of the single environment's class."""
        slot = _checks.integer("slot", slot, 0, self.num_slots - 1)
        if slot not in self._views:
            self._views[slot] = self._prototype._bound_to(self, slot)
        return self._views[slot]

    def read_options(self, options: Any) -> dict[str, Any]:
        """The fields that a reset's options override. Raises ValueError for options that it would refuse."""
        if options is not None and not isinstance(options, dict):
            raise ValueError(f"options must be a dict or None, got {_checks.shown(options)}")
        return self._dynamics.read_options(options or {})

    def reset_slots(
        self, slots: Slots, seeds: Seeds = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Infos]:
        """Begin new episodes, and return observations and infos. A seed of None keeps the generator."""
        chosen = self.read_options(options)
        state = self._rows(slots)
        if seeds is not None:
            seeds = _random.checked_seeds(seeds, self._count(slots))
            given = [row for row, seed in enumerate(seeds) if seed is not None]
            put_rows(state, np.array(given, np.intp), _random.seeded([seeds[row] for row in given]))
        self._start(state)
        for name, value in chosen.items():
            state[name][...] = value
        self._store(slots, state)
        return self._observe(state)

    def check_actions(self, slots: Slots, actions: Any) -> None:
        """Raise ValueError unless `step_slots` may be given these actions."""
        state = self._rows(slots)
        ignored = self._check_running(slots, state)
        if self._num_actions:
            checked = self._check_indices(slots, "action", actions, (), self._num_actions, ignored)
        else:
            checked = self._check_arrays(slots, actions, ignored)
        refusal = self._dynamics.refusal(state, checked, ignored)
        if refusal is not None:
            row, reason = refusal
            raise ValueError(self._name_slot_in(slots, row, reason))

    def step_slots(self, slots: Slots, actions: Any) -> tuple[Any, Any, Any, Any, Infos]:
        """Step with actions that passed `check_actions`.

        Returns:
            Observations, rewards, terminations, truncations and infos. Infos have Gymnasium's vector form,
            except that `final_obs` is a dense array, zero outside its mask.
        """
        state = self._rows(slots)
        actions = (
            np.asarray(actions).astype(np.int64, copy=False) if self._num_actions else np.asarray(actions)
        )
        mode = self._autoreset_mode
        if mode is AutoresetMode.NEXT_STEP and np.count_nonzero(state["done"]):
            rewards, terminated, truncated = self._advance_or_restart(state, actions)
        else:
            rewards, terminated, truncated = self._advance(state, actions)
        if mode is AutoresetMode.SAME_STEP and np.count_nonzero(state["done"]):
            observations, infos = self._observe_and_restart(state)
        else:
            observations, infos = self._observe(state)
        self._store(slots, state)
        return observations, rewards, terminated, truncated, infos

    def observe_slots(self, slots: Slots) -> tuple[Any, Infos]:
        return self._observe(self._rows(slots))

    def get_state(self, slots: Slots) -> State:
        """Return a copy of the complete state of these slots, generators included."""
        if slots is None:
            return {name: values.copy() for name, values in self._state.items()}
        return self._rows(slots)

    def check_state(self, state: Any, rows: int) -> None:
        """Raise ValueError unless `state` could have come from `get_state` of `rows` slots."""
        _checks.record("the state", state, self.fields)
        for name, field in self.fields.items():
            field.check(name, state[name], rows)
        self._dynamics.check_state(state)

    def set_state(self, slots: Slots, state: State) -> None:
        """Load a state that passed `check_state`."""
        put_rows(self._state, slice(None) if slots is None else slots, state)

    def reseed_slots(self, slots: Slots, seeds: Seeds) -> None:
        """Replace the generators and nothing else. A seed of None draws on the system's entropy."""
        rows = self._count(slots)
        checked = [None] * rows if seeds is None else _random.checked_seeds(seeds, rows)
        self.set_state(slots, _random.seeded(checked))

    def _count(self, slots: Slots) -> int:
        return self.num_slots if slots is None else len(slots)

    def _rows(self, slots: Slots) -> State:
        """The live state for all slots, or a copy of some that `_store` writes back."""
        return self._state if slots is None else take_rows(self._state, slots)

    def _store(self, slots: Slots, state: State) -> None:
        if slots is not None:
            put_rows(self._state, slots, state)

    def _start(self, state: State) -> None:
        self._dynamics.start(state)
        for name in _EPISODE_FIELDS:
            state[name].fill(0)

    def _advance(self, state: State, actions: Array) -> tuple[Array, Array, Array]:
        rewards, terminated = self._dynamics.advance(state, actions)
        state["elapsed"] += 1
        if self.max_episode_steps is None:
            truncated = np.zeros(len(actions), np.bool_)
        else:
            truncated = state["elapsed"] >= self.max_episode_steps
        np.logical_or(terminated, truncated, out=state["done"])
        return rewards, terminated, truncated

    def _advance_or_restart(self, state: State, actions: Array) -> tuple[Array, Array, Array]:
        """Next-step autoreset: restart the rows that are done, and step the others."""
        rows, count = state["done"].nonzero()[0], len(actions)
        if len(rows) == count:
            self._start(state)
            return np.zeros(count), np.zeros(count, np.bool_), np.zeros(count, np.bool_)
        # Stepping all rows and overwriting the few that restart is cheaper than picking out the rest.
        restarted = take_rows(state, rows)
        self._start(restarted)
        actions = actions.copy()
        actions[rows] = getattr(self._dynamics.action_space, "start", 0)
        results = self._advance(state, actions)
        put_rows(state, rows, restarted)
        for values in results:
            values[rows] = 0
        return results

    def _observe_and_restart(self, state: State) -> tuple[Array, Infos]:
        """Same-step autoreset: restart the rows that are done, and put their last results in the infos."""
        ended = state["done"].copy()
        rows = ended.nonzero()[0]
        finished = state if len(rows) == len(ended) else take_rows(state, rows)

        def spread(values: Array) -> Array:
            if finished is state:
                return values
            dense = np.zeros((len(ended), *values.shape[1:]), values.dtype)
            dense[rows] = values
            return dense

        last_infos = {key: spread(values) for key, values in self._dynamics.infos(finished).items()}
        final = _with_masks(
            {
                "final_obs": spread(self._dynamics.observe(finished)),
                "final_info": _with_masks(last_infos, ended),
            },
            ended,
        )
        self._start(finished)
        if finished is not state:
            put_rows(state, rows, finished)
        observations, infos = self._observe(state)
        # SyncVectorEnv orders keys as it meets them, beginning with the first row.
        if ended[0]:
            return observations, final | infos
        return observations, infos | final

    def _observe(self, state: State) -> tuple[Array, Infos]:
        observations, infos = self._dynamics.observe(state), self._dynamics.infos(state)
        if not infos:
            return observations, {}
        return observations, _with_masks(infos, np.ones(len(observations), np.bool_))

    def _steps_past_end(self) -> bool:
        return self._autoreset_mode is not AutoresetMode.DISABLED

    def _check_running(self, slots: Slots, state: State) -> Array | None:
        """Refuse slots that need a reset, and return the mask of those whose action will be ignored."""
        if np.count_nonzero(state["needs_reset"]):
            raise ResetNeeded(
                self._name_slot_in(slots, state["needs_reset"].argmax(), "call reset before step")
            )
        if self._autoreset_mode is AutoresetMode.NEXT_STEP:
            return state["done"]
        if not self._steps_past_end() and np.count_nonzero(state["done"]):
            raise ResetNeeded(
                self._name_slot_in(slots, state["done"].argmax(), "the episode is over; call reset")
            )
        return None

    def _check_indices(
        self, slots: Slots, name: str, given: Any, shape: tuple[int, ...], limit: int, ignored: Array | None
    ) -> Array:
        """Return `given` as int64, or raise ValueError unless each slot has an entry from 0 to `limit - 1`.

        `shape` is that of one entry: () or (1,). Bad entries in `ignored` rows are replaced by 0.
        """
        rows = self._count(slots)
        form = "a vector of one integer" if shape else "an integer"
        wanted = f"{name} must be {form} from 0 to {limit - 1}"
        try:
            values = np.asarray(given)
        except ValueError:
            raise ValueError(f"{wanted}, got rows of unequal shapes") from None
        if values.shape[:1] != (rows,):
            raise ValueError(f"{wanted} for each of {rows} slots, got the shape {values.shape}")
        if rows == 0:
            return np.zeros((0, *shape), np.int64)
        if values.dtype.kind not in "iub" or values.shape[1:] != shape:
            raise ValueError(
                self._name_slot_in(slots, 0, f"{wanted}, got {_checks.shown(values[:1].tolist()[0])}")
            )
        indices = values.astype(np.int64, copy=False)
        # As unsigned, a negative number is huge, so one comparison checks both bounds.
        outside = indices.view(np.uint64).reshape(rows) >= limit
        if not np.count_nonzero(outside):
            return indices
        refused = outside if ignored is None else outside & ~ignored
        if refused.any():
            row = refused.argmax()
            raise ValueError(self._name_slot_in(slots, row, f"{wanted}, got {values[row].tolist()}"))
        return np.where(outside.reshape(indices.shape), 0, indices)

    def _check_arrays(self, slots: Slots, given: Any, ignored: Array | None) -> Array:
        """As `_check_indices`, for any other action space. The bounds of a Box are not checked."""
        space, values = self._dynamics.action_space, np.asarray(given)
        shape, is_box = (self._count(slots), *(space.shape or ())), isinstance(space, Box)
        if values.shape != shape or values.dtype.kind not in ("biuf" if is_box else "biu"):
            raise ValueError(
                f"the actions must have the shape {shape} for {space}, got {values.dtype} {values.shape}"
            )
        if not is_box:
            for row, action in enumerate(values.astype(space.dtype)):
                if (ignored is None or not ignored[row]) and not (
                    action in space and np.all(action == values[row])
                ):
                    raise ValueError(
                        self._name_slot_in(slots, row, f"{values[row].tolist()} is outside {space}")
                    )
        return values

    def _name_slot_in(self, slots: Slots, row: int | np.integer, problem: str) -> str:
        if self._autoreset_mode is None and self.num_slots == 1:
            return problem
        return f"slot {self.first_slot + int(row if slots is None else slots[row])}: {problem}"


def consecutive_seeds(seed: int, count: int) -> range:
    first = _checks.integer("seed", seed, 0)
    return range(first, first + count)


def _with_masks(entries: Infos, mask: Array) -> Infos:
    """Add Gymnasium's `_key` mask for each key, which says which rows have that entry."""
    infos = {}
    for key, values in entries.items():
        infos[key], infos[f"_{key}"] = values, mask.copy()
    return infos
