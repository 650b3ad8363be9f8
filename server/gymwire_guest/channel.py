"""Messages between a worker and its guest. They hold only built-in types, so any two Pythons can read them."""

from __future__ import annotations

import functools
import pickle
import socket
import struct
from typing import Any

import numpy as np

_LENGTH = struct.Struct("<Q")
_PROTOCOL = 4
_AS_THEY_ARE = frozenset({type(None), bool, int, float, str, bytes})
# Every tuple in a message starts with one of these.
ARRAY, SCALAR, TUPLE, OBJECTS, FOREIGN = range(5)


class Channel:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self._reader = connected.makefile("rb")

    def send(self, message: Any) -> None:
        data = pickle.dumps(message, _PROTOCOL)
        self.socket.sendall(_LENGTH.pack(len(data)) + data)

    def receive(self) -> Any:
        """Raises EOFError once the other side has gone."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return pickle.loads(self._read(length))

    def _read(self, count: int) -> bytes:
        data = self._reader.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def close(self) -> None:
        self._reader.close()
        self.socket.close()


class Foreign:
    """Stands for an object that cannot leave its interpreter. A subclass takes the name of that object's class."""


def pack(value: Any) -> Any:
    """A copy in built-in types. NumPy's own pickles cannot be read by every other version of it."""
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is np.int64:
        return _pack_integer(value)
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return OBJECTS, value.shape, [pack(item) for item in value.flat]
        return ARRAY, _name_of(value.dtype), value.shape, value.tobytes()
    if isinstance(value, dict):
        return {pack_key(key): pack(item) for key, item in value.items()}
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        return _pack_scalar(value)
    if isinstance(value, list):
        return [pack(item) for item in value]
    if isinstance(value, tuple):
        return (TUPLE, *map(pack, value))
    if isinstance(value, str):
        # `str(value)` would give the name of a member of an Enum.
        return str.__str__(value)
    plain: Any
    for plain in (int, float, bytes):
        if isinstance(value, plain):
            return plain(value)
    # Such as the LazyFrames of old Gym's FrameStack.
    if hasattr(kind, "__array__"):
        return pack(np.asarray(value))
    return FOREIGN, kind.__name__


def pack_key(key: Any) -> Any:
    packed = pack(key)
    is_foreign = type(packed) is tuple and packed[0] == FOREIGN
    return str(key) if is_foreign else packed


def foreign_in(packed: Any) -> str:
    """The class of an object that `pack` had to leave out, or an empty string."""
    if type(packed) is dict:
        packed = list(packed.values())
    if type(packed) is tuple and packed[0] == FOREIGN:
        return str(packed[1])
    if type(packed) is tuple and packed[0] == OBJECTS:
        packed = packed[2]
    if type(packed) is list or (type(packed) is tuple and packed[0] == TUPLE):
        return next(filter(None, map(foreign_in, packed)), "")
    return ""


def unpack(packed: Any) -> Any:
    kind = type(packed)
    if kind is tuple:
        return _unpack_tagged(packed)
    if kind is dict:
        return {unpack(key): unpack(item) for key, item in packed.items()}
    if kind is list:
        return [unpack(item) for item in packed]
    return packed


def _unpack_tagged(packed: tuple[Any, ...]) -> Any:
    tag = packed[0]
    if tag == ARRAY:
        return np.ndarray(packed[2], _dtype_named(packed[1]), bytearray(packed[3]))
    if tag == SCALAR:
        return _unpack_scalar(packed[1], packed[2])
    if tag == TUPLE:
        return tuple(map(unpack, packed[1:]))
    if tag == OBJECTS:
        array = np.empty(len(packed[2]), object)
        for index, item in enumerate(packed[2]):
            array[index] = unpack(item)
        return array.reshape(packed[1])
    return type(packed[1], (Foreign,), {})()


def _pack_scalar(value: Any) -> Any:
    return SCALAR, _name_of(value.dtype), value.tobytes()


# These run at every step. Without their caches, they would together cost about as much as a CartPole's step.


@functools.lru_cache(maxsize=256)
def _name_of(dtype: Any) -> str:
    return str(dtype.str)


@functools.lru_cache(maxsize=256)
def _dtype_named(name: str) -> Any:
    return np.dtype(name)


@functools.lru_cache(maxsize=256)
def _pack_integer(value: Any) -> Any:
    # Floats cannot be cached like this: 0.0 and -0.0 are equal keys, but their bytes differ.
    return _pack_scalar(value)


@functools.lru_cache(maxsize=256)
def _unpack_scalar(name: str, data: bytes) -> Any:
    return np.frombuffer(data, _dtype_named(name))[0]
