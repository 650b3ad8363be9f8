"""NumPy arrays as `Tensor` messages."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import zstandard
from google.protobuf.message import Message
from numpy.typing import NDArray

from gymwire.errors import AtCapacity, InvalidRequest
from gymwire.v1 import values_pb2 as pb

Array = NDArray[Any]

DTYPES: dict[int, np.dtype[Any]] = {
    pb.DTYPE_LONG_DOUBLE: np.dtype(np.longdouble),
    pb.DTYPE_COMPLEX_LONG_DOUBLE: np.dtype(np.clongdouble),
    **{
        pb.Dtype.Value(f"DTYPE_{name.upper()}"): np.dtype(name)
        for name in (
            *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
            *("float16", "float32", "float64", "complex64", "complex128"),
        )
    },
}
DTYPE_CODES: dict[np.dtype[Any], Any] = {dtype: code for code, dtype in DTYPES.items()}
MAX_AXES = 32
_SHRINK_MIN_BYTES = 4 * 1024
# Tries to write an array's elements into the tensor in a smaller form, and returns whether it did.
Shrinker = Callable[[pb.Tensor, Array], bool]


class EncodeError(InvalidRequest):
    """A value cannot be represented in a message."""


class _Zstd(threading.local):
    """zstd contexts are costly to make and not safe to share between threads."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _Zstd()


def compress(data: Any) -> bytes:
    return _zstd.compressor.compress(data)


def decompress_into(frame: bytes, buffer: Any) -> None:
    """Decompresses `frame` into `buffer`. It never expands more than that, whatever size the frame declares.

    Raises:
        InvalidRequest: The frame is damaged, or does not fill `buffer` exactly.
    """
    view = memoryview(buffer)
    try:
        reader = _zstd.decompressor.stream_reader(frame)
        filled = 0
        while filled < len(view) and (count := reader.readinto(view[filled:])):
            filled += count
        if filled != len(view) or reader.read(1):
            raise InvalidRequest(f"compressed data does not have its declared size of {len(view)} bytes")
    except zstandard.ZstdError as error:
        raise InvalidRequest(f"compressed data is damaged: {error}") from None


def decompress(frame: bytes) -> bytes:
    """Decompresses a trusted frame, with no limit on its size."""
    return _zstd.decompressor.decompress(frame)


class Compressor:
    """Shrinks large tensors, by narrowing them to int8 or with zstd.

    When a method fails to pay off, it is skipped for the next few tensors of that dtype and shape.
    """

    _ZSTD_MIN_BYTES = 16 * 1024
    # Past this, zstd's smaller result is worth its time on any real network.
    _NARROW_MAX_BYTES = 256 * 1024
    # About what it costs to move a byte through the front and loopback TCP.
    _SECONDS_PER_BYTE = 2e-9
    _SKIPS_AFTER_FAILURE = 64
    _MAX_TRACKED_SHAPES = 256

    def __init__(self) -> None:
        self._skips_left: dict[Any, int] = {}

    def __call__(self, tensor: pb.Tensor, array: Array) -> bool:
        """Returns True if it wrote the elements, and False if the caller must write them uncompressed."""
        size = array.nbytes
        if size <= self._NARROW_MAX_BYTES and self._attempt(narrow, tensor, array):
            return True
        return size >= self._ZSTD_MIN_BYTES and self._attempt(self._compress, tensor, array)

    def _attempt(self, shrink: Shrinker, tensor: pb.Tensor, array: Array) -> bool:
        key = (shrink is narrow, array.dtype, array.shape)
        if self._skips_left.get(key):
            self._skips_left[key] -= 1
            return False
        if shrink(tensor, array):
            return True
        if len(self._skips_left) > self._MAX_TRACKED_SHAPES:
            self._skips_left.clear()
        self._skips_left[key] = self._SKIPS_AFTER_FAILURE
        return False

    def _compress(self, tensor: pb.Tensor, array: Array) -> bool:
        size, started = array.nbytes, time.thread_time()
        frame = compress(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        seconds_saved = (size - len(frame)) * self._SECONDS_PER_BYTE
        shrank_tenfold = len(frame) * 10 <= size
        if shrank_tenfold or seconds_saved > time.thread_time() - started:
            tensor.zstd = frame
            return True
        return False


def narrow(tensor: pb.Tensor, array: Array) -> bool:
    """Writes the elements as int8 if that loses nothing, and returns whether it did.

    Discrete actions and many rewards are small whole numbers that would otherwise take eight bytes each.
    """
    if array.dtype.kind not in "iuf" or array.itemsize not in (2, 4, 8):
        return False
    with np.errstate(invalid="ignore"):
        small = array.astype(np.int8)
        # Comparing bytes, not values, keeps -0.0 from being sent as 0.
        is_exact = small.astype(array.dtype).tobytes() == array.tobytes()
    if is_exact:
        tensor.narrow = small.tobytes()
    return is_exact


def encode_tensor(tensor: pb.Tensor, array: Array, compressor: Shrinker | None = None) -> None:
    """Writes `array` into `tensor`, or raises `EncodeError` if its dtype cannot be sent."""
    code = DTYPE_CODES.get(array.dtype)
    if code is None:
        native = array.dtype.newbyteorder("=")
        if native not in DTYPE_CODES:
            raise EncodeError(f"an array of dtype {array.dtype} cannot be sent")
        array, code = array.astype(native), DTYPE_CODES[native]
    tensor.dtype = code
    tensor.shape.extend(array.shape)
    if compressor is None or array.nbytes < _SHRINK_MIN_BYTES or not compressor(tensor, array):
        tensor.data = array.tobytes()


class Budget:
    """Limits what one untrusted message may expand to, before anything is allocated.

    Args:
        tensor_bytes: The limit for any one tensor.
        decompressed_bytes: The limit for the whole message.
    """

    def __init__(self, tensor_bytes: int, decompressed_bytes: int) -> None:
        self._tensor_bytes = tensor_bytes
        self._limit = decompressed_bytes
        self.spent = 0

    def charge(self, shape: tuple[int, ...], itemsize: int) -> None:
        """Accounts for one tensor, and raises `AtCapacity` if either limit is exceeded."""
        # An empty axis counts as 1: an array of shape (10**9, 0) takes no memory, but is slow to iterate.
        size = math.prod(length or 1 for length in shape) * itemsize
        if size > self._tensor_bytes:
            raise AtCapacity(
                f"a tensor of shape {shape} is larger than max_tensor_bytes ({self._tensor_bytes})",
                "max_tensor_bytes",
            )
        self.spend(size)

    def spend(self, size: int) -> None:
        """Accounts for `size` bytes, and raises `AtCapacity` if the message's limit is exceeded."""
        self.spent += size
        if self.spent > self._limit:
            raise AtCapacity(
                f"the request expands to more than max_decompressed_bytes ({self._limit})",
                "max_decompressed_bytes",
            )


def decode_tensor(tensor: pb.Tensor, budget: Budget | None = None, out: Array | None = None) -> Array:
    """Reads a tensor.

    Args:
        tensor: The message.
        budget: Charged for the array, if the message is untrusted.
        out: A contiguous array to fill, in place of a new one.

    Returns:
        `out`, or a new writable array that owns its memory.

    Raises:
        InvalidRequest: The tensor is malformed.
        AtCapacity: It exceeds the budget.
    """
    dtype = DTYPES.get(tensor.dtype)
    if dtype is None:
        raise InvalidRequest(f"a tensor needs a known dtype, such as DTYPE_INT64, but has {tensor.dtype}")
    shape = tuple(tensor.shape[:])
    if budget is not None:
        if len(shape) > MAX_AXES:
            raise InvalidRequest(f"a tensor has {len(shape)} axes, and the most is {MAX_AXES}")
        budget.charge(shape, dtype.itemsize)
    if data := tensor.data:
        try:
            array = np.frombuffer(data, dtype).reshape(shape)
        except ValueError:
            raise InvalidRequest(
                f"a {dtype} tensor of shape {shape} needs {math.prod(shape) * dtype.itemsize} bytes, "
                f"but has {len(data)}"
            ) from None
    elif narrow := tensor.narrow:
        if len(narrow) != math.prod(shape):
            raise InvalidRequest(f"a tensor of shape {shape} has {len(narrow)} narrow elements")
        array = np.frombuffer(narrow, np.int8).reshape(shape)
    elif frame := tensor.zstd:
        array = np.empty(shape, dtype) if out is None else out
        decompress_into(frame, array.reshape(-1).view(np.uint8))
        return array
    else:
        array = _from_numbers(tensor, dtype, shape)
    if out is None:
        return array.astype(dtype)
    out[...] = array
    return out


def encode_scalar(tensor: pb.Tensor, scalar: np.generic) -> None:
    code = DTYPE_CODES.get(scalar.dtype)
    if code is None:
        raise EncodeError(f"an array of dtype {scalar.dtype} cannot be sent")
    tensor.dtype, tensor.data = code, scalar.tobytes()


def decode_scalar(tensor: pb.Tensor, budget: Budget | None = None) -> Any:
    """Reads a tensor without axes as a NumPy scalar. Raises as `decode_tensor` does."""
    if tensor.shape:
        raise InvalidRequest(f"a scalar has no shape, but this one has {list(tensor.shape)}")
    dtype, data = DTYPES.get(tensor.dtype), tensor.data
    if dtype is not None and len(data) == dtype.itemsize:
        return np.frombuffer(data, dtype)[0]
    return decode_tensor(tensor, budget)[()]


def _from_numbers(tensor: pb.Tensor, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    if len(tensor.numbers) != math.prod(shape):
        raise InvalidRequest(
            f"a tensor of shape {shape} needs {math.prod(shape)} numbers, but has {len(tensor.numbers)}"
        )
    numbers = np.array(tensor.numbers, np.float64).reshape(shape)
    with np.errstate(all="ignore"):
        array = numbers.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(array, numbers):
        raise InvalidRequest(f"the number {numbers[array != numbers].flat[0]} does not fit dtype {dtype}")
    return array


def to_plain_numbers(message: Message) -> None:
    """Moves each tensor's elements into its `numbers` field, where doubles can hold them exactly."""
    if isinstance(message, pb.Tensor):
        array = decode_tensor(message)
        if array.dtype.kind == "c" or array.itemsize > 8:
            return
        if array.dtype.kind in "iu" and array.size and max(int(array.max()), -int(array.min())) > 2**53:
            return
        message.data = message.zstd = message.narrow = b""
        message.numbers[:] = array.astype(np.float64).ravel().tolist()
        return
    for field, content in message.ListFields():
        if isinstance(content, Message):
            to_plain_numbers(content)
        elif field.message_type is not None:
            is_map = field.message_type.GetOptions().map_entry
            items = content.values() if is_map else content
            for item in items:
                if isinstance(item, Message):
                    to_plain_numbers(item)
