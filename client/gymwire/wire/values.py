"""Python values as `Value` messages, with their types kept."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance, Space

from gymwire.errors import AtCapacity, InvalidRequest
from gymwire.v1 import values_pb2 as pb
from gymwire.wire.plain_data import Untransferable as Untransferable
from gymwire.wire.plain_data import data_if_record, is_record, record_data
from gymwire.wire.spaces import SpaceCodec
from gymwire.wire.tensors import (
    MAX_AXES,
    Array,
    Budget,
    EncodeError,
    Shrinker,
    decode_scalar,
    decode_tensor,
    encode_scalar,
    encode_tensor,
)

# Protobuf parsers stop at 100 nested messages, and a dict takes three for each level.
MAX_DEPTH = 28
# About what a value takes as a Python object, though it may take only two bytes on the wire.
_BUDGET_BYTES_PER_VALUE = 128
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


class Encoder:
    """Writes values into messages.

    Args:
        compressor: Compresses large tensors.
        on_replaced: Called with the key and type name of each info value that becomes an `Untransferable`.
        records_as_data: Whether a dataclass or a Pydantic model is written as a dict. If not, it cannot be sent.
    """

    def __init__(
        self,
        compressor: Shrinker | None = None,
        on_replaced: Callable[[str, str], None] | None = None,
        records_as_data: bool = True,
    ) -> None:
        self._records_as_data = records_as_data
        self.compressor = compressor
        self._on_replaced = on_replaced

    def value(self, message: pb.Value, value: Any, depth: int = 0) -> None:
        """Writes `value` into `message`, or raises `EncodeError` if it cannot be sent."""
        kind = type(value)
        if kind is np.ndarray:
            self._array(message, value, depth)
        elif kind is int:
            if -(2**63) <= value < 2**63:
                message.int_value = value
            else:
                message.big_int = value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True)
        elif kind is float:
            message.float_value = value
        elif kind is str:
            try:
                message.text = value
            except ValueError:
                raise EncodeError(f"the text {value[:40]!r} is not valid Unicode") from None
        elif kind is bool:
            message.bool_value = value
        elif kind is dict:
            self._dict(message.dict, value, depth)
        elif value is None:
            message.SetInParent()
        elif kind is list:
            self._items(message.list, value, depth)
        elif isinstance(value, np.number | np.bool_):
            encode_scalar(message.scalar, value)
        else:
            self._uncommon(message, value, depth)

    def values(self, messages: Any, values: Iterable[Any], depth: int = 0) -> None:
        """Appends `values` to the repeated field `messages`."""
        for value in values:
            self.value(messages.add(), value, depth)

    def arguments(self, messages: Any, arguments: Mapping[str, Any]) -> None:
        """Writes keyword arguments into the map field `messages`. An error names the argument."""
        for name, value in arguments.items():
            try:
                self.value(messages[name], value)
            except EncodeError as error:
                raise EncodeError(f"argument {name!r}: {error}") from None

    def info(self, message: pb.Value, info: Any, key: str = "", depth: int = 0) -> None:
        """Like `value`, but writes an `Untransferable` in place of each entry that cannot be sent."""
        try:
            self.value(message, info, depth)
            return
        except EncodeError:
            message.Clear()
        entries = data_if_record(info) if self._records_as_data else info
        if isinstance(entries, dict) and depth < MAX_DEPTH - 1:
            for name, item in entries.items():
                entry = message.dict.entries.add()
                path = f"{key}.{name}" if key else str(name)
                self.info_key(entry.key, name)
                self.info(entry.value, item, path, depth + 1)
        else:
            message.untransferable = type(info).__name__
            if self._on_replaced is not None:
                self._on_replaced(key, type(info).__name__)

    def info_key(self, message: pb.Value, key: Any) -> None:
        """Writes a key of an info. A key that cannot be sent is written as its `ascii()` text."""
        try:
            _check_key(key)
            self.value(message, key)
        except EncodeError:
            self.value(message, ascii(key))

    def _uncommon(self, message: pb.Value, value: Any, depth: int) -> None:
        if hasattr(type(value), "__gymwire_data__"):
            self.value(message, value.__gymwire_data__(), depth)
        elif isinstance(value, GraphInstance):
            self._items(message.graph, value, depth)
        elif isinstance(value, tuple):
            self._items(message.tuple, value, depth)
        elif isinstance(value, list):
            self._items(message.list, value, depth)
        elif isinstance(value, dict):
            self._dict(message.dict, value, depth)
        elif isinstance(value, bytes):
            message.bytes_value = bytes(value)
        elif isinstance(value, str):
            # This gives a plain str with the same characters. str() would run the subclass's own __str__.
            self.value(message, "".join(value))
        elif isinstance(value, int):
            self.value(message, int(value))
        elif isinstance(value, float):
            self.value(message, float(value))
        elif isinstance(value, Space):
            SpaceCodec.encode(message.space, value, self)
        elif isinstance(value, np.random.Generator):
            self._dict(message.generator, value.bit_generator.state, depth)
        elif isinstance(value, Untransferable):
            message.untransferable = value.type_name
        elif (array := foreign_array(value)) is not None:
            self.value(message, array, depth)
        elif self._records_as_data and is_record(value):
            self.value(message, record_data(value), depth)
        else:
            raise EncodeError(f"a value of type {type(value).__name__} cannot be sent")

    def _array(self, message: pb.Value, array: Array, depth: int) -> None:
        if array.dtype.kind not in "OU":
            encode_tensor(message.tensor, array, self.compressor)
            return
        message.array.shape.extend(array.shape)
        if array.dtype.kind == "U":
            message.array.text_width = max(1, array.itemsize // 4)
        self._items(message.array, array.ravel().tolist(), depth)

    def _items(self, message: pb.Values | pb.ValueArray, items: Iterable[Any], depth: int) -> None:
        message.SetInParent()
        self.values(message.items, items, _deeper(depth))

    def _dict(self, message: pb.Dict, mapping: Mapping[Any, Any], depth: int) -> None:
        if not mapping:
            message.SetInParent()
            return
        depth, entries = _deeper(depth), message.entries
        for key, item in mapping.items():
            entry = entries.add()
            if type(key) is str and key.isascii():
                entry.key.text = key
            else:
                _check_key(key)
                self.value(entry.key, key, depth)
            self.value(entry.value, item, depth)


def _check_key(key: Any) -> None:
    if isinstance(key, tuple):
        for part in key:
            _check_key(part)
    elif is_record(key):
        raise EncodeError(
            f"a {type(key).__name__} cannot be sent as a key, because it would arrive as a dict"
        )


def _deeper(depth: int) -> int:
    if depth >= MAX_DEPTH:
        raise EncodeError(
            f"a value contains itself, or is over {MAX_DEPTH} deep, which no server's max_depth allows"
        )
    return depth + 1


def foreign_array(value: Any) -> Any:
    """Converts a Torch, JAX or other array to NumPy, without importing its library.

    Returns:
        The array, or None if `value` is not one. An array with no axes becomes a NumPy scalar, because
        that is how those libraries represent scalars.

    Raises:
        EncodeError: The conversion failed.
    """
    if not hasattr(type(value), "__array__") or isinstance(value, np.ma.MaskedArray | np.generic):
        return None
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)[()]
    except Exception as error:
        raise EncodeError(f"a {type(value).__name__} cannot be made a NumPy array: {error}") from None


class Decoder:
    """Reads values from messages.

    Args:
        budget: Limits what one message may expand to. Untrusted messages need one.
        max_depth: How deeply values may be nested.
    """

    def __init__(self, budget: Budget | None = None, max_depth: int = MAX_DEPTH) -> None:
        self.budget = budget
        self._max_depth = max_depth

    def value(self, message: pb.Value, depth: int = 0) -> Any:
        """Reads one value. Raises `InvalidRequest` if it is malformed, and `AtCapacity` past a limit."""
        kind = message.WhichOneof("kind")
        if kind == "tensor":
            return decode_tensor(message.tensor, self.budget)
        if kind in ("int_value", "text", "float_value", "bool_value", "bytes_value"):
            return getattr(message, kind)
        if kind == "dict":
            return self._dict(message.dict, depth)
        if kind is None:
            return None
        if kind == "scalar":
            return decode_scalar(message.scalar, self.budget)
        if kind == "list":
            return self.values(message.list.items, self.deeper(depth))
        if kind == "tuple":
            return tuple(self.values(message.tuple.items, self.deeper(depth)))
        return self._uncommon(kind, message, depth)

    def expect(self, count: int) -> None:
        """Charges the budget for `count` values. Call it before reading them."""
        if self.budget is not None:
            self.budget.spend(count * _BUDGET_BYTES_PER_VALUE)

    def values(self, messages: Sequence[pb.Value], depth: int = 0) -> list[Any]:
        self.expect(len(messages))
        # A slice is quicker to loop over than protobuf's container. And asking for the text, which is empty
        # for any other kind, is quicker than asking for the kind.
        return [message.text or self.value(message, depth) for message in messages[:]]

    def arguments(self, messages: Mapping[str, pb.Value]) -> dict[str, Any]:
        self.expect(len(messages))
        return {name: self.value(messages[name]) for name in sorted(messages)}

    def key(self, message: pb.Value, depth: int = 0) -> Any:
        """Reads a value that must be usable as a dict key, such as an agent's id."""
        key = self.value(message, depth)
        try:
            hash(key)
        except TypeError:
            raise InvalidRequest(f"a {type(key).__name__} cannot be a key or an agent's id") from None
        return key

    def deeper(self, depth: int) -> int:
        """Returns `depth + 1`, or raises `AtCapacity` if that exceeds `max_depth`."""
        if depth >= self._max_depth:
            raise AtCapacity(f"a value is nested deeper than max_depth ({self._max_depth})", "max_depth")
        return depth + 1

    def _dict(self, message: pb.Dict, depth: int) -> dict[Any, Any]:
        entries = message.entries
        if not entries:
            return {}
        depth = self.deeper(depth)
        self.expect(2 * len(entries))
        members = {}
        # This takes the same shortcuts as `values`.
        for entry in entries[:]:
            key, item = entry.key.text or self.key(entry.key, depth), entry.value
            members[key] = item.text or self.value(item, depth)
        return members

    def _uncommon(self, kind: str, message: pb.Value, depth: int) -> Any:
        if kind == "big_int":
            if self.budget is not None and len(message.big_int) > 1024:
                raise InvalidRequest("an integer is longer than 1,024 bytes")
            return int.from_bytes(message.big_int, "big", signed=True)
        if kind == "graph":
            if len(message.graph.items) != 3:
                raise InvalidRequest("a graph has three items: nodes, edges and edge links")
            return GraphInstance(*self.values(message.graph.items, self.deeper(depth)))
        if kind == "array":
            return self._array(message.array, depth)
        if kind == "space":
            return SpaceCodec(self).decode(message.space, depth=self.deeper(depth))
        if kind == "generator":
            return _generator(self._dict(message.generator, depth))
        return Untransferable(message.untransferable)

    def _array(self, message: pb.ValueArray, depth: int) -> Array:
        shape = tuple(message.shape)
        if len(shape) > MAX_AXES or math.prod(shape) != len(message.items):
            raise InvalidRequest(f"an array of shape {shape[:MAX_AXES]} has {len(message.items)} items")
        if self.budget is not None:
            self.budget.charge(shape, max(8, 4 * message.text_width))
        items = self.values(message.items, self.deeper(depth))
        if not message.text_width:
            return np.fromiter(items, object, len(items)).reshape(shape)
        if not all(isinstance(item, str) for item in items):
            raise InvalidRequest("an array of text holds something else")
        return np.array(items, f"U{message.text_width}").reshape(shape)


def _generator(state: dict[Any, Any]) -> np.random.Generator:
    name = state.get("bit_generator")
    if not isinstance(name, str) or name not in _BIT_GENERATORS:
        raise InvalidRequest(f"a generator must be one of {', '.join(_BIT_GENERATORS)}")
    bits = getattr(np.random, name)(0)
    try:
        # NumPy does not check these positions, and would read memory outside its buffers.
        if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
            raise ValueError("its position is out of range")
        bits.state = state
    except (TypeError, ValueError, LookupError, OverflowError, AttributeError) as error:
        raise InvalidRequest(f"a generator's state is invalid: {error}") from None
    return np.random.Generator(bits)


ENCODER = Encoder()
# For what the server reads back as state or hashes as an identity, where a dict must not stand for a record.
EXACT_ENCODER = Encoder(records_as_data=False)
DECODER = Decoder()


def encode(value: Any) -> pb.Value:
    """Returns `value` as a new message, or raises `EncodeError` if it cannot be sent."""
    message = pb.Value()
    ENCODER.value(message, value)
    return message


decode = DECODER.value
