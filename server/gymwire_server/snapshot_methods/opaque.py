"""The opaque part of a state. A large one exists only in compressed form, and is streamed in and out."""

import io
import struct
from dataclasses import dataclass
from typing import IO, Any

import zstandard

from gymwire.wire.tensors import compress, decompress

_MAX_PLAIN_BYTES = 8 << 20
_SLICE_BYTES = 1 << 20
# A zstd frame starts with its magic number, flags, window size and content size (RFC 8878, 3.1.1.1).
_FRAME_HEADER = struct.Struct("<4sBBQ")
_CONTENT_SIZE_BYTES, _HAS_CONTENT_SIZE = 8, 0b1100_0000


@dataclass(frozen=True)
class Compressed:
    frame: bytes

    def __len__(self) -> int:
        """The size before compression."""
        return zstandard.frame_content_size(self.frame)


Opaque = bytes | Compressed


def to_frame(opaque: Opaque) -> bytes:
    return opaque.frame if isinstance(opaque, Compressed) else compress(opaque)


def from_frame(frame: bytes) -> Opaque:
    """The frame must be trusted."""
    return Compressed(frame) if zstandard.frame_content_size(frame) > _MAX_PLAIN_BYTES else decompress(frame)


def open_opaque(opaque: Opaque) -> IO[bytes]:
    if not isinstance(opaque, Compressed):
        return io.BytesIO(opaque)
    reader: Any = zstandard.ZstdDecompressor().stream_reader(opaque.frame)
    return io.BufferedReader(reader)


class OpaqueWriter:
    """A file to pickle into, which starts to compress once it has been given much."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._size = 0
        self._compressor: Any = None

    def write(self, data: Any, /) -> None:
        view = memoryview(data)
        self._size += view.nbytes
        if self._size <= _MAX_PLAIN_BYTES:
            self._file.write(view)
            return
        if self._compressor is None:
            self._compressor = zstandard.ZstdCompressor(level=1).compressobj()
            so_far, self._file = self._file.getvalue(), io.BytesIO()
            self._file.write(bytes(_CONTENT_SIZE_BYTES))
            self._file.write(self._compressor.compress(so_far))
        for start in range(0, len(view), _SLICE_BYTES):
            self._file.write(self._compressor.compress(view[start : start + _SLICE_BYTES]))

    def finish(self) -> Opaque:
        # The pickler that has this writer may be in a cycle, and outlive its use.
        file, self._file = self._file, io.BytesIO()
        if self._compressor is None:
            return file.getvalue()
        file.write(self._compressor.flush())
        # Readers need the content size, which a stream cannot know in advance. Room was left for it.
        file.seek(_CONTENT_SIZE_BYTES)
        magic, (flags, window) = file.read(4), file.read(2)
        file.seek(0)
        file.write(_FRAME_HEADER.pack(magic, flags | _HAS_CONTENT_SIZE, window, self._size))
        return Compressed(file.getvalue())
