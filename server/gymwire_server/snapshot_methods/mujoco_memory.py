"""Reads and writes the memory of an `MjModel` and an `MjData`.

MuJoCo's own pickling writes the whole model with each `MjData`. For a robot with meshes that is tens
of megabytes, and the time of hundreds of steps. Before `mj_copyData` came to the bindings, there was
also no way to restore one in place.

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


class DataImage(NamedTuple):
    numbers: bytes
    buffer: bytes
    arena: bytes
    offsets: Array
    """For each pointer: its distance from the start of the arena, or _NULL if it points elsewhere."""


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
def layout() -> Layout | None:
    """The layout in this version of MuJoCo, or None if a sample does not come back whole with it."""
    try:
        declared = importlib.import_module("mujoco.introspect.structs").STRUCTS["mjData"].fields
        names = [field.name for field in declared]
        model = mujoco.MjModel.from_xml_string(_SAMPLE)
        source, target = mujoco.MjData(model), mujoco.MjData(model)
        found = Layout(
            model_numbers=_buffer_pointer(model, model.body_pos),
            data_numbers=_buffer_pointer(source, source.xpos),
            data_pointers=len(names) - names.index("arena") - 1,
        )
        mujoco.mj_step(model, source, 3)
        if address_of(source.contact.dist) != _arena_address(source, found):
            return None
    except (ImportError, AttributeError, KeyError, ValueError):
        return None
    write_data(target, read_data(source, found), found)
    return found if target.__getstate__() == source.__getstate__() else None


def model_numbers(model: Any, known: Layout) -> Array:
    """A view of the model's sizes and options."""
    return _memory(model._address, known.model_numbers)


def model_buffer(model: Any, known: Layout) -> Array:
    """A view of all of the model's arrays."""
    return _memory(_word(model._address + known.model_numbers), model.nbuffer)


def _data_buffer(data: Any, known: Layout) -> Array:
    return _memory(_word(data._address + known.data_numbers), data.nbuffer)


def _arena_address(data: Any, known: Layout) -> int:
    return _word(data._address + known.data_numbers + _WORD)


def _pointers(data: Any, known: Layout) -> Array:
    start = data._address + known.data_numbers + 2 * _WORD
    return _memory(start, known.data_pointers * _WORD).view(np.int64)


def _arena_offsets(data: Any, known: Layout) -> Array:
    offsets = _pointers(data, known) - _arena_address(data, known)
    return np.where((offsets >= 0) & (offsets < data.narena), offsets, _NULL)


def read_data(data: Any, known: Layout) -> DataImage:
    return DataImage(
        numbers=ctypes.string_at(data._address, known.data_numbers),
        buffer=_data_buffer(data, known).tobytes(),
        arena=ctypes.string_at(_arena_address(data, known), data.parena),
        offsets=_arena_offsets(data, known),
    )


def fits(data: Any, image: DataImage, known: Layout) -> bool:
    sizes = (len(image.numbers), len(image.buffer), len(image.offsets))
    return (
        sizes == (known.data_numbers, data.nbuffer, known.data_pointers) and len(image.arena) <= data.narena
    )


def write_data(data: Any, image: DataImage, known: Layout) -> None:
    """`image` must fit."""
    arena, pointers = _arena_address(data, known), _pointers(data, known)
    pointers[_arena_offsets(data, known) != _NULL] = 0
    in_arena = image.offsets != _NULL
    pointers[in_arena] = image.offsets[in_arena] + arena
    ctypes.memmove(data._address, image.numbers, len(image.numbers))
    ctypes.memmove(arena, image.arena, len(image.arena))
    _data_buffer(data, known)[:] = np.frombuffer(image.buffer, np.uint8)
