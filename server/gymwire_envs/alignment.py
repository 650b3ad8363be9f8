"""Checks that a batch's slots depend on nothing but their own state."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space

from gymwire_envs._engine import Batch

_SLOTS, _STEPS = 19, 12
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
        state, actions = whole.get_state(rows), space.sample()
        part.check_state(state, len(rows))
        part.set_state(None, state)
        try:
            whole.check_actions(None, actions)
        except ValueError:
            # The dynamics' own `refusal` has found a random action illegal.
            continue
        expected = [values[rows] for values in whole.step_slots(None, actions)[:4]]
        found = list(part.step_slots(None, actions[rows])[:4])
        expected += whole.get_state(rows).values()
        _compare("a step from one state", expected, found + list(part.get_state(None).values()))


def _compare(what: str, expected: list[Any], found: list[Any]) -> None:
    if any(ours.tobytes() != theirs.tobytes() for ours, theirs in zip(expected, found, strict=True)):
        raise ValueError(f"{what} gave different results in two batches. {_ADVICE}")
