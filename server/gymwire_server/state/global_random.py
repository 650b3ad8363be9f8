"""Gives each slot its own state of the global `random` and `np.random`."""

import ctypes
import random
from typing import Any, NamedTuple

import numpy as np

from gymwire_server.state.base import StateError
from gymwire_server.state.plain import fields, new_generator

_MT19937_BYTES = 624 * 4 + 4  # The key and the position.


class _Globals(NamedTuple):
    python: tuple[Any, ...]
    bits: Any
    """The bit generator behind `np.random`, which is swapped whole."""
    gaussian: float | None
    """The second of a pair of normal draws, which `np.random` holds back outside its bit generator."""


def _numpy_globals() -> tuple[Any, float | None]:
    """Return the bit generator and the held-back draw, which this may use up."""
    bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
    if type(bits) is not np.random.MT19937:
        state: Any = np.random.get_state(legacy=False)
        return bits, state["gauss"] if state["has_gauss"] else None
    # get_state() is many times slower than drawing once and seeing whether the generator moved.
    address = bits.ctypes.state_address
    before = ctypes.string_at(address, _MT19937_BYTES)
    drawn = np.random.standard_normal()
    if ctypes.string_at(address, _MT19937_BYTES) == before:
        return bits, drawn
    ctypes.memmove(address, before, _MT19937_BYTES)
    return bits, None


def _install_numpy(bits: Any, gaussian: float | None) -> None:
    np.random.set_bit_generator(bits)  # type: ignore[attr-defined]
    if gaussian is not None:
        np.random.set_state({**bits.state, "has_gauss": 1, "gauss": gaussian})


def _swap(incoming: _Globals) -> _Globals:
    outgoing = _Globals(random.getstate(), *_numpy_globals())
    random.setstate(incoming.python)
    _install_numpy(incoming.bits, incoming.gaussian)
    return outgoing


class GlobalRandom:
    """A private state of both global generators, in force inside a `with` block.

    It starts from the OS's entropy. Blocks may nest, and every method works inside or outside one.
    """

    def __init__(self) -> None:
        # While a block is open this holds the state that was displaced.
        self._parked = _Globals(random.Random().getstate(), np.random.MT19937(), None)
        self._depth = 0

    def __enter__(self) -> "GlobalRandom":
        if self._depth == 0:
            self._parked = _swap(self._parked)
        self._depth += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._parked = _swap(self._parked)

    def seed(self, seed: int) -> None:
        python_seed, numpy_seed = np.random.SeedSequence(seed, spawn_key=(2,)).spawn(2)
        python = random.Random(int.from_bytes(python_seed.generate_state(4).tobytes(), "little"))
        self._replace(_Globals(python.getstate(), np.random.MT19937(numpy_seed), None))

    def get_state(self) -> dict[str, Any]:
        with self:
            _, words, gaussian = random.getstate()
            numpy_state = np.random.get_state(legacy=False)
        return {"words": np.array(words, np.uint32), "gaussian": gaussian, "numpy": numpy_state}

    def set_state(self, data: Any) -> None:
        """Take the result of `get_state`, or raise StateError and stay as before."""
        words, gaussian, numpy_state = fields(data, "words", "gaussian", "numpy")
        if not isinstance(words, np.ndarray) or words.ndim != 1 or not isinstance(gaussian, float | None):
            raise StateError("The state of the global generators is malformed.")
        python = new_generator({"kind": "Random", "state": (3, tuple(words.tolist()), gaussian)})
        legacy = new_generator({"kind": "RandomState", "state": numpy_state})
        checked = legacy.get_state(legacy=False)
        held_back = checked["gauss"] if checked["has_gauss"] else None
        self._replace(_Globals(python.getstate(), legacy._bit_generator, held_back))

    def _replace(self, state: _Globals) -> None:
        if self._depth:
            _swap(state)
        else:
            self._parked = state


def global_random_fingerprint() -> object:
    """A value that changes whenever either global generator is drawn from or seeded anew."""
    state: Any = np.random.get_state(legacy=False)
    words = [np.asarray(value).tolist() for value in state.pop("state").values()]
    return random.getstate(), words, repr(state)
