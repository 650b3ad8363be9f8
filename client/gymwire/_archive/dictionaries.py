"""Compresses each block against the stored block that is most like it, as a raw zstd dictionary.

That needs no training, so it works from the second state on. As a search moves on to states that no
dictionary resembles, some of those become dictionaries themselves.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import xxhash
import zstandard

from gymwire._archive.database import Database
from gymwire._archive.layout import Dictionary, Source
from gymwire._archive.sketches import SKETCH_BYTES, SKETCH_DTYPE, SKETCH_LENGTH, most_alike, sketch_of
from gymwire._archive.transaction import Transaction
from gymwire.wire.tensors import compress, decompress

_MAX_BLOCK_BYTES = 16 << 20
_LEVEL = 3
# How many of a source's newest dictionaries are considered. This keeps the cost of a write constant.
_CANDIDATES = 256
_ALIKE_ENOUGH = 0.85
# Of the blocks that are like no dictionary, one in this many becomes one. Were it all of them, states that
# each have a random part of their own would never share the rest.
_PROMOTED_ONE_IN = 16


class Chooser:
    """Picks dictionaries for new blocks of one source. It needs no write lock, and writes nothing."""

    def __init__(self, database: Database, facts: bytes) -> None:
        self._database = database
        with database.reading() as transaction:
            source = transaction.find(Source, "facts", facts)
            statement = "SELECT id, sketch FROM dictionaries WHERE source = ? ORDER BY id DESC LIMIT ?"
            rows = transaction.run(statement, source.id, _CANDIDATES) if source else []
        if not all(isinstance(sketch, bytes) and len(sketch) == SKETCH_BYTES for _, sketch in rows):
            raise transaction.damaged("one of its dictionaries has no sketch")
        self._candidates: list[int | Dictionary] = [row_id for row_id, _ in rows]
        joined = b"".join(sketch for _, sketch in rows)
        self._sketches = np.frombuffer(joined, SKETCH_DTYPE).reshape(-1, SKETCH_LENGTH)

    def choose(self, block: bytes) -> Dictionary | None:
        """Gives a stored dictionary, a new one with the id 0, or None for a block that is too large."""
        if len(block) > _MAX_BLOCK_BYTES:
            return None
        sketch = sketch_of(block)
        if self._candidates:
            best, share = most_alike(sketch, self._sketches)
            is_promoted = share < _ALIKE_ENOUGH and xxhash.xxh3_64_intdigest(block) % _PROMOTED_ONE_IN == 0
            if not is_promoted and (dictionary := self._load(best)):
                return dictionary
        name = xxhash.xxh3_128_digest(block)
        dictionary = Dictionary(id=0, name=name, source=0, sketch=sketch.tobytes(), frame=compress(block))
        self._candidates = [dictionary, *self._candidates[: _CANDIDATES - 1]]
        self._sketches = np.vstack([sketch, self._sketches[: _CANDIDATES - 1]])
        return dictionary

    def _load(self, position: int) -> Dictionary | None:
        """Gives None if another writer has deleted it meanwhile."""
        candidate = self._candidates[position]
        if isinstance(candidate, Dictionary):
            return candidate
        with self._database.reading() as transaction:
            dictionary = transaction.find(Dictionary, "id", candidate)
        if dictionary is not None:
            self._candidates[position] = dictionary
        return dictionary


def compressor_for(dictionary: Dictionary | None) -> zstandard.ZstdCompressor:
    """It is costly to make, so use it for all the blocks that have this dictionary."""
    if dictionary is None:
        return zstandard.ZstdCompressor(level=1)
    content = _content(dictionary)
    bits = len(content).bit_length()
    # The level's own window and table are too small to find matches in a dictionary of megabytes.
    sizes: dict[str, Any] = {"window_log": bits + 2, "hash_log": bits - 2} if bits > 19 else {}
    parameters = zstandard.ZstdCompressionParameters.from_level(
        _LEVEL, source_size=len(content), dict_size=len(content), **sizes
    )
    content.precompute_compress(compression_params=parameters)
    return zstandard.ZstdCompressor(dict_data=content, compression_params=parameters)


def decompressor_for(dictionary: Dictionary | None) -> zstandard.ZstdDecompressor:
    return zstandard.ZstdDecompressor(dict_data=None if dictionary is None else _content(dictionary))


def _content(dictionary: Dictionary) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(decompress(dictionary.frame), zstandard.DICT_TYPE_RAWCONTENT)


def store(transaction: Transaction, dictionary: Dictionary, source: int) -> int:
    """Gives the dictionary's id. It is written if it is new, or has been deleted since it was chosen."""
    stored = transaction.find(Dictionary, "name", dictionary.name)
    if stored is None:
        stored = transaction.insert(dictionary._replace(id=transaction.new_id(), source=source))
    return stored.id
