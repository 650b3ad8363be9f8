"""The table of states. Each is stored once, and deleted when its last key goes."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import xxhash

from gymwire._archive import contents, dictionaries
from gymwire._archive.blocks import contracted, expanded, key_id_of
from gymwire._archive.database import Database
from gymwire._archive.layout import Dictionary, Entry, Source, State
from gymwire._archive.transaction import Transaction
from gymwire._snapshot import Snapshot, from_blocks, method_name
from gymwire.v1.snapshots_pb2 import Block
from gymwire.wire.digests import digests_of
from gymwire.wire.snapshots import needed_names
from gymwire.wire.tensors import decompress


class _Compressed(NamedTuple):
    facts: bytes
    dictionary: Dictionary | None
    frame: bytes
    content_names: list[bytes]


class NewStates:
    """States on their way into an archive. `add` does the slow work, and only `store` needs the write lock."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._choosers: dict[bytes, dictionaries.Chooser] = {}
        self._contents = contents.NewContents(database)
        self._by_name: dict[bytes, _Compressed] = {}

    def add(self, blocks: Sequence[Block], available: Mapping[bytes, bytes]) -> list[bytes]:
        """Compresses blocks of one slot each, given the contents of their files. Gives their names."""
        self._contents.add(needed_names(blocks), available)
        names, chosen = [], set(self._by_name)
        groups: defaultdict[Dictionary | None, list[tuple[bytes, bytes, Block, bytes]]] = defaultdict(list)
        for block in blocks:
            facts = _facts_of(block)
            # Equal states that are signed with different keys cannot stand in for each other.
            name = xxhash.xxh3_128_digest(digests_of(block) + block.key + facts)
            names.append(name)
            if name not in chosen:
                chosen.add(name)
                if facts not in self._choosers:
                    self._choosers[facts] = dictionaries.Chooser(self._database, facts)
                plain = expanded(block)
                groups[self._choosers[facts].choose(plain)].append((name, facts, block, plain))
        for dictionary, group in groups.items():
            compressor = dictionaries.compressor_for(dictionary)
            for name, facts, block, plain in group:
                frame = compressor.compress(plain)
                self._by_name[name] = _Compressed(facts, dictionary, frame, needed_names([block]))
        return names

    def store(self, transaction: Transaction, name: bytes) -> int:
        """Gives the id of a state that was added. It is written unless the archive has it."""
        if stored := transaction.find(State, "name", name):
            return stored.id
        new = self._by_name[name]
        source = transaction.find(Source, "facts", new.facts)
        if source is None:
            source = transaction.insert(Source(transaction.new_id(), new.facts))
        dictionary_id = 0
        if new.dictionary is not None:
            dictionary_id = dictionaries.store(transaction, new.dictionary, source.id)
        self._contents.store(transaction, new.content_names)
        state = State(
            id=transaction.new_id(),
            name=name,
            source=source.id,
            dictionary=dictionary_id,
            has_contents=int(bool(new.content_names)),
            frame=new.frame,
        )
        return transaction.insert(state).id


def _facts_of(block: Block) -> bytes:
    facts = {
        "environment": block.origin.spec.id,
        "method": method_name(block.origin.method),
        "key_id": key_id_of(block),
        "versions": dict(block.origin.versions),
    }
    return json.dumps(facts, sort_keys=True).encode()


class StoredStates:
    """States on their way out. They are read in a transaction, and expanded after it, which is the slow part."""

    def __init__(self, transaction: Transaction, ids: Iterable[int]) -> None:
        self._ids = list(ids)
        self._groups: defaultdict[int, list[State]] = defaultdict(list)
        for state_id in dict.fromkeys(self._ids):
            state = transaction.need(State, "id", state_id)
            self._groups[state.dictionary].append(state)
        self._dictionaries = {own: transaction.need(Dictionary, "id", own) for own in self._groups if own}
        # Only a state itself says which contents it needs, so those with folders are expanded at once.
        self._blocks = self._expand(has_contents=True)
        self._content_frames = contents.read_frames(transaction, needed_names(self._blocks.values()))

    def snapshot(self) -> Snapshot:
        blocks = self._blocks | self._expand(has_contents=False)
        files = {name: decompress(frame) for name, frame in self._content_frames.items()}
        return from_blocks([blocks[state_id] for state_id in self._ids], files)

    def _expand(self, has_contents: bool) -> dict[int, Block]:
        blocks: dict[int, Block] = {}
        for dictionary_id, group in self._groups.items():
            if wanted := [state for state in group if state.has_contents == has_contents]:
                decompressor = dictionaries.decompressor_for(self._dictionaries.get(dictionary_id))
                blocks |= {state.id: contracted(decompressor.decompress(state.frame)) for state in wanted}
        return blocks


def release(transaction: Transaction, state_id: int) -> None:
    """Deletes the state if no key has it any more, and with it whatever only it needed."""
    if transaction.has(Entry, "state", state_id):
        return
    state = transaction.need(State, "id", state_id)
    if state.has_contents:
        dictionary = transaction.need(Dictionary, "id", state.dictionary) if state.dictionary else None
        block = Block.FromString(dictionaries.decompressor_for(dictionary).decompress(state.frame))
        contents.release(transaction, needed_names([block]))
    transaction.delete(State, "id", state_id)
    if not transaction.has(State, "dictionary", state.dictionary):
        transaction.delete(Dictionary, "id", state.dictionary)
    if not transaction.has(State, "source", state.source):
        transaction.delete(Source, "id", state.source)
