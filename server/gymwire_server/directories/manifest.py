"""The list of what a slot's folders hold. It is checked when it is read, however well it is signed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from google.protobuf.message import DecodeError

from gymwire.v1.snapshots_pb2 import FolderEntry, Manifest, SavedFolder
from gymwire.wire.contents import Content, split_names
from gymwire_server.snapshot_methods.base import StateError

FOLDER, FILE, FIFO = FolderEntry.KIND_FOLDER, FolderEntry.KIND_FILE, FolderEntry.KIND_FIFO
SYMLINK, HARD_LINK = FolderEntry.KIND_SYMLINK, FolderEntry.KIND_HARD_LINK
# A walk holds a descriptor and a few stack frames for each level.
MAX_DEPTH = 128
_MAX_NAME_BYTES = 255
_MAX_TARGET_BYTES = 4095


class Entry(NamedTuple):
    """A `FolderEntry`, with its contents at hand."""

    path: bytes
    kind: FolderEntry.Kind
    mode: int = 0
    mtime_ns: int = 0
    contents: tuple[Content, ...] = ()
    target: bytes = b""
    target_folder: int | None = None

    @property
    def size(self) -> int:
        return sum(len(content.data) for content in self.contents)


class Listing(NamedTuple):
    """A `SavedFolder`. The folder itself is the first entry, and one that does not exist has none."""

    attribute: str
    held_as: SavedFolder.HeldAs
    entries: Sequence[Entry]


class Allowance:
    """Counts what the folders of one slot hold, and raises StateError once that passes a limit."""

    def __init__(self, max_bytes: int, max_files: int) -> None:
        self._max_bytes, self._max_files = max_bytes, max_files
        self._bytes = self._files = 0

    def add_file(self) -> None:
        self._files += 1
        if self._files > self._max_files:
            raise StateError(
                f"its folders hold more files than the server's max_directory_files ({self._max_files})"
            )

    def add_bytes(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self._max_bytes:
            raise StateError(
                f"its folders hold more bytes than the server's max_directory_bytes ({self._max_bytes})"
            )


def shown(path: bytes) -> str:
    """A path for a message, whatever bytes it has."""
    return repr(path.decode(errors="backslashreplace")[:300])


def encode_manifest(listings: Sequence[Listing]) -> bytes:
    manifest = Manifest()
    for listing in listings:
        add = manifest.folders.add(attribute=listing.attribute, held_as=listing.held_as).entries.add
        for path, kind, mode, mtime_ns, contents, target, target_folder in listing.entries:
            if kind == FILE:
                names = b"".join([content.name for content in contents])
                add(path=path, kind=kind, mode=mode, mtime_ns=mtime_ns, content_names=names)
            else:
                add(
                    path=path,
                    kind=kind,
                    mode=mode,
                    mtime_ns=mtime_ns,
                    target=target,
                    target_folder=target_folder,
                )
    return manifest.SerializeToString()


def decode_manifest(encoded: bytes, find: Callable[[bytes], Content], allowance: Allowance) -> list[Listing]:
    """Raises StateError unless writing the result stays within the folders, and within the allowance."""
    try:
        folders = Manifest.FromString(encoded).folders
    except DecodeError:
        raise StateError("its list of files is malformed") from None
    listings = []
    for folder in folders:
        if folder.held_as not in SavedFolder.HeldAs.values():
            raise StateError("its list of files is malformed")
        earlier: dict[bytes, Entry] = {}
        for message in folder.entries:
            if earlier:
                allowance.add_file()
            entry = Entry(
                path=message.path,
                kind=message.kind,
                mode=message.mode,
                mtime_ns=message.mtime_ns,
                contents=tuple(map(find, split_names(message.content_names))),
                target=message.target,
                target_folder=message.target_folder if message.HasField("target_folder") else None,
            )
            if fault := _fault_in_place(entry, earlier) or _fault_in_kind(entry, earlier, folders):
                raise StateError(f"its list of files is malformed: {shown(entry.path)} {fault}")
            allowance.add_bytes(entry.size)
            earlier[entry.path] = entry
        listings.append(Listing(folder.attribute, folder.held_as, list(earlier.values())))
    return listings


def _fault_in_place(entry: Entry, earlier: dict[bytes, Entry]) -> str:
    if not earlier:
        return "" if entry.kind == FOLDER and not entry.path else "comes before the folder itself"
    if entry.path in earlier:
        return "is listed twice"
    parent, _, name = entry.path.rpartition(b"/")
    if entry.path.startswith(b"/") or name in (b"", b".", b"..") or b"\0" in name:
        return "is no path inside the folder"
    if parent not in earlier or earlier[parent].kind != FOLDER:
        return "is not in a listed folder"
    if len(name) > _MAX_NAME_BYTES or entry.path.count(b"/") >= MAX_DEPTH:
        return "is too long"
    return ""


def _fault_in_kind(entry: Entry, earlier: dict[bytes, Entry], folders: Sequence[SavedFolder]) -> str:
    if entry.kind not in (FOLDER, FILE, FIFO, SYMLINK, HARD_LINK) or entry.mode > 0o7777:
        return "has an unknown kind or mode"
    if entry.kind == HARD_LINK and (entry.target not in earlier or earlier[entry.target].kind != FILE):
        return "is a hard link to no listed file"
    if entry.kind != SYMLINK:
        return ""
    if entry.target_folder is None:
        has_target = bool(entry.target)
    else:
        has_target = entry.target_folder < len(folders) and names_a_folder(
            folders[entry.target_folder].held_as
        )
    if not has_target or b"\0" in entry.target or len(entry.target) > _MAX_TARGET_BYTES:
        return "is a link with an impossible target"
    return ""


def names_a_folder(held_as: SavedFolder.HeldAs) -> bool:
    return held_as not in (SavedFolder.HELD_AS_UNSPECIFIED, SavedFolder.HELD_AS_NONE)
