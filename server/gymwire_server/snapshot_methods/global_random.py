"""Gives each slot its own state of the global `random` and `np.random`.

A draw can come at any step, so a slot's state is put in place for every call. The modules' own
getstate and setstate would take several times as long as a cheap step. Both generators are Mersenne
Twisters in one block of memory, and copying those blocks takes a fraction of a microsecond.
"""

import array
import ctypes
import functools
import random
from typing import Any, NamedTuple

import numpy as np

from gymwire_server.snapshot_methods.base import StateError
from gymwire_server.snapshot_methods.plain import fields, new_generator

_TWISTER_BYTES = 624 * 4 + 4  # The words and the position.
_numpy_random: Any = np.random
_get_bit_generator = _numpy_random.get_bit_generator
_PYTHON = vars(random)["_inst"]


def _memory_at(address: int) -> memoryview:
    return memoryview((ctypes.c_char * _TWISTER_BYTES).from_address(address)).cast("B")


def _python_bytes(words: tuple[int, ...]) -> bytes:
    """CPython keeps the position before the words, and getstate() lists it after them."""
    return array.array("I", (words[-1], *words[:-1])).tobytes()


_PYTHON_MEMORY = _memory_at(id(_PYTHON) + object.__basicsize__)
if _PYTHON_MEMORY.tobytes() != _python_bytes(random.getstate()[1]):
    raise ImportError(
        "gymwire's server needs CPython: this interpreter keeps the state of `random` elsewhere"
    )
_NUMPY_BITS = np.random.MT19937()
_NUMPY_MEMORY = _memory_at(_NUMPY_BITS.ctypes.state_address)


class _Extras(NamedTuple):
    """What the two blocks of memory leave out."""

    python_gaussian: float | None
    """Normal numbers are generated in pairs, and each module caches the second for the next call."""
    numpy_gaussian: float | None
    bits: Any
    """The bit generator that the environment gave `np.random` in place of the usual one, or None."""


def _take_extras() -> _Extras | None:
    """Reads the extras, and clears them for the next slot. This may advance NumPy's generator."""
    python_gaussian, _PYTHON.gauss_next = _PYTHON.gauss_next, None
    bits = _get_bit_generator()
    if bits is _NUMPY_BITS:
        # If a draw does not advance the generator, it came from the cache. get_state() would say so too,
        # but is many times slower.
        before, drawn = _NUMPY_MEMORY.tobytes(), np.random.standard_normal()
        numpy_gaussian = drawn if _NUMPY_MEMORY.tobytes() == before else None
        bits = None
    else:
        state = _numpy_random.get_state(legacy=False)
        numpy_gaussian = state["gauss"] if state["has_gauss"] else None
    _numpy_random.set_bit_generator(_NUMPY_BITS)
    if python_gaussian is None and numpy_gaussian is None and bits is None:
        return None
    return _Extras(python_gaussian, numpy_gaussian, bits)


def _install_extras(extras: _Extras) -> None:
    _PYTHON.gauss_next = extras.python_gaussian
    if extras.bits is not None:
        _numpy_random.set_bit_generator(extras.bits)
    if extras.numpy_gaussian is not None:
        bits = extras.bits or _NUMPY_BITS
        _numpy_random.set_state({**bits.state, "has_gauss": 1, "gauss": extras.numpy_gaussian})


def clear_global_random() -> None:
    """Clears the extras that code outside any slot, such as an import, has left. `enter` would not."""
    _PYTHON.gauss_next = None
    _numpy_random.set_bit_generator(_NUMPY_BITS)


def _bytes_of(python: random.Random, bits: Any) -> tuple[bytes, bytes]:
    return _python_bytes(python.getstate()[1]), ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)


def generators_of(saved: Any) -> tuple[random.Random, np.random.RandomState]:
    """New generators in a saved state: a seed, or the result of `as_plain_data`. Raises StateError."""
    if type(saved) is int and saved >= 0:
        # This derivation must never change: for a slot that has not drawn yet, snapshots store only the seed.
        python_seed, numpy_seed = np.random.SeedSequence(saved, spawn_key=(2,)).spawn(2)
        python = random.Random(int.from_bytes(python_seed.generate_state(4).tobytes(), "little"))
        return python, np.random.RandomState(np.random.MT19937(numpy_seed))
    words, gaussian, numpy_state = fields(saved, "words", "gaussian", "numpy")
    if not isinstance(words, np.ndarray) or words.ndim != 1 or not isinstance(gaussian, float | None):
        raise StateError("The state of the global generators is malformed.")
    python = new_generator({"kind": "Random", "state": (3, tuple(words.tolist()), gaussian)})
    return python, new_generator({"kind": "RandomState", "state": numpy_state})


def as_plain_data(python: Any, numpy: Any) -> dict[str, Any]:
    """The state of two generators, or of the modules `random` and `np.random`."""
    _, words, gaussian = python.getstate()
    return {"words": np.array(words, np.uint32), "gaussian": gaussian, "numpy": numpy.get_state(legacy=False)}


@functools.lru_cache(maxsize=64)
def _seeded(seed: int) -> tuple[bytes, bytes]:
    python, legacy = generators_of(seed)
    return _bytes_of(python, legacy._bit_generator)


class GlobalRandom:
    """A private state of both global generators, in force from `enter` to `leave`. Those do not nest.

    Args:
        saved: A seed, or the result of `save`. Anything else raises StateError.
    """

    __slots__ = ("_extras", "_numpy", "_python", "_seed")

    def __init__(self, saved: Any) -> None:
        self._extras: _Extras | None = None
        self._seed: int | None = None
        """Set for as long as nothing has been drawn."""
        if type(saved) is int and saved >= 0:
            self._seed = saved
            self._python, self._numpy = _seeded(saved)
            return
        python, legacy = generators_of(saved)
        checked, bits = legacy.get_state(legacy=False), legacy._bit_generator
        is_twister = type(bits) is np.random.MT19937
        self._python, self._numpy = _bytes_of(python, bits if is_twister else _NUMPY_BITS)
        self._extras = _Extras(
            python_gaussian=python.getstate()[2],
            numpy_gaussian=checked["gauss"] if checked["has_gauss"] else None,
            bits=None if is_twister else bits,
        )

    def enter(self) -> None:
        _PYTHON_MEMORY[:] = self._python
        _NUMPY_MEMORY[:] = self._numpy
        if self._extras is not None:
            _install_extras(self._extras)

    def leave(self) -> None:
        # The lengths are equal, so startswith tests equality. With a memoryview it is much faster than ==.
        is_unchanged = self._python.startswith(_PYTHON_MEMORY) and self._numpy.startswith(_NUMPY_MEMORY)
        if not is_unchanged or self._extras is not None or _get_bit_generator() is not _NUMPY_BITS:
            self._python, self._numpy, self._seed = _PYTHON_MEMORY.tobytes(), _NUMPY_MEMORY.tobytes(), None
            self._extras = _take_extras()

    def __enter__(self) -> None:
        self.enter()

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def save(self) -> Any:
        """Returns the seed if nothing has been drawn yet, and otherwise both states as plain data."""
        if self._seed is not None:
            return self._seed
        with self:
            return as_plain_data(random, np.random)


def state_after_seeding(seed: int) -> dict[str, Any]:
    """What `save` would give after `random.seed(seed)` and `np.random.seed(seed)`."""
    return as_plain_data(random.Random(seed), np.random.RandomState(seed))
