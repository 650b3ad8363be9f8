"""Saves and restores a slot whose state includes folders: its attributes and its files together."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import zstandard

from gymwire.v1.snapshots_pb2 import PHASE_DONE, PHASE_RUNNING, Block, SavedFolder
from gymwire.wire.contents import Content, content_of_data, split_names, trusted_content
from gymwire.wire.tensors import compress, decompress
from gymwire_server.blocks import Payloads
from gymwire_server.directories.folder import Folder
from gymwire_server.directories.manifest import (
    Allowance,
    Listing,
    decode_manifest,
    encode_manifest,
    names_a_folder,
)
from gymwire_server.snapshot_methods.base import State, StateError, UncopyableError, refusing
from gymwire_server.snapshot_methods.clone import SealedCloneState
from gymwire_server.worker.slot import Slot
from gymwire_server.worker.slot_folders import SlotFolders, spellings_of
from gymwire_server.worker_settings import WorkerSettings

# The sealed bytes are this header, and then the name of the content that holds the manifest. A signature does
# not say which field it was made for. The header is no valid pickle, so no other field accepts these bytes.
SEAL_HEADER = b"gymwire folders 1\n"


def capture_attributes(slot: Slot, folders: SlotFolders) -> State:
    """Raises StateError if some attribute cannot be copied."""
    method, needs_reset = slot.knowledge.method, slot.phase not in (PHASE_RUNNING, PHASE_DONE)

    def capture() -> State:
        with refusing("claim its folders"):
            folders.track()
        with folders.rebasing(folders.folders).active():
            if needs_reset and isinstance(method, SealedCloneState):
                return method.capture(slot.env, needs_reset=True)
            return method.capture(slot.env)

    try:
        return slot.examine(capture)
    except UncopyableError as error:
        raise StateError(
            f"it {error.reason}, which cannot be copied. Close that before each step ends, name it in "
            "gymwire_shared if it holds no state, or give the class `gymwire_snapshot = True` with "
            "clone_state() and restore_state(state)"
        ) from None


def save_files(folders: SlotFolders, block: Block, payloads: Payloads) -> bytes:
    """Adds the files to `payloads`, and their names to `block`. Gives what must be sealed."""
    roots, allowance = spellings_of(folders.folders), folders.allowance()
    listings = []
    with refusing("read its folders"):
        for attribute, folder in zip(folders.attributes(), folders.folders, strict=True):
            entries = [] if folder is None else folder.scan(roots, allowance)
            listings.append(Listing(attribute.name, attribute.read()[0], entries))
    manifest = content_of_data(compress(encode_manifest(listings)))
    contents = {manifest.name: manifest.data}
    for listing in listings:
        contents |= {content.name: content.data for entry in listing.entries for content in entry.contents}
    block.content_names = b"".join(contents)
    payloads |= contents
    return SEAL_HEADER + manifest.name


def open_files(sealed: bytes, block: Block, payloads: Payloads, settings: WorkerSettings) -> list[Listing]:
    """Reads what `save_files` wrote, or raises StateError."""
    own_names = set(split_names(block.content_names))

    def find(name: bytes) -> Content:
        if name not in own_names or name not in payloads:
            raise StateError("it lacks the contents of some of its files")
        return trusted_content(name, payloads[name])

    if not sealed.startswith(SEAL_HEADER):
        raise StateError("its list of files is malformed")
    frame = find(sealed.removeprefix(SEAL_HEADER)).data
    with refusing("read its list of files"):
        if not 0 <= zstandard.frame_content_size(frame) <= settings.max_decompressed_bytes:
            raise StateError("its list of files is larger than max_decompressed_bytes")
        encoded = decompress(frame)
    return decode_manifest(
        encoded, find, Allowance(settings.max_directory_bytes, settings.max_directory_files)
    )


def stage_with_files(
    slot: Slot,
    folders: SlotFolders,
    stage_attributes: Callable[[], Callable[[], None]],
    listings: Sequence[Listing],
) -> Callable[[], None]:
    """Does all that can fail, short of the disk itself. Gives the call that restores the slot."""
    method, attributes = slot.knowledge.method, folders.attributes()
    if [listing.attribute for listing in listings] != [attribute.name for attribute in attributes]:
        raise StateError("it has other gymwire_directories than this environment")
    is_cloned = method.name == "clone_state"
    with refusing("prepare its folders"):
        slot.examine(folders.track)
        present = list(folders.folders)
        targets = [
            _target_for(listing, folder, folders) for listing, folder in zip(listings, present, strict=True)
        ]
    roots = ["" if target is None else target.path for target in targets]
    owners: list[Any] = [None] * len(targets)

    def stage() -> Callable[[], None]:
        for index, listing in enumerate(listings):
            if listing.held_as == SavedFolder.HELD_AS_TEMPORARY_DIRECTORY:
                owners[index] = folders.owner_of(targets[index])
        with folders.rebasing(targets).active():
            return stage_attributes()

    load = slot.examine(stage)

    def point_at_targets() -> None:
        for attribute, listing, root, owner in zip(attributes, listings, roots, owners, strict=True):
            # An attribute that is right already keeps its exact type and spelling.
            if attribute.read() != (listing.held_as, root or None):
                attribute.write(listing.held_as, root, owner)

    def load_attributes() -> None:
        if is_cloned:
            for old, new in zip(present, targets, strict=True):
                if old is not None and new is not None and old is not new:
                    folders.move_paths(old, new)
            point_at_targets()
            load()
        else:
            load()
            point_at_targets()

    def commit() -> None:
        if slot.knowledge.is_watched and slot.children is not None:
            # None was running when the snapshot was taken, and one that is now could go on writing.
            slot.children.end()
        for listing, target in zip(listings, targets, strict=True):
            if target is not None:
                target.write(
                    listing.entries, roots, may_have_open_files=not slot.knowledge.is_watched or is_cloned
                )
        try:
            slot.examine(load_attributes)
        finally:
            folders.replace(targets, removes=True)

    return commit


def _target_for(listing: Listing, present: Folder | None, folders: SlotFolders) -> Folder | None:
    """The folder to restore into: the instance's own if it has one, and else a new temporary one."""
    if not names_a_folder(listing.held_as):
        return None
    if present is not None and not os.path.lexists(present.real_path):
        os.makedirs(present.real_path, exist_ok=True)
        folders.claim(present)
    target = present if present is not None and present.exists else Folder.make_temporary()
    target.check_room(listing.entries)
    return target
