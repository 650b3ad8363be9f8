"""A snapshot as the server holds it: encoded blocks, with their large byte strings set aside.

Protobuf copies whatever passes through it several times. So within the server a large field holds only a
random stand-in, and its bytes, the *payload*, travel beside the message. Files hold no stand-ins.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from gymwire.errors import SnapshotError
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.v1 import values_pb2
from gymwire.wire.contents import NAME_BYTES, Content, content_of_data, split_names, trusted_content
from gymwire.wire.fields import field_header, read_fields
from gymwire.wire.snapshots import content_pieces

Payloads = dict[bytes, bytes]
"""By their stand-ins. While a worker writes or reads blocks, also the contents of their files, by name."""
MIN_PAYLOAD_BYTES = 16 << 10
_MARK, _RANDOM_BYTES = b"\xf7gymwire", 16
_STAND_IN = re.compile(re.escape(_MARK) + b".{%d}" % _RANDOM_BYTES, re.DOTALL)
_MAX_DEPTH = 100
# The memory that a `Content` takes beside its data.
_CONTENT_BYTES = 300
# The fields that lead to payloads, and at their ends those whose readers in `worker/` look for stand-ins.
_PATHS = {
    descriptor.fields_by_name[name]
    for descriptor, names in [
        (pb.Block.DESCRIPTOR, ["state"]),
        (pb.SlotState.DESCRIPTOR, ["data", "opaque", "fallback"]),
        (pb.Opaque.DESCRIPTOR, ["zstd"]),
        (values_pb2.Value.DESCRIPTOR, ["tensor", "bytes_value", "dict", "list", "tuple"]),
        (values_pb2.Dict.DESCRIPTOR, ["entries"]),
        (values_pb2.Dict.Entry.DESCRIPTOR, ["value"]),
        (values_pb2.Values.DESCRIPTOR, ["items"]),
        (values_pb2.Tensor.DESCRIPTOR, ["data"]),
    ]
    for name in names
}


class EncodedBlock(NamedTuple):
    message: bytes
    """A `Block`."""
    slots: int
    payloads: Payloads
    contents: tuple[Content, ...] = ()
    """Those that the block names. Other blocks may share them, so `size` leaves them out."""
    digest: bytes = b""
    """That of the message, if a worker of this server has written it."""
    key: bytes = b""
    """Likewise. A client could put any key in a file, so that of an upload is not taken."""

    @property
    def size(self) -> int:
        return len(self.message) + sum(map(len, self.payloads.values()))


Blocks = Sequence[EncodedBlock]


def size_of(blocks: Blocks) -> int:
    return sum(block.size for block in blocks)


def contents_of(blocks: Blocks) -> dict[bytes, Content]:
    """Those that the blocks need, by name."""
    # A selection may repeat one block thousands of times.
    distinct = {id(block.contents): block.contents for block in blocks if block.contents}
    return {content.name: content for contents in distinct.values() for content in contents}


def size_of_contents(contents: Iterable[Content]) -> int:
    return sum(len(content.data) + _CONTENT_BYTES for content in contents)


def set_aside(content: bytes, payloads: Payloads | None) -> bytes:
    """What to write in a field: the content itself if it is small, and else a stand-in for it."""
    if payloads is None or len(content) < MIN_PAYLOAD_BYTES:
        return content
    stand_in = _MARK + os.urandom(_RANDOM_BYTES)
    payloads[stand_in] = content
    return stand_in


def content_of(written: bytes, payloads: Payloads) -> bytes:
    """The reverse of `set_aside`."""
    if written.startswith(_MARK):
        return payloads.get(written, written)
    return written


def encode_blocks(messages: Iterable[pb.Block], payloads: Payloads) -> list[EncodedBlock]:
    blocks = []
    for message in messages:
        encoded = message.SerializeToString()
        found = _STAND_IN.findall(encoded) if payloads else []
        own = {stand_in: payloads[stand_in] for stand_in in found if stand_in in payloads}
        contents: tuple[Content, ...] = ()
        if message.content_names:
            contents = tuple(
                trusted_content(name, payloads[name]) for name in split_names(message.content_names)
            )
        blocks.append(EncodedBlock(encoded, message.count, own, contents, message.digest, message.key))
    return blocks


class Draft:
    """A snapshot that a worker is writing."""

    def __init__(self) -> None:
        self._messages: list[pb.Block] = []
        self.payloads: Payloads = {}

    def add_block(self, **fields: Any) -> pb.Block:
        self._messages.append(pb.Block(**fields))
        return self._messages[-1]

    def encode(self) -> list[EncodedBlock]:
        return encode_blocks(self._messages, self.payloads)


def decode_blocks(blocks: Blocks) -> tuple[list[pb.Block], Payloads]:
    """A block that is there several times is decoded once, and so is opened only once for a run of slots."""
    decoded = {message: pb.Block.FromString(message) for message in {block.message for block in blocks}}
    return [decoded[block.message] for block in blocks], payloads_of(blocks)


def payloads_of(blocks: Blocks) -> Payloads:
    payloads = {name: content.data for name, content in contents_of(blocks).items()}
    for block in blocks:
        payloads |= block.payloads
    return payloads


def snapshot_pieces(blocks: Blocks, with_contents: bool = True) -> list[bytes]:
    """The pieces of an encoded `Snapshot`, with the payloads in their places."""
    pieces = []
    for block in blocks:
        own = _with_payloads(block.message, block.payloads) if block.payloads else [block.message]
        pieces.append(field_header(pb.Snapshot.BLOCKS_FIELD_NUMBER, sum(map(len, own))))
        pieces += own
    if with_contents:
        pieces += content_pieces((name, content.data) for name, content in contents_of(blocks).items())
    return pieces


def _with_payloads(content: bytes, payloads: Payloads) -> list[bytes]:
    """Puts payloads into the content of a field, which is a stand-in or a message that has some."""
    if content in payloads:
        return [payloads[content]]
    positions = [match.start() for match in _STAND_IN.finditer(content) if match[0] in payloads]
    positions.reverse()
    pieces, done = [], 0
    for field in read_fields(memoryview(content)):
        if not positions:
            break
        if positions[-1] >= field.end:
            continue
        assert field.content is not None
        inner = _with_payloads(bytes(field.content), payloads)
        pieces += [content[done : field.start], field_header(field.number, sum(map(len, inner))), *inner]
        done = field.end
        while positions and positions[-1] < done:
            positions.pop()
    return [*pieces, content[done:]]


def read_blocks(snapshot: memoryview) -> Iterator[tuple[pb.Block, EncodedBlock]]:
    """Splits an encoded `Snapshot`, which may be hostile.

    Raises `DecodeError` if it is malformed, and `SnapshotError` if it lacks the contents that it names.
    """
    brought: dict[bytes, Content] | None = None
    for field in read_fields(snapshot):
        if field.number == pb.Snapshot.CONTENTS_FIELD_NUMBER and field.content is not None:
            continue
        if field.number != pb.Snapshot.BLOCKS_FIELD_NUMBER or field.content is None:
            raise DecodeError("it holds something other than blocks")
        splitter = _Splitter(len(field.content))
        encoded = splitter.without_payloads(field.content, pb.Block.DESCRIPTOR)
        message = pb.Block.FromString(encoded)
        contents: tuple[Content, ...] = ()
        if message.content_names:
            if brought is None:
                brought = _read_contents(snapshot)
            contents = _named_contents(message, brought)
        yield message, EncodedBlock(encoded, message.count, splitter.payloads, contents)


def _read_contents(snapshot: memoryview) -> dict[bytes, Content]:
    contents = {}
    for field in read_fields(snapshot):
        if field.number == pb.Snapshot.CONTENTS_FIELD_NUMBER and field.content is not None:
            message = pb.Content.FromString(bytes(field.content))
            content = content_of_data(message.data)
            if content.name != message.name:
                raise SnapshotError("the snapshot is altered: the contents of a file do not match their hash")
            contents[content.name] = content
    return contents


def _named_contents(block: pb.Block, brought: dict[bytes, Content]) -> tuple[Content, ...]:
    """A name counts only if the same file brought its content. Any other might be another tenant's."""
    if len(block.content_names) <= NAME_BYTES * len(brought):
        with suppress(KeyError):
            return tuple(brought[name] for name in split_names(block.content_names))
    raise SnapshotError("the snapshot is altered: it lacks the contents of some of its files")


class _Splitter:
    """Sets the payloads of one block aside."""

    def __init__(self, size: int) -> None:
        self.payloads: Payloads = {}
        # Reading fields here is slow. Where they are many and small, the rest is left to protobuf.
        self._fields_left = 100 + size // 1024

    def without_payloads(self, message: memoryview, descriptor: Any, depth: int = 0) -> bytes:
        if len(message) < MIN_PAYLOAD_BYTES or depth > _MAX_DEPTH:
            return bytes(message)
        pieces: list[bytes | memoryview] = []
        done = 0
        for field in read_fields(message):
            self._fields_left -= 1
            if self._fields_left < 0:
                break
            known = descriptor.fields_by_number.get(field.number)
            if field.content is None or known not in _PATHS:
                continue
            if known.message_type is None:
                inner = set_aside(bytes(field.content), self.payloads)
            else:
                inner = self.without_payloads(field.content, known.message_type, depth + 1)
            pieces += [message[done : field.start], field_header(field.number, len(inner)), inner]
            done = field.end
        return b"".join([*pieces, message[done:]])
