"""Reads and writes the memory of an `MjModel` and an `MjData`.

MuJoCo's own pickling writes the whole model with each `MjData`. For a robot with meshes that is tens
of megabytes, and the time of hundreds of steps. Versions of the bindings without `mj_copyData` also
cannot restore one in place.

Both are C structs of one shape: plain numbers, a pointer to one buffer that holds all arrays, and then
only pointers. `MjData` also has an arena, where contacts and constraints are laid out anew at each step.
"""

import ctypes
import functools
import importlib
from typing import Any, NamedTuple

import numpy as np

from gymwire_server.snapshot_methods.arrays import Array, address_of

mujoco: Any = importlib.import_module("mujoco")  # Its bindings come without type information.

_WORD = 8
_NULL = -1
# A box that rests on the floor, so that the arena holds contacts.
_SAMPLE = (
    '<mujoco><worldbody><geom type="plane" size="1 1 1"/>'
    '<body pos="0 0 .09"><freejoint/><geom type="box" size=".1 .1 .1"/></body></worldbody></mujoco>'
)


class Layout(NamedTuple):
    model_numbers: int
    """The bytes of `MjModel` that come before its pointer to the buffer."""
    data_numbers: int
    data_pointers: int
    """How many pointers follow those to the buffer and the arena."""
    statistics: slice
    """Where the solver's statistics lie among the numbers. They are most of those, and nearly all zero."""


class DataImage(NamedTuple):
    numbers: bytes
    """Without the solver's statistics."""
    buffer: bytes
    arena: bytes
    offsets: Array
    """For each pointer: its distance from the start of the arena, or _NULL if it points elsewhere."""
    statistics_at: bytes
    """The positions, as int64, of the words of the statistics that are not zero."""
    statistics: bytes


def _memory(address: int, size: int) -> Array:
    return np.frombuffer(memoryview((ctypes.c_ubyte * size).from_address(address)), np.uint8)


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _buffer_pointer(struct: Any, array: Array) -> int:
    """The offset of the first word in `struct` that points to a buffer in which `array` lies."""
    offset = 0
    while not 0 <= address_of(array) - _word(struct._address + offset) < struct.nbuffer:
        offset += _WORD
    return offset


@functools.cache
def find_layout() -> Layout | None:
    """The layout in this version of MuJoCo, or None if saving and restoring a sample with it is not exact."""
    try:
        declared = importlib.import_module("mujoco.introspect.structs").STRUCTS["mjData"].fields
        names = [field.name for field in declared]
        model = mujoco.MjModel.from_xml_string(_SAMPLE)
        source, target = mujoco.MjData(model), mujoco.MjData(model)
        iterations = source.solver
        first = address_of(iterations.improvement) - source._address
        found = Layout(
            model_numbers=_buffer_pointer(model, model.body_pos),
            data_numbers=_buffer_pointer(source, source.xpos),
            data_pointers=len(names) - names.index("arena") - 1,
            statistics=slice(first, first + len(iterations) * iterations.improvement.strides[0]),
        )
        mujoco.mj_step(model, source, 3)
        if address_of(source.contact.dist) != _arena_address(source, found):
            return None
    except (ImportError, AttributeError, KeyError, ValueError):
        return None
    write_data(target, read_data(source, found), found)
    return found if target.__getstate__() == source.__getstate__() else None


def model_numbers(model: Any, layout: Layout) -> Array:
    """A view of the model's sizes and options."""
    return _memory(model._address, layout.model_numbers)


def model_buffer(model: Any, layout: Layout) -> Array:
    """A view of all of the model's arrays."""
    return _memory(_word(model._address + layout.model_numbers), model.nbuffer)


def _data_buffer(data: Any, layout: Layout) -> Array:
    return _memory(_word(data._address + layout.data_numbers), data.nbuffer)


def _data_numbers(data: Any, layout: Layout) -> tuple[Array, Array, Array]:
    """Views of the bytes before the solver's statistics, of those as words, and of the bytes after them."""
    numbers, where = _memory(data._address, layout.data_numbers), layout.statistics
    return numbers[: where.start], numbers[where].view(np.uint64), numbers[where.stop :]


def _arena_address(data: Any, layout: Layout) -> int:
    return _word(data._address + layout.data_numbers + _WORD)


def _pointers(data: Any, layout: Layout) -> Array:
    start = data._address + layout.data_numbers + 2 * _WORD
    return _memory(start, layout.data_pointers * _WORD).view(np.int64)


def _arena_offsets(data: Any, layout: Layout) -> Array:
    offsets = _pointers(data, layout) - _arena_address(data, layout)
    return np.where((offsets >= 0) & (offsets < data.narena), offsets, _NULL)


def read_data(data: Any, layout: Layout) -> DataImage:
    before, statistics, after = _data_numbers(data, layout)
    in_use = np.flatnonzero(statistics != 0)
    return DataImage(
        numbers=before.tobytes() + after.tobytes(),
        buffer=_data_buffer(data, layout).tobytes(),
        arena=ctypes.string_at(_arena_address(data, layout), data.parena),
        offsets=_arena_offsets(data, layout),
        statistics_at=in_use.tobytes(),
        statistics=statistics[in_use].tobytes(),
    )


def fits(data: Any, image: DataImage, layout: Layout) -> bool:
    statistics_bytes = layout.statistics.stop - layout.statistics.start
    sizes = (len(image.numbers) + statistics_bytes, len(image.buffer), len(image.offsets))
    return (
        sizes == (layout.data_numbers, data.nbuffer, layout.data_pointers) and len(image.arena) <= data.narena
    )


def write_data(data: Any, image: DataImage, layout: Layout) -> None:
    """Overwrite `data` with `image`. Check `fits` first: nothing here guards against a wrong size."""
    arena, pointers = _arena_address(data, layout), _pointers(data, layout)
    # Clear the pointers into the old arena, and then point those of the image into this one.
    pointers[_arena_offsets(data, layout) != _NULL] = 0
    in_arena = image.offsets != _NULL
    pointers[in_arena] = image.offsets[in_arena] + arena
    before, statistics, after = _data_numbers(data, layout)
    numbers = np.frombuffer(image.numbers, np.uint8)
    before[:], after[:] = numbers[: len(before)], numbers[len(before) :]
    statistics[:] = 0
    statistics[np.frombuffer(image.statistics_at, np.int64)] = np.frombuffer(image.statistics, np.uint64)
    ctypes.memmove(arena, image.arena, len(image.arena))
    _data_buffer(data, layout)[:] = np.frombuffer(image.buffer, np.uint8)
