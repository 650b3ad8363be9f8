"""Checks that a batch's slots depend on nothing but their own state."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import batch_space

from gymwire_envs._engine import Batch

_SLOTS, _STEPS, _MAX_DRAWS = 19, 12, 1000
_ADVICE = (
    "Keep all that changes in `fields`, draw with `self.uniform(state)`, and let no row read another. "
    "If the arithmetic depends on the number of rows, as JAX's can, set `rows_per_call`"
)


def check_alignment(make: Callable[[int], Batch]) -> None:
    """Raise ValueError unless slots that are restored into a smaller batch go on as they do in a large one.

    Args:
        make: Gives a batch of so many slots, with next-step autoreset.
    """
    whole, part, rows = make(_SLOTS), make(3), np.array([_SLOTS - 1, 7, 0])
    space = batch_space(copy.deepcopy(whole.view(0).action_space), _SLOTS)
    space.seed(0)
    first = whole.reset_slots(None, range(_SLOTS))[0]
    _compare("a reset with one seed", [first[rows]], [part.reset_slots(None, rows.tolist())[0]])
    for _ in range(_STEPS):
        state, actions = whole.get_state(rows), _legal_actions(whole, space)
        if actions is None:
            break
        expected = [values[rows] for values in whole.step_slots(None, actions)[:4]]
        expected += whole.get_state(rows).values()
        part.check_state(state, len(rows))
        # Twice, so that anything which counts calls gets ahead of its twin in the large batch.
        for _ in range(2):
            part.set_state(None, state)
            _check_observing(part)
            found = list(part.step_slots(None, actions[rows])[:4])
            _compare("a step from one state", expected, found + list(part.get_state(None).values()))


def _legal_actions(batch: Batch, space: Space[Any]) -> Any:
    """A random action for each slot that the dynamics' `refusal` lets pass, or None if some slot finds none."""
    actions, waiting = space.sample(), list(range(_SLOTS))
    for _ in range(_MAX_DRAWS):
        waiting = [row for row in waiting if not _is_legal(batch, row, actions)]
        if not waiting:
            return actions
        actions[waiting] = space.sample()[waiting]
    return None


def _is_legal(batch: Batch, row: int, actions: Any) -> bool:
    try:
        batch.check_actions(np.array([row]), actions[row : row + 1])
    except ValueError:
        return False
    return True


def _check_observing(batch: Batch) -> None:
    """A restore observes once more than the run that it repeats."""
    before = list(batch.get_state(None).values())
    batch.observe_slots(None)
    if _differ(before, list(batch.get_state(None).values())):
        raise ValueError(
            "observe() or infos() changed the state. Draw any noise in start() and advance(), and keep it in a field"
        )


def _differ(expected: list[Any], found: list[Any]) -> bool:
    return any(ours.tobytes() != theirs.tobytes() for ours, theirs in zip(expected, found, strict=True))


def _compare(what: str, expected: list[Any], found: list[Any]) -> None:
    if _differ(expected, found):
        raise ValueError(f"{what} gave different results in two batches. {_ADVICE}")
