"""Random numbers for many slots at once.

Each slot has a key and a counter, and a draw is a hash of the two: SplitMix64 with the key mixed in halfway.
A slot's numbers therefore don't depend on which other slots share its batch, and its state is two integers.
"""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from gymwire_envs import _checks
from gymwire_envs._dynamics import Array, Field, State

FIELDS = {
    "random_key": Field(np.uint64, 0, 2**64 - 1),
    "random_counter": Field(np.uint64, 0, 2**64 - 1),
}

# Zero-dimensional arrays, because NumPy takes longer to convert a scalar than to process a small batch.
_STRIDE = np.array(0x9E3779B97F4A7C15, np.uint64)
_FIRST_FACTOR = np.array(0xBF58476D1CE4E5B9, np.uint64)
_SECOND_FACTOR = np.array(0x94D049BB133111EB, np.uint64)
_SHIFT_11 = np.array(11, np.uint64)
_SHIFT_27 = np.array(27, np.uint64)
_SHIFT_30 = np.array(30, np.uint64)
_SHIFT_31 = np.array(31, np.uint64)


def checked_seeds(seeds: Sequence[int | None], rows: int) -> list[int | None]:
    if len(seeds) != rows:
        raise ValueError(f"expected {rows} seeds, got {len(seeds)}")
    return [None if seed is None else _checks.integer("seed", seed, 0) for seed in seeds]


def seeded(seeds: Sequence[int | None]) -> State:
    """A generator for each seed. None draws on the system's entropy."""
    words = np.frombuffer(b"".join(map(_digest, seeds)), "<u8").astype(np.uint64)
    return {"random_key": words[0::2].copy(), "random_counter": words[1::2].copy()}


def uniform(state: State, rows: Array | slice = slice(None)) -> Array:
    """The next number in [0, 1) of each of `rows`."""
    counter = state["random_counter"][rows] + _STRIDE
    state["random_counter"][rows] = counter
    return _hash(state["random_key"][rows], counter)


def uniforms(state: State, count: int) -> Array:
    """The next `count` numbers of every row."""
    counters = state["random_counter"][:, None] + np.arange(1, count + 1, dtype=np.uint64) * _STRIDE
    if count:
        state["random_counter"][:] = counters[:, -1]
    return _hash(state["random_key"][:, None], counters)


def generator_data(generator: np.random.Generator) -> dict[str, Any]:
    return dict(generator.bit_generator.state)


def generator_from(name: str, data: Any) -> np.random.Generator:
    """The NumPy generator that `generator_data` described."""
    bits = np.random.PCG64(0)
    try:
        bits.state = data
    except (TypeError, ValueError, LookupError, OverflowError) as error:
        raise ValueError(f"{name} is not the state of a PCG64 generator: {error}") from None
    # An even increment can leave the generator on a constant, where rejection sampling never ends.
    if bits.state["state"]["inc"] % 2 == 0:
        raise ValueError(f"{name} is not the state of a PCG64 generator: its increment is even")
    return np.random.Generator(bits)


def _digest(seed: int | None) -> bytes:
    if seed is None:
        return os.urandom(16)
    return hashlib.blake2b(seed.to_bytes(seed.bit_length() // 8 + 1, "little"), digest_size=16).digest()


def _hash(key: Array, counter: Array) -> Array:
    bits = (counter ^ (counter >> _SHIFT_30)) * _FIRST_FACTOR
    bits ^= key
    bits ^= bits >> _SHIFT_27
    bits *= _SECOND_FACTOR
    bits ^= bits >> _SHIFT_31
    # The top 53 bits are as many as a double holds.
    fractions: Array = (bits >> _SHIFT_11).view(np.int64) * 2.0**-53
    return fractions
