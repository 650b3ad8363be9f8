"""Gives each environment in a guest its own `random`, `np.random` and entropy, as a worker does its slots."""

from __future__ import annotations

import ctypes
import random
import secrets
import sys
import types
from typing import Any

import numpy as np

_TWISTER_BYTES = 624 * 4 + 4  # The words and the position.
_numpy_random: Any = np.random


def _memory_at(address: int) -> memoryview:
    return memoryview((ctypes.c_char * _TWISTER_BYTES).from_address(address)).cast("B")


# Copying these blocks is a hundred times as quick as getstate and setstate.
_PYTHON_MEMORY = _memory_at(id(vars(random)["_inst"]) + object.__basicsize__)
_NUMPY_MEMORY = _memory_at(_numpy_random.mtrand._rand._bit_generator.ctypes.state_address)
if _PYTHON_MEMORY.cast("I").tolist()[1:] != list(random.getstate()[1][:-1]):
    raise ImportError("gymwire needs CPython: this interpreter keeps the state of `random` elsewhere")


class Chance:
    """In force from `enter` to `leave`.

    Args:
        states: What `random.getstate()` and `np.random.get_state()` are to give at first.
        entropy: Decides all that would come from the system.
    """

    current: Chance | None = None

    def __init__(self, states: tuple[Any, Any], entropy: int) -> None:
        self.entropy = random.Random(entropy)
        self.has_drawn = False
        self._install(states)
        self._note()

    def enter(self) -> None:
        Chance.current = self
        if self._states_with_cache is None:
            _PYTHON_MEMORY[:] = self._python
            _NUMPY_MEMORY[:] = self._numpy
        else:
            self._install(self._states_with_cache)

    def leave(self) -> None:
        Chance.current = None
        is_unchanged = self._python.startswith(_PYTHON_MEMORY) and self._numpy.startswith(_NUMPY_MEMORY)
        if not is_unchanged or self._states_with_cache is not None:
            self.has_drawn = True
            self._note()

    def _install(self, states: tuple[Any, Any]) -> None:
        random.setstate(states[0])
        np.random.set_state(states[1])

    def _note(self) -> None:
        self._python, self._numpy = _PYTHON_MEMORY.tobytes(), _NUMPY_MEMORY.tobytes()
        self._states_with_cache: tuple[Any, Any] | None = None
        # Normal numbers are made in pairs, and each module keeps the second outside those blocks.
        numpy_state: Any = np.random.get_state()
        if vars(random)["_inst"].gauss_next is not None or numpy_state[3]:
            self._states_with_cache = (random.getstate(), numpy_state)
            clear_caches()

    def state(self) -> bytes:
        return self._python + self._numpy


def clear_caches() -> None:
    """Forgets the normal numbers that the modules keep, which `enter` would leave in place."""
    vars(random)["_inst"].gauss_next = None
    np.random.set_state(_numpy_random.get_state()[:3])


def _random_bits(count: int) -> int:
    chance = Chance.current
    # A module is imported only once, so a replay would not repeat what its import drew.
    if chance is None or _is_importing():
        return secrets.randbits(count)
    return chance.entropy.getrandbits(count)


def _is_importing() -> bool:
    frame: Any = sys._getframe()
    while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


class _SystemRandom(random.SystemRandom):
    def random(self) -> float:
        return _random_bits(53) * 2.0**-53

    def getrandbits(self, count: int) -> int:
        return _random_bits(count)


def take_over_entropy() -> None:
    """Redirects the usual sources of automatic seeds. `os.urandom`, `secrets` and `uuid` stay as they are."""
    vars(random)["SystemRandom"] = _SystemRandom
    vars(sys.modules[np.random.SeedSequence.__module__])["randbits"] = _random_bits


def take_over_seeds_of(library: Any) -> None:
    """Old versions of `gym` read `os.urandom` themselves."""
    seeding = library.utils.seeding
    if hasattr(seeding, "os"):
        seeding.os = types.SimpleNamespace(urandom=lambda size: _random_bits(8 * size).to_bytes(size, "big"))
