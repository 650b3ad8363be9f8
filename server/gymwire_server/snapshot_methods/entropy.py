"""Gives each slot its own source for the entropy that NumPy takes when a generator has no seed.

The source starts from the system's entropy, so results are as random as without it. But it is one number,
which a snapshot can hold, and so a restore or a replay makes the same generators again.
"""

import hashlib
from typing import Any

import numpy as np

from gymwire_server.snapshot_methods.running import is_inside, now_running

_bit_generator_module: Any = np.random.bit_generator
_from_system: Any = getattr(_bit_generator_module, "randbits", None)


class Entropy:
    """A repeatable stream of random bits, which replaces the system's while its slot is running.

    Attributes:
        state: The 64-bit number that determines all later draws.
        covers_all: Whether every unseeded generator uses this stream, as during a constructor or a reset.
            In a step, only those that Gymnasium creates on first use do, such as a space's. Any other
            generator made in a step is taken to be unrepeatable on purpose.
    """

    def __init__(self, state: int) -> None:
        self.state = state % 2**64
        self.covers_all = False

    def draw(self, bits: int) -> int:
        stream = hashlib.shake_128(self.state.to_bytes(8, "big")).digest(8 + bits // 8)
        self.state = int.from_bytes(stream[:8], "big")
        return int.from_bytes(stream[8:], "big")


def _randbits(bits: int) -> Any:
    entropy = now_running().entropy
    # Imports must not advance the stream: a module is imported only once, so a replay would not repeat it.
    if entropy is None or is_inside("importlib"):
        return _from_system(bits)
    if entropy.covers_all or is_inside("gymnasium.utils.seeding"):
        return entropy.draw(bits)
    return _from_system(bits)


_bit_generator_module.randbits = _randbits
