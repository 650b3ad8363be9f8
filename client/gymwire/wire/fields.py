"""Finds the fields of an encoded message without copying them.

Protobuf copies a message's bytes when it parses it, again when a field is read, and twice more when it
encodes it. For a large snapshot, those copies would take most of a server's memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_MAX_VARINT_BYTES = 10


class Field(NamedTuple):
    number: int
    start: int
    """Where its tag is in the message."""
    end: int
    content: memoryview | None
    """What it holds, if that is bytes, text or a message."""


def read_fields(message: memoryview) -> Iterator[Field]:
    """Raises `DecodeError` on reaching a field that is malformed."""
    start = 0
    while start < len(message):
        tag, end = _read_varint(message, start)
        wire_type, content = tag & 7, None
        if wire_type == _SIZED:
            size, end = _read_varint(message, end)
            content = message[end : end + size]
            end += size
        elif wire_type == _VARINT:
            _, end = _read_varint(message, end)
        elif wire_type == _FIXED64:
            end += 8
        elif wire_type == _FIXED32:
            end += 4
        else:
            raise DecodeError("a field is of an unknown type")
        if end > len(message):
            raise DecodeError("a field is cut short")
        yield Field(tag >> 3, start, end, content)
        start = end


def field_header(number: int, size: int) -> bytes:
    """What goes before `size` bytes to make them the content of a field."""
    return _varint(number << 3 | _SIZED) + _varint(size)


def _read_varint(message: memoryview, start: int) -> tuple[int, int]:
    """Gives the number, and where it ends."""
    value = 0
    for index, byte in enumerate(message[start : start + _MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    raise DecodeError("a number is cut short, or too long")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
