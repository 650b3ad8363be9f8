"""Keys as bytes. Keys that are equal in Python have the same `identity`."""

from __future__ import annotations

import math
import struct
from typing import Any, NamedTuple

import numpy as np

_MAX_DEPTH = 32
_DOUBLE = struct.Struct(">d")
_CONSTANTS = {b"N": None, b"T": True, b"F": False}


class EncodedKey(NamedTuple):
    """A key as it is stored.

    Attributes:
        identity: The key with its bools and whole floats written as ints.
        spelling: The key as it was given, or empty if that is the same.
    """

    identity: bytes
    spelling: bytes

    def decode(self) -> Any:
        key, _ = _read(self.spelling or self.identity, 0)
        return key


def encode_key(key: Any) -> EncodedKey:
    """Raises `TypeError` for a type that cannot be a key, and `ValueError` for NaN or very deep tuples."""
    identity, spelling = _write(key, depth=0)
    return EncodedKey(identity, b"" if spelling == identity else spelling)


def encode_keys(keys: Any) -> list[EncodedKey]:
    """The same for a list. A str, bytes or tuple is refused, since it could be meant as one key."""
    if isinstance(keys, str | bytes | tuple) or not hasattr(keys, "__iter__"):
        raise TypeError(f"expected a list of keys, but got {keys!r:.100}: write [key] for one, or list(keys)")
    return [encode_key(key) for key in keys]


def _write(key: Any, depth: int) -> tuple[bytes, bytes]:
    """Gives the identity and the spelling."""
    if isinstance(key, bool | np.bool_):
        return _integer(int(key)), b"T" if key else b"F"
    if isinstance(key, float | np.float16 | np.float32):
        number = float(key)
        if math.isnan(number):
            raise ValueError("NaN cannot be a key of an archive, because it does not equal itself")
        written = b"f" + _DOUBLE.pack(number)
        return _integer(int(number)) if number.is_integer() else written, written
    if isinstance(key, tuple):
        if depth >= _MAX_DEPTH:
            raise ValueError(f"a key of an archive may have at most {_MAX_DEPTH} levels of tuples")
        parts, start = [_write(part, depth + 1) for part in key], b"t" + _length(len(key))
        return start + b"".join(part[0] for part in parts), start + b"".join(part[1] for part in parts)

    if isinstance(key, int | np.integer) and not isinstance(key, np.timedelta64):
        written = _integer(int(key))
    elif isinstance(key, str):
        written = _sized(b"s", key.encode("utf-8", "surrogatepass"))
    elif isinstance(key, bytes):
        written = _sized(b"b", key)
    elif key is None:
        written = b"N"
    else:
        advice = ": use array.tobytes()" if isinstance(key, np.ndarray) else ""
        raise TypeError(
            "a key of an archive must be a str, bytes, int, float, bool, None or a tuple of those, "
            f"but got a value of type {type(key).__name__}{advice}"
        )
    return written, written


def _integer(number: int) -> bytes:
    return _sized(b"i", number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True))


def _sized(tag: bytes, content: bytes) -> bytes:
    return b"".join((tag, _length(len(content)), content))


def _length(length: int) -> bytes:
    return bytes([length]) if length < 255 else b"\xff" + length.to_bytes(4, "big")


def _read(encoded: bytes, start: int) -> tuple[Any, int]:
    """Gives the key that begins at `start`, and where it ends."""
    tag, start = encoded[start : start + 1], start + 1
    if tag in _CONSTANTS:
        return _CONSTANTS[tag], start
    if tag == b"f":
        return _DOUBLE.unpack_from(encoded, start)[0], start + _DOUBLE.size
    length, start = encoded[start], start + 1
    if length == 255:
        length, start = int.from_bytes(encoded[start : start + 4], "big"), start + 4
    if tag == b"t":
        parts = []
        for _ in range(length):
            part, start = _read(encoded, start)
            parts.append(part)
        return tuple(parts), start
    content, end = encoded[start : start + length], start + length
    if tag == b"i":
        return int.from_bytes(content, "big", signed=True), end
    if tag == b"s":
        return content.decode("utf-8", "surrogatepass"), end
    return content, end
