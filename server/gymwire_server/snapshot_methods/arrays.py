"""Pickles NumPy arrays so that views stay views."""

import mmap
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Reduction = tuple[Any, ...]

# An array this large is stored as one element if all are equal, as in the bounds of an image space.
_LARGE_BYTES = 8192
_SLICE_BYTES = 1 << 16
_MOVE_BYTES = 1 << 20


def root_of(array: Array) -> Array:
    """The array at the end of a chain of views."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def reduce_view(view: Array, owner: Any, start: int) -> Reduction:
    """Rebuild `view` over the copy of `owner`, whose memory begins at the address `start`."""
    offset = address_of(view) - start
    return _view, (owner, offset, view.shape, view.strides, view.dtype, view.flags.writeable)


def reduce_array(array: Array) -> Reduction | None:
    """Say how to rebuild `array`, or return None if its memory cannot be copied faithfully."""
    if array.base is not None and array.size:
        root = root_of(array)
        if root is not array:
            if array.dtype.hasobject:
                return None
            if root.flags.forc or _is_dense(root):
                return reduce_view(array, root, address_of(root))
        owner = root.base.obj if isinstance(root.base, memoryview) else root.base
        if isinstance(owner, bytearray):
            return reduce_view(array, owner, address_of(np.frombuffer(owner, np.uint8)))
        # Writes to this array reach a file or another object, and writes to a copy would not.
        if array.flags.writeable and (isinstance(owner, mmap.mmap) or hasattr(owner, "__array_interface__")):
            return None
    if array.dtype.hasobject:
        return tuple(array.__reduce__())
    dtype = array.dtype.str if array.dtype.isbuiltin == 1 else array.dtype
    # The memory layout is kept, because it decides the order in which NumPy sums, and so the rounding.
    strides = None if array.flags.c_contiguous or not _is_dense(array) else array.strides
    flat = array.ravel("C" if strides is None else "K")
    content = flat.tobytes() if flat.nbytes < _LARGE_BYTES else _large_content(flat)
    return _array, (content, dtype, array.shape, strides, array.flags.writeable)


def _large_content(flat: Array) -> bytes | pickle.PickleBuffer:
    """Pickle writes a buffer without copying it, and reads a writable one back as a `bytearray`."""
    memory = flat.view(np.uint8)
    for start in range(0, len(memory), _SLICE_BYTES):
        piece = memory[start : start + _SLICE_BYTES + flat.itemsize].tobytes()
        # All items are equal exactly if shifting the bytes by one item changes nothing.
        if not piece.startswith(memoryview(piece)[flat.itemsize :]):
            return pickle.PickleBuffer(memory.data)
    return memory[: flat.itemsize].tobytes()


def _move(content: bytearray, target: Array) -> None:
    """Empties `content` into `target` from the end, so that the two are never both whole.

    Pickle holds on to all that it has read until it is done.
    """
    while content:
        start = max(len(content) - _MOVE_BYTES, 0)
        target[start : len(content)] = np.frombuffer(content, np.uint8, offset=start)
        del content[start:]


def _is_dense(array: Array) -> bool:
    """Whether `array` is contiguous with its axes in some order."""
    return bool(array.transpose(np.argsort(array.strides)[::-1]).flags.c_contiguous)


# Stored snapshots name the functions below: renaming one changes the format.


def _array(
    content: bytes | bytearray,
    dtype: Any,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    writeable: bool,
) -> Array:
    array: Array = np.ndarray(shape, dtype, strides=strides)
    if isinstance(content, bytearray):
        _move(content, array.ravel("K").view(np.uint8))
    elif array.nbytes:
        array.ravel("K")[:] = np.frombuffer(content, dtype)
    if not writeable:
        array.flags.writeable = False
    return array


def _view(
    owner: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, writeable: bool
) -> Array:
    memory = owner.ravel("K") if isinstance(owner, np.ndarray) else owner
    view: Array = np.ndarray(shape, dtype, memory, offset, strides)
    if not writeable:
        view.flags.writeable = False
    return view


REBUILDERS = (_array, _view)
