"""Gives each slot its own source for the entropy that NumPy takes when a generator has no seed.

The source starts from the system's entropy, so results are as random as before. But it is one number,
which a snapshot can hold, and so a restore or a replay makes the same generators again.
"""

import hashlib
from typing import Any

import numpy as np

from gymwire_server.snapshot_methods.running import is_inside, running

_bit_generator_module: Any = np.random.bit_generator
_from_system: Any = getattr(_bit_generator_module, "randbits", None)


class Entropy:
    """
    Attributes:
        covers_all: Set during a constructor or a reset. In a step, only the generators that Gymnasium
            makes at their first use are covered, such as a space's. Others mean to be unrepeatable.
    """

    def __init__(self, state: int) -> None:
        self.state = state % 2**64
        self.covers_all = False

    def draw(self, bits: int) -> int:
        stream = hashlib.shake_128(self.state.to_bytes(8)).digest(8 + bits // 8)
        self.state = int.from_bytes(stream[:8])
        return int.from_bytes(stream[8:])


def _randbits(bits: int) -> Any:
    own = running.entropy
    # A module is imported once, so a replay would not ask again for what an import took.
    if own is None or is_inside("importlib") or not (own.covers_all or is_inside("gymnasium.utils.seeding")):
        return _from_system(bits)
    return own.draw(bits)


_bit_generator_module.randbits = _randbits
