"""The fixed layout of a result: where each of its numbers and arrays lies in a row of bytes."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gymwire.v1.values_pb2 import Value
from gymwire.wire.tensors import DTYPE_CODES, DTYPES

# For each plain Python type: its field in a `Value`, its `struct` code and its dtype.
_PLAIN: dict[type, tuple[str, str, np.dtype[Any]]] = {
    float: ("float_value", "d", np.dtype(np.float64)),
    int: ("int_value", "q", np.dtype(np.int64)),
    bool: ("bool_value", "?", np.dtype(np.bool_)),
}
_PLAIN_BY_FIELD = {field: kind for kind, (field, _, _) in _PLAIN.items()}
_NUMPY_SCALARS = frozenset(dtype.type for dtype in DTYPE_CODES)
# Larger arrays may be worth compressing, and the general codec's own cost no longer matters.
MAX_ARRAY_BYTES = 16 * 1024
_MAX_DEPTH = 8
# These bound what an environment costs whose infos have another layout at every step.
_MAX_PARTS = 256
_MAX_CACHED = 128

# Takes leaves from an iterator, and puts them back into their dicts and tuples.
Builder = Callable[[Iterator[Any]], Any]


class NotFixed(Exception):
    """A value has no fixed layout, so it needs the general codec. A list never has one: its length tends to vary."""


class Leaf:
    """One number or array of a row.

    Attributes:
        kind: Its Python type.
    """

    def __init__(self, kind: type, dtype: np.dtype[Any], shape: tuple[int, ...] = ()) -> None:
        self.kind, self.dtype, self.shape = kind, dtype, shape
        self.is_plain = kind in _PLAIN
        self.size = math.prod(shape) * dtype.itemsize

    def struct_code(self) -> str:
        if self.is_plain:
            return _PLAIN[self.kind][1]
        return f"{self.size}s"

    def from_bytes(self, data: bytes) -> Any:
        """For an array or a NumPy scalar."""
        array = np.ndarray(self.shape, self.dtype, data)
        return array.copy() if self.kind is np.ndarray else array[()]


class Layout:
    """The compiled form of one row's layout.

    Attributes:
        encoded: As `Packed.layout` holds it.
        row: Reads and writes one row. Arrays and NumPy scalars are bytes to it.
        build: Gives the value that has these leaves.
    """

    def __init__(self, encoded: bytes) -> None:
        self.encoded = encoded
        self.leaves: list[Leaf] = []
        self.build = self._compile(Value.FromString(encoded))
        self.row = struct.Struct("<" + "".join(leaf.struct_code() for leaf in self.leaves))
        self.numpy_leaves = [(index, leaf) for index, leaf in enumerate(self.leaves) if not leaf.is_plain]

    def _compile(self, message: Value) -> Builder:
        kind = message.WhichOneof("kind")
        if kind is None:
            return lambda _: None
        if kind == "dict":
            entries = [(entry.key.text, self._compile(entry.value)) for entry in message.dict.entries]
            if not entries:
                return lambda _: {}
            return lambda leaves: {key: build(leaves) for key, build in entries}
        if kind == "tuple":
            builders = [self._compile(item) for item in message.tuple.items]
            return lambda leaves: tuple([build(leaves) for build in builders])
        if kind == "tensor":
            self.leaves.append(Leaf(np.ndarray, DTYPES[message.tensor.dtype], tuple(message.tensor.shape)))
        elif kind == "scalar":
            dtype = DTYPES[message.scalar.dtype]
            self.leaves.append(Leaf(dtype.type, dtype))
        else:
            plain = _PLAIN_BY_FIELD[kind]
            self.leaves.append(Leaf(plain, _PLAIN[plain][2]))
        return next


@functools.lru_cache(maxsize=_MAX_CACHED)
def read_layout(encoded: bytes) -> Layout:
    return Layout(encoded)


_by_signature: dict[tuple[Any, ...], Layout] = {}


def flatten(value: tuple[Any, ...]) -> tuple[Layout, list[Any]]:
    """The layout of a tuple, and its leaves as `Layout.row` takes them. Raises `NotFixed`."""
    signature: list[Any] = []
    leaves: list[Any] = []
    _walk(value, signature, leaves, 0)
    key = tuple(signature)
    layout = _by_signature.get(key)
    if layout is None:
        template = Value()
        _write_template(template, tuple(value))
        if len(_by_signature) >= _MAX_CACHED:
            _by_signature.clear()
        layout = _by_signature[key] = read_layout(template.SerializeToString())
    return layout, leaves


def _walk(items: Any, signature: list[Any], leaves: list[Any], depth: int) -> None:
    """Two values get equal signatures only if their keys, types, dtypes and shapes are all the same."""
    if depth > _MAX_DEPTH or len(signature) + len(items) > _MAX_PARTS:
        raise NotFixed
    for item in items:
        kind = type(item)
        signature.append(kind)
        if kind in _PLAIN:
            leaves.append(item)
        elif kind is np.ndarray:
            code = DTYPE_CODES.get(item.dtype)
            if code is None or not 0 < item.nbytes < MAX_ARRAY_BYTES:
                raise NotFixed
            signature.append((code, item.shape))
            leaves.append(item.tobytes())
        elif kind is dict:
            for key in item:
                if type(key) is not str:
                    raise NotFixed
            signature.append(tuple(item))
            if item:
                _walk(item.values(), signature, leaves, depth + 1)
        elif kind in _NUMPY_SCALARS:
            leaves.append(item.tobytes())
        elif kind is tuple:
            signature.append(len(item))
            _walk(item, signature, leaves, depth + 1)
        elif item is not None:
            raise NotFixed


def _write_template(message: Value, value: Any) -> None:
    kind = type(value)
    if kind in _PLAIN:
        setattr(message, _PLAIN[kind][0], kind())
    elif kind is np.ndarray:
        message.tensor.dtype = DTYPE_CODES[value.dtype]
        message.tensor.shape.extend(value.shape)
    elif kind is dict:
        message.dict.SetInParent()
        for key, item in value.items():
            entry = message.dict.entries.add()
            try:
                entry.key.text = key
            except ValueError:
                raise NotFixed from None
            _write_template(entry.value, item)
    elif kind is tuple:
        message.tuple.SetInParent()
        for item in value:
            _write_template(message.tuple.items.add(), item)
    elif value is None:
        message.SetInParent()
    else:
        message.scalar.dtype = DTYPE_CODES[value.dtype]
