"""Values that MessagePack holds exactly, as one buffer. Native code writes and reads it in one call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import msgpack

_SCALARS = frozenset({str, int, float, bool, type(None)})
# Below the general codec's limit, so that it alone decides what is nested too deeply.
_MAX_DEPTH = 24

_encode = msgpack.Encoder().encode
read_array = msgpack.Decoder().decode


def write_array(items: Sequence[Any]) -> bytes | None:
    """Gives None unless `read_array` would give the same values, in the same types and order."""
    if not _are_plain(items, 0):
        return None
    try:
        return _encode(items)
    except (OverflowError, UnicodeEncodeError):
        # An integer of over 64 bits, or text with a surrogate.
        return None


def _are_plain(items: Iterable[Any], depth: int) -> bool:
    """The encoder takes much else, but would turn a tuple into a list, or an enum into its value."""
    if depth > _MAX_DEPTH:
        return False
    for item in items:
        kind = type(item)
        if kind in _SCALARS:
            continue
        if kind is dict:
            for key in item:
                if type(key) is not str:
                    return False
            if item and not _are_plain(item.values(), depth + 1):
                return False
        elif kind is not list or not _are_plain(item, depth + 1):
            return False
    return True
