"""Minari's `DataCollector`.

It keeps finished episodes in a temporary folder of its own instance. A fork would then collect its source's
episodes again, and a restore would lose some. So they go to a folder of the slot's, which outlives instances.
"""

from __future__ import annotations

import dataclasses
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gymwire_server.recorders.destination import (
    is_pool_closing,
    is_single_environment,
    locked,
    recording_name,
    replace_method,
)
from gymwire_server.snapshot_methods.footprint import unobserved

# The records of any logger but "gymwire" itself are labelled with the pool and the slot.
log = logging.getLogger("gymwire.recorders")
_VERSION = re.compile(r"(-v\d+)?$")


class _SlotFolder:
    """Holds the episodes that one slot has finished since its last dataset."""

    def __init__(self, collector: Any, name: str) -> None:
        self._path = Path(collector.datasets_path, f".gymwire-{name}")

    def storage(self, empty_storage: Any) -> Any:
        data = self._path / "data"
        if not data.exists():
            # The collector's own storage never gets an episode, so it has only the spaces and the format.
            shutil.copytree(empty_storage.data_path, data)
        return type(empty_storage).read(data)

    def add(self, empty_storage: Any, episode: Any) -> None:
        """Skips a repeat of the last episode. A step runs again if a neighbour crashes its worker in it."""
        facts = (episode.id, episode.seed, episode.actions, episode.rewards)
        digest, last = hashlib.sha256(repr(facts).encode()).hexdigest(), self._path / "last-episode"
        if not last.exists() or last.read_text() != digest:
            # Without an id, it is numbered after the others.
            self.storage(empty_storage).update_episodes([dataclasses.replace(episode, id=None)])
            last.write_text(digest)

    def remove(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)


class _Diversion:
    """Stands in for the collector's storage, and sends the episodes to the slot's folder."""

    def __init__(self, collector: Any) -> None:
        self._collector, self._own = collector, collector._storage

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def update_episodes(self, episodes: list[Any]) -> None:
        if (name := recording_name()) is not None:
            with unobserved():
                for episode in episodes:
                    _SlotFolder(self._collector, name).add(self._own, episode)


def adapt(cls: Any) -> None:
    original_reset, original_create, original_close = cls.reset, cls.create_dataset, cls.close

    def reset(self: Any, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is None and (not options or options.get("minari_autoseed", True)):
            # Minari would take one from the system. This comes from the slot's entropy, so a replay repeats it.
            seed = int(np.random.SeedSequence().generate_state(1, np.uint64)[0])
        return original_reset(self, seed=seed, options=options)

    def create_dataset(self: Any, dataset_id: str, *arguments: Any, **keywords: Any) -> Any:
        own_id = _own_dataset_id(self, dataset_id)
        dataset = original_create(self, own_id, *arguments, **keywords)
        log.info("saved the Minari dataset %s", own_id)
        return dataset

    def close(self: Any) -> None:
        original_close(self)
        if is_pool_closing() and (name := recording_name()) is not None:
            with unobserved():
                _SlotFolder(self, name).remove()

    flush = _diverted(cls._flush_to_storage)
    replace_method(cls, "step", _diverted(cls.step))
    replace_method(cls, "reset", _diverted(reset))
    replace_method(cls, "close", close)
    replace_method(cls, "create_dataset", _on_slots_episodes(create_dataset, flush))
    replace_method(cls, "add_to_dataset", _on_slots_episodes(cls.add_to_dataset, flush))


def _diverted(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a method that may finish an episode."""

    def diverted(self: Any, *arguments: Any, **keywords: Any) -> Any:
        own, self._storage = self._storage, _Diversion(self)
        try:
            return method(self, *arguments, **keywords)
        finally:
            self._storage = own

    return diverted


def _on_slots_episodes(method: Callable[..., Any], flush: Callable[[Any], None]) -> Callable[..., Any]:
    """For a method that moves the finished episodes into a dataset. A replay of it writes nothing."""

    def on_slots_episodes(self: Any, *arguments: Any, **keywords: Any) -> Any:
        flush(self)
        self._episode_id = 0
        if (name := recording_name()) is None:
            return None
        folder, own_directory, own_storage = _SlotFolder(self, name), self._tmp_dir, self._storage
        # Minari raises if another worker creates a namespace just after it has looked for it.
        with unobserved(), locked(self.datasets_path):
            self._storage = folder.storage(own_storage)
            try:
                result = method(self, *arguments, **keywords)
            finally:
                if self._tmp_dir is not own_directory:
                    self._tmp_dir.cleanup()
                self._tmp_dir, self._storage = own_directory, own_storage
            folder.remove()
        return result

    return on_slots_episodes


def _own_dataset_id(collector: Any, asked: str) -> str:
    """A single environment gets the id that it asks for, unless that is taken."""
    if is_single_environment() and not os.path.exists(os.path.join(collector.datasets_path, asked)):
        return asked
    return _VERSION.sub(rf"-{recording_name()}\g<0>", asked, count=1)
