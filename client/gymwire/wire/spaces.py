"""Gymnasium spaces as `Space` messages."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from gymwire.errors import GymwireError, InvalidRequest
from gymwire.v1 import values_pb2 as pb
from gymwire.wire.json_space import Json, received_json_space
from gymwire.wire.tensors import (
    DTYPE_CODES,
    DTYPES,
    MAX_AXES,
    Array,
    Budget,
    EncodeError,
    decode_tensor,
    encode_tensor,
)

AnySpace = spaces.Space[Any]
SpacePath = tuple[Any, ...]
SpaceCall = Callable[[SpacePath, str, tuple[Any, ...], dict[str, Any]], Any]
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_DISCRETE_PARAMETERS = inspect.signature(spaces.Discrete.__init__).parameters
# What each space costs of a request's budget. It is far above a space's real size, because the limit is
# also meant to bound the time spent building spaces.
_BUDGET_BYTES_PER_SPACE = 64 * 1024


class KeyEncoder(Protocol):
    """Writes the keys of a `Dict` space, which can be any values. `values.Encoder` is one."""

    def values(self, messages: Any, values: Iterable[Any]) -> None:
        """Appends `values` to the repeated field `messages`."""


class KeyDecoder(Protocol):
    """Reads the keys of a `Dict` space, and holds the limits on one message. `values.Decoder` is one."""

    @property
    def budget(self) -> Budget | None:
        """What the message may still expand to, or None if it is trusted."""

    def expect(self, count: int) -> None:
        """Charges the budget for `count` values."""

    def key(self, message: pb.Value, depth: int) -> Any:
        """Reads one key."""

    def deeper(self, depth: int) -> int:
        """Returns `depth + 1`, or raises `AtCapacity` if that is nested too deeply."""


class CustomSpace(spaces.Space[Any]):
    """Stands in for a space whose class only the server has. Get one from a remote environment's spaces.

    `sample` and `contains` run on the server.

    Attributes:
        type_name: The name of the real space's class.
        description: The real space's `repr`, without memory addresses.
    """

    def __init__(self, type_name: str, description: str, path: SpacePath, call: SpaceCall | None) -> None:
        super().__init__()
        self.type_name = type_name
        self.description = description
        self._path = path
        self._call = call

    @property
    def is_np_flattenable(self) -> bool:
        """Always False, because the client does not know what the real space's values look like."""
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        """Draws a random value from the real space, using this object's random generator.

        Args:
            mask: Passed to the real space's `sample`, unless it is None.
            probability: Passed on likewise.

        Returns:
            The value.

        Raises:
            InvalidRequest: The space cannot reach its server: it has been pickled, it belongs to an asyncio
                client, or its environment is closed.
        """
        given = {"mask": mask, "probability": probability}
        keywords = {name: value for name, value in given.items() if value is not None}
        # The generator is sent to the server and back, so that seeding works as it does on the real space.
        sample, self._np_random = self._call_server("sample", self.np_random, **keywords)
        return sample

    def contains(self, x: Any) -> bool:
        """Asks the real space whether it contains a value.

        Args:
            x: The value.

        Returns:
            The real space's answer, or False if the value cannot be sent.

        Raises:
            InvalidRequest: The space cannot reach its server: it has been pickled, it belongs to an asyncio
                client, or its environment is closed.
        """
        try:
            return bool(self._call_server("contains", x))
        except EncodeError:
            return False

    def _call_server(self, name: str, argument: Any, **keywords: Any) -> Any:
        if self._call is None:
            raise InvalidRequest(f"{self!r} is not connected to a server, so it cannot run {name}()")
        return self._call(self._path, name, (argument,), keywords)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomSpace) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"CustomSpace({self.type_name}: {self.description})"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_call": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> CustomSpace:
        duplicate = CustomSpace(self.type_name, self.description, self._path, self._call)
        duplicate._np_random = copy.deepcopy(self._np_random, memo)
        return duplicate


class SpaceCodec:
    """Converts between Gymnasium spaces and `Space` messages.

    Args:
        decoder: Reads the keys of `Dict` spaces, and limits size and depth.
        call: How each decoded `CustomSpace` calls a method of the real space on the server.
    """

    def __init__(self, decoder: KeyDecoder, call: SpaceCall | None = None) -> None:
        self._decoder = decoder
        self._call = call

    @classmethod
    def encode(cls, message: pb.Space, space: AnySpace, encoder: KeyEncoder) -> None:
        """Writes `space` into `message`. A space of an unknown class is written as its name and `repr`."""

        def children(target: Any, parts: Any) -> None:
            target.SetInParent()
            for part in parts:
                cls.encode(target.spaces.add(), part, encoder)

        if isinstance(space, spaces.Box):
            _encode_box(message.box, space)
        elif isinstance(space, spaces.Discrete):
            message.discrete.n, message.discrete.start = int(space.n), int(space.start)
            message.discrete.dtype = DTYPE_CODES[np.dtype(space.dtype)]
        elif isinstance(space, spaces.MultiDiscrete):
            encode_tensor(message.multi_discrete.n, space.nvec)
            encode_tensor(message.multi_discrete.start, space.start)
        elif isinstance(space, spaces.MultiBinary):
            message.multi_binary.shape.extend(space.shape)
            message.multi_binary.flat = isinstance(space.n, int)
        elif isinstance(space, spaces.Text):
            message.text.min_length, message.text.max_length = space.min_length, space.max_length
            message.text.characters.extend(space.character_list)
        elif isinstance(space, spaces.Dict):
            encoder.values(message.dict.keys, space.spaces)
            message.dict.sort_keys = getattr(space, "sort_keys", True)
            children(message.dict, space.spaces.values())
        elif isinstance(space, spaces.Tuple):
            children(message.tuple, space.spaces)
        elif isinstance(space, spaces.OneOf):
            children(message.one_of, space.spaces)
        elif isinstance(space, spaces.Sequence):
            cls.encode(message.sequence.feature, space.feature_space, encoder)
            message.sequence.stack = space.stack
        elif isinstance(space, spaces.Graph):
            cls.encode(message.graph.node, space.node_space, encoder)
            if space.edge_space is not None:
                cls.encode(message.graph.edge, space.edge_space, encoder)
        elif isinstance(space, Json):
            message.json.schema = space.schema_text
            # A reader from before the field `json` sees a custom space, and has the server sample it.
            message.custom.type, message.custom.description = "Json", repr(space)
        elif isinstance(space, CustomSpace):
            message.custom.type, message.custom.description = space.type_name, space.description
        else:
            message.custom.type, message.custom.description = type(space).__name__, _describe(space)

    def decode(self, message: pb.Space, path: SpacePath = (), depth: int = 0) -> AnySpace:
        """Builds the space that `message` describes.

        Args:
            message: The encoded space.
            path: Where the server finds this space. A `CustomSpace` sends it with each call.
            depth: How deeply `message` is nested in a value.

        Raises:
            InvalidRequest: The message describes no valid space.
            AtCapacity: The space exceeds the decoder's limits.
        """
        try:
            return self._build(message, path, depth)
        except GymwireError:
            raise
        except (AssertionError, ValueError, TypeError, OverflowError, KeyError) as error:
            raise InvalidRequest(f"a space is invalid: {error}") from None

    def _build(self, message: pb.Space, path: SpacePath, depth: int) -> AnySpace:
        def child(part: pb.Space, key: Any) -> Any:
            return self._build(part, (*path, key), self._decoder.deeper(depth))

        kind = message.WhichOneof("kind")
        budget = self._decoder.budget
        if budget is not None:
            budget.spend(_BUDGET_BYTES_PER_SPACE)
        if message.HasField("json"):
            # Parsed text can hold a value for every two characters.
            self._decoder.expect(len(message.json.schema) // 2)
            return received_json_space(message.json.schema)
        if kind == "box":
            return self._box(message.box)
        if kind == "discrete":
            discrete = message.discrete
            dtype = DTYPES[discrete.dtype or pb.DTYPE_INT64]
            return _discrete(discrete.n, discrete.start, dtype)
        if kind == "multi_discrete":
            counts = decode_tensor(message.multi_discrete.n, budget)
            start = decode_tensor(message.multi_discrete.start, budget)
            return spaces.MultiDiscrete(counts, dtype=counts.dtype.type, start=start)
        if kind == "multi_binary":
            shape = list(message.multi_binary.shape)
            self._charge(tuple(shape), 4)
            if message.multi_binary.flat and len(shape) == 1:
                return spaces.MultiBinary(shape[0])
            return spaces.MultiBinary(shape)
        if kind == "text":
            text = message.text
            return spaces.Text(text.max_length, min_length=text.min_length, charset="".join(text.characters))
        if kind == "dict":
            self._decoder.expect(len(message.dict.keys))
            keys = [self._decoder.key(key, depth) for key in message.dict.keys]
            pairs = zip(keys, message.dict.spaces, strict=True)
            mapping = spaces.Dict([(key, child(part, key)) for key, part in pairs])
            mapping.sort_keys = message.dict.sort_keys
            return mapping
        if kind == "tuple":
            return spaces.Tuple([child(part, index) for index, part in enumerate(message.tuple.spaces)])
        if kind == "one_of":
            return spaces.OneOf([child(part, index) for index, part in enumerate(message.one_of.spaces)])
        if kind == "sequence":
            before = budget.spent if budget else 0
            feature = child(message.sequence.feature, 0)
            if budget is not None and message.sequence.stack:
                # Stacking copies the feature, so each level doubles the work.
                budget.spend(budget.spent - before)
            return spaces.Sequence(feature, stack=message.sequence.stack)
        if kind == "graph":
            node = child(message.graph.node, 0)
            edge = child(message.graph.edge, 1) if message.graph.HasField("edge") else None
            return spaces.Graph(node, edge)
        if kind == "custom":
            return CustomSpace(message.custom.type, message.custom.description, path, self._call)
        raise InvalidRequest("a space has no kind")

    def _charge(self, shape: tuple[int, ...], itemsize: int) -> None:
        if len(shape) > MAX_AXES:
            raise ValueError(f"it has more than {MAX_AXES} axes")
        if self._decoder.budget is not None:
            self._decoder.budget.charge(shape, itemsize)

    def _box(self, message: pb.Space.Box) -> spaces.Box:
        shape = tuple(message.shape)

        def full(tensor: pb.Tensor) -> Array:
            array = decode_tensor(tensor, self._decoder.budget)
            self._charge(shape, array.itemsize)
            return np.broadcast_to(array, shape).copy()

        low = full(message.low)
        box = spaces.Box(low, full(message.high), shape, low.dtype.type)
        if message.HasField("unbounded_below"):
            box.bounded_below = ~full(message.unbounded_below).astype(bool)
            box.bounded_above = ~full(message.unbounded_above).astype(bool)
        return box


def _discrete(count: int, start: int, dtype: np.dtype[Any]) -> AnySpace:
    if "dtype" in _DISCRETE_PARAMETERS:
        return spaces.Discrete(count, start=start, dtype=dtype.type)
    # An older Gymnasium has only int64, but batches must still come in the server's dtype.
    space = spaces.Discrete(count, start=start)
    space.dtype = dtype
    return space


def _encode_box(message: pb.Space.Box, box: spaces.Box) -> None:
    def bound(tensor: pb.Tensor, array: Array) -> None:
        # A bound that is the same everywhere, as for an image, is sent as one number.
        flat = np.asarray(array).reshape(-1)
        uniform = flat.size > 0 and flat.tobytes() == flat[:1].tobytes() * flat.size
        encode_tensor(tensor, flat[:1].reshape(()) if uniform else np.asarray(array))

    message.shape.extend(box.shape)
    bound(message.low, box.low)
    bound(message.high, box.high)
    # Integer bounds cannot hold infinity, so the entries that are unbounded are sent separately.
    if box.low.dtype.kind != "f" and not box.is_bounded():
        bound(message.unbounded_below, ~box.bounded_below)
        bound(message.unbounded_above, ~box.bounded_above)


def _describe(space: AnySpace) -> str:
    """A description without memory addresses, which would differ between workers."""
    return re.sub(r" at 0x[0-9a-f]+", "", repr(space))


def subspace(space: Any, key: Any) -> Any:
    """Returns the child of `space` at `key`, which is one step of a `CustomSpace`'s path."""
    if isinstance(space, spaces.Sequence):
        return space.feature_space
    if isinstance(space, spaces.Graph):
        return (space.node_space, space.edge_space)[key]
    return space.spaces[key]
