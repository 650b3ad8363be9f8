"""Gymnasium spaces as `Space` messages."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from gymwire.errors import GymwireError, InvalidRequest
from gymwire.v1 import values_pb2 as pb
from gymwire.wire.tensors import (
    DTYPE_CODES,
    DTYPES,
    MAX_AXES,
    Array,
    EncodeError,
    decode_tensor,
    encode_tensor,
)

if TYPE_CHECKING:
    from gymwire.wire.values import Decoder, Encoder

AnySpace = spaces.Space[Any]
SpacePath = tuple[Any, ...]
SpaceCall = Callable[[SpacePath, str, tuple[Any, ...], dict[str, Any]], Any]
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Far more than a space's size: it stands for the time that building one takes.
_BYTES_A_SPACE = 64 * 1024


class CustomSpace(spaces.Space[Any]):
    """Stands in for a space whose class only the server has. It is sampled and tested there."""

    def __init__(self, type_name: str, description: str, path: SpacePath, call: SpaceCall | None) -> None:
        super().__init__()
        self.type_name = type_name
        self.description = description
        self._path = path
        self._call = call

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        given = {"mask": mask, "probability": probability}
        keywords = {name: value for name, value in given.items() if value is not None}
        # The generator makes the round trip, so seeding works as it does on the real space.
        sample, self._np_random = self._ask("sample", self.np_random, **keywords)
        return sample

    def contains(self, x: Any) -> bool:
        try:
            return bool(self._ask("contains", x))
        except EncodeError:
            return False

    def _ask(self, name: str, argument: Any, **keywords: Any) -> Any:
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
        twin = CustomSpace(self.type_name, self.description, self._path, self._call)
        twin._np_random = copy.deepcopy(self._np_random, memo)
        return twin


class SpaceCodec:
    """Converts spaces. `call` lets the stand-ins of custom spaces reach the server."""

    def __init__(self, decoder: Decoder, call: SpaceCall | None = None) -> None:
        self._decoder = decoder
        self._call = call

    @classmethod
    def encode(cls, message: pb.Space, space: AnySpace, encoder: Encoder) -> None:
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
        elif isinstance(space, CustomSpace):
            message.custom.type, message.custom.description = space.type_name, space.description
        else:
            message.custom.type, message.custom.description = type(space).__name__, _describe(space)

    def decode(self, message: pb.Space, path: SpacePath = (), depth: int = 0) -> AnySpace:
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
            budget.spend(_BYTES_A_SPACE)
        if kind == "box":
            return self._box(message.box)
        if kind == "discrete":
            discrete = message.discrete
            dtype = DTYPES[discrete.dtype or pb.DTYPE_INT64]
            return spaces.Discrete(discrete.n, start=discrete.start, dtype=dtype.type)
        if kind == "multi_discrete":
            counts = decode_tensor(message.multi_discrete.n, budget)
            start = decode_tensor(message.multi_discrete.start, budget)
            return spaces.MultiDiscrete(counts, dtype=counts.dtype.type, start=start)
        if kind == "multi_binary":
            shape = list(message.multi_binary.shape)
            self._charge(tuple(shape), 4)
            return spaces.MultiBinary(shape[0] if message.multi_binary.flat and len(shape) == 1 else shape)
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
        if kind in ("tuple", "one_of"):
            parts = [child(part, index) for index, part in enumerate(getattr(message, kind).spaces)]
            return spaces.Tuple(parts) if kind == "tuple" else spaces.OneOf(parts)
        if kind == "sequence":
            before = budget.spent if budget else 0
            feature = child(message.sequence.feature, 0)
            if budget is not None and message.sequence.stack:
                # Stacking copies the feature, so each level doubles the work.
                budget.spend(budget.spent - before)
            return spaces.Sequence(feature, stack=message.sequence.stack)
        if kind == "graph":
            graph = message.graph
            return spaces.Graph(
                child(graph.node, 0), child(graph.edge, 1) if graph.HasField("edge") else None
            )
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


def _encode_box(message: pb.Space.Box, box: spaces.Box) -> None:
    def bound(tensor: pb.Tensor, array: Array) -> None:
        flat = np.asarray(array).reshape(-1)
        uniform = flat.size > 0 and flat.tobytes() == flat[:1].tobytes() * flat.size
        encode_tensor(tensor, flat[:1].reshape(()) if uniform else np.asarray(array))

    message.shape.extend(box.shape)
    bound(message.low, box.low)
    bound(message.high, box.high)
    if box.low.dtype.kind != "f" and not box.is_bounded():
        bound(message.unbounded_below, ~box.bounded_below)
        bound(message.unbounded_above, ~box.bounded_above)


def _describe(space: AnySpace) -> str:
    """A description without memory addresses, which would differ between workers."""
    return re.sub(r" at 0x[0-9a-f]+", "", repr(space))


def subspace(space: Any, key: Any) -> Any:
    """Follows one step of the path that `SpaceCodec` gives a stand-in."""
    if isinstance(space, spaces.Sequence):
        return space.feature_space
    if isinstance(space, spaces.Graph):
        return (space.node_space, space.edge_space)[key]
    return space.spaces[key]
