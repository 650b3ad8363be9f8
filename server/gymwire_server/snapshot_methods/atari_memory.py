"""Reads and writes, in the emulator's memory, the state that ALE's own saved state leaves out.

`cloneState` omits the sticky action and paddle strength, the screen and RAM that observations are
read from, both frame buffers, the video chip's sprite masks and half-drawn frame, some games' score
keeping and the low bits of one cartridge's clock. ALE has no call that sets them, and playing a few
frames after a restore does not always bring them back.

The offsets below hold for the releases in `KNOWN_RELEASES` on 64-bit Linux. `layout_obstacle` checks
them against a live emulator before anything is touched; elsewhere Atari is replayed instead.
"""

import ctypes
import os
import struct
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import ale_py
import xxhash

KNOWN_RELEASES = ("0.12.1",)

# ALEInterface, counted from the start of its Python object.
_OSYSTEM, _GAME, _STELLA = 24, 40, 48
# OSystem, Console and System.
_CONSOLE, _VIDEO_SOURCE, _CARTRIDGE = 40, 40, 32
# TIA, the video chip. The console points at its second base class.
_VIDEO_SOURCE_IN_TIA = 16
_SYSTEM = 8
_CURRENT_FRAME, _PREVIOUS_FRAME, _CURSOR = 56, 64, 72
_COLOURS, _COLOUR_REFERENCES = 156, 688
_MASKS = 760
_TIA_PLAIN_RANGES = ((48, 56), (80, 688), (720, 760), (808, 843))
_FRAME_BYTES = 160 * 300
_MASK_POINTERS = struct.Struct("6Q")
# StellaEnvironment.
_SCREEN_SHAPE, _SCREEN, _RAM = 524424, 524432, 524456
_FRAME_SKIP, _PLAYER_B_ACTION = 524624, 524668
_STELLA_PLAIN_RANGES = ((_RAM, _RAM + 128), (524608, 524640), (524648, 524680))
_PLAYER_B_NOOP = 18
# The one game whose score keeper holds pointers; ALE saves the rest of it in full.
_GAME_WITH_POINTERS = b"RiverRaid"
_DPC_CLOCK = 20848
# The bytes of the first blocks that no game ever writes: padding, which holds whatever the allocator left there.
_PADDING = (
    (2, 3),
    (74, 75, 604, 605, 606, 607),
    (3,),
    (6, 7, 13, 14, 15, 23),
    (),
    (1, 2, 3, 9, 10, 11, 28, 29, 30, 31),
    (5, 6, 7),
)
_CURRENT_FRAME_BLOCK, _PREVIOUS_FRAME_BLOCK, _SCREEN_BLOCK, _SCORE_KEEPER_BLOCK = range(7, 11)
# The games whose score keepers hold more than ALE saves of them.
_PARTLY_SAVED = (
    *(b"Atlantis2", b"ChopperCommand", b"DemonAttack", b"Hangman"),
    *(b"MiniatureGolf", b"VideoCheckers", b"VideoCube"),
)

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


class UnsavedState(NamedTuple):
    """What `cloneState` omits. Snapshots hold it as a plain tuple."""

    blocks: list[bytes]
    """A frame buffer lacks its last lines if they are blank, and the screen is empty if it shows the current one."""
    cursor: int
    """The position in the frame that is being drawn."""
    masks: list[int]
    """Pointers into the library's static tables, relative to another address in the library."""


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _class_name(address: int) -> bytes:
    """The mangled name of a C++ object's class, by way of its virtual table."""
    return ctypes.string_at(_word(_word(_word(address) - 8) + 8))


class Emulator:
    """The C++ objects behind an `ALEInterface`. Loading a ROM replaces them, so don't keep one."""

    def __init__(self, ale: Any) -> None:
        console = _word(_word(id(ale) + _OSYSTEM) + _CONSOLE)
        self._tia = tia = _word(console + _VIDEO_SOURCE) - _VIDEO_SOURCE_IN_TIA
        stella = _word(id(ale) + _STELLA)
        screen = _word(stella + _SCREEN)
        self._blocks = [
            *((tia + start, end - start) for start, end in _TIA_PLAIN_RANGES),
            *((stella + start, end - start) for start, end in _STELLA_PLAIN_RANGES),
            (_word(tia + _CURRENT_FRAME), _FRAME_BYTES),
            (_word(tia + _PREVIOUS_FRAME), _FRAME_BYTES),
            (screen, _word(stella + _SCREEN + 8) - screen),
        ]
        game = _word(id(ale) + _GAME)
        if _GAME_WITH_POINTERS not in _class_name(game):
            self._blocks.append((game + 8, _allocated_size(game) - 8))
        cartridge = _word(_word(tia + _SYSTEM) + _CARTRIDGE)
        if b"CartridgeDPC" in _class_name(cartridge):
            self._blocks.append((cartridge + _DPC_CLOCK, 8))

    def read(self) -> UnsavedState:
        tia = self._tia
        masks = _MASK_POINTERS.unpack(ctypes.string_at(tia + _MASKS, _MASK_POINTERS.size))
        blocks = [ctypes.string_at(address, size) for address, size in self._blocks]
        shown = len(blocks[_SCREEN_BLOCK])
        if blocks[_CURRENT_FRAME_BLOCK].startswith(blocks[_SCREEN_BLOCK]):
            blocks[_SCREEN_BLOCK] = b""
        for index in (_CURRENT_FRAME_BLOCK, _PREVIOUS_FRAME_BLOCK):
            if blocks[index].endswith(bytes(_FRAME_BYTES - shown)):
                blocks[index] = blocks[index][:shown]
        return UnsavedState(
            blocks,
            _word(tia + _CURSOR) - _word(tia + _CURRENT_FRAME),
            [mask - _word(tia) for mask in masks],
        )

    def write(self, unsaved: UnsavedState) -> None:
        """Write what `read` gave, for the same ROM and the same build of ALE."""
        tia = self._tia
        blocks = list(unsaved.blocks)
        for index in (_CURRENT_FRAME_BLOCK, _PREVIOUS_FRAME_BLOCK):
            blocks[index] = blocks[index].ljust(_FRAME_BYTES, b"\0")
        blocks[_SCREEN_BLOCK] = blocks[_SCREEN_BLOCK] or blocks[_CURRENT_FRAME_BLOCK]
        for (address, size), block in zip(self._blocks, blocks, strict=True):
            # The allocator may have padded the two score keepers differently.
            ctypes.memmove(address, block, min(size, len(block)))
        ctypes.c_uint64.from_address(tia + _CURSOR).value = _word(tia + _CURRENT_FRAME) + unsaved.cursor
        masks = _MASK_POINTERS.pack(*(mask + _word(tia) for mask in unsaved.masks))
        ctypes.memmove(tia + _MASKS, masks, len(masks))


def without_padding(ale: Any, blocks: list[bytes]) -> list[bytes]:
    """The blocks of an `UnsavedState`, less the bytes that differ between emulators in the same state."""
    cleared = list(blocks)
    for index, offsets in enumerate(_PADDING):
        block = bytearray(blocks[index])
        for offset in offsets:
            block[offset] = 0
        cleared[index] = bytes(block)
    # Each game's score keeper is padded in its own way, so it is left out where it adds nothing.
    name = _class_name(_word(id(ale) + _GAME))
    if not any(game in name for game in (_GAME_WITH_POINTERS, *_PARTLY_SAVED)):
        cleared[_SCORE_KEEPER_BLOCK] = b""
    return cleared


def _allocated_size(address: int) -> int:
    assert _libc is not None
    return int(_libc.malloc_usable_size(ctypes.c_void_p(address)))


@cache
def build_digest() -> int:
    """Identifies the compiled library, since another build puts its tables elsewhere."""
    library = sys.modules[ale_py.ALEInterface.__module__].__file__
    return xxhash.xxh3_64_intdigest(Path(str(library)).read_bytes())


_layout_confirmed: set[type] = set()


def layout_obstacle(ale: Any) -> str | None:
    """Return why the memory of `ale` cannot be used, or None if it can."""
    if type(ale) in _layout_confirmed:
        return None
    release = ale_py.__version__
    if release not in KNOWN_RELEASES or _libc is None or struct.calcsize("P") != 8:
        return (
            "ALE's saved state is incomplete, and the rest can be read only from "
            f"ale-py {' or '.join(KNOWN_RELEASES)} on 64-bit Linux"
        )
    try:
        confirmed = type(ale) is ale_py.ALEInterface and _layout_matches(ale)
    except OSError:
        confirmed = False
    if not confirmed:
        return f"this build of ale-py {release} lays out its emulator in an unknown way"
    _layout_confirmed.add(type(ale))
    return None


def _read_safely(address: int, size: int) -> bytes:
    """Read through a pipe, so that a bad address is an error and not a crash."""
    assert _libc is not None
    reader, writer = os.pipe()
    try:
        if _libc.write(writer, ctypes.c_void_p(address), ctypes.c_size_t(size)) != size:
            raise OSError(f"Cannot read {size} bytes at {address:#x}.")
        return os.read(reader, size)
    finally:
        os.close(reader)
        os.close(writer)


def _layout_matches(ale: Any) -> bool:
    """Whether the offsets lead to the objects and values that they should, in this emulator."""

    def word(address: int) -> int:
        return int.from_bytes(_read_safely(address, 8), sys.byteorder)

    def is_a(address: int, name: bytes) -> bool:
        return name in _read_safely(word(word(word(address) - 8) + 8), 48).partition(b"\0")[0]

    osystem, game, stella = (word(id(ale) + offset) for offset in (_OSYSTEM, _GAME, _STELLA))
    console = word(osystem + _CONSOLE)
    tia = word(console + _VIDEO_SOURCE) - _VIDEO_SOURCE_IN_TIA
    height, width = ale.getScreenDims()
    library = range(word(tia) - (1 << 24), word(tia) + (1 << 24))
    return (
        (word(stella), word(stella + 8)) == (osystem, game)
        and is_a(game, b"Settings")
        and is_a(console, b"Console")
        and is_a(tia, b"TIA")
        and is_a(word(word(tia + _SYSTEM) + _CARTRIDGE), b"Cartridge")
        and 0 <= word(tia + _CURSOR) - word(tia + _CURRENT_FRAME) <= _FRAME_BYTES
        and word(tia + _COLOUR_REFERENCES) == tia + _COLOURS
        and all(
            mask in library for mask in _MASK_POINTERS.unpack(_read_safely(tia + _MASKS, _MASK_POINTERS.size))
        )
        and _read_safely(stella + _SCREEN_SHAPE, 8) == struct.pack("2i", height, width)
        and word(stella + _SCREEN + 8) - word(stella + _SCREEN) == height * width
        and _read_safely(stella + _RAM, 128) == ale.getRAM().tobytes()
        and word(stella + _FRAME_SKIP) == max(1, ale.getInt("frame_skip"))
        and _read_safely(stella + _PLAYER_B_ACTION, 4) == struct.pack("i", _PLAYER_B_NOOP)
    )
