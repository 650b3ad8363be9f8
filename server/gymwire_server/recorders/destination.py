"""Decides whether what is running is recorded, and under which name."""

from __future__ import annotations

import fcntl
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gymwire_server.worker.owners import owners


def replace_method(cls: type, name: str, for_slots: Callable[..., Any]) -> None:
    """Makes a slot's calls of the method `name` of `cls` go to `for_slots`.

    A thread or a process that an environment has started belongs to no slot, and keeps the original.
    """
    original = getattr(cls, name)

    @functools.wraps(original)
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if owners.is_following and owners.current() is None:
            return original(self, *arguments, **keywords)
        return for_slots(self, *arguments, **keywords)

    setattr(cls, name, method)


def recording_name() -> str | None:
    """Names the running pool and slot. None in a replay, a trial or a rollout, which are not recorded."""
    owner = owners.current()
    if owner is None:
        return None
    plan = owner.shard.plan
    if owner.is_replay or owner.shard.is_throwaway or plan.is_for_rollouts:
        return None
    slot = plan.slot_to_show(owner.slot)
    return f"pool-{plan.label}" if slot is None else f"pool-{plan.label}-slot-{slot}"


def is_single_environment() -> bool:
    """If so, a recording gets the name that it would have locally, unless that is taken."""
    owner = owners.current()
    return owner is not None and owner.shard.plan.pool_slots == range(1)


def is_pool_closing() -> bool:
    """False if an instance is closed only because another has taken its place, as in a restore or a move."""
    owner = owners.current()
    return owner is not None and owner.shard.is_ending


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Keeps other slots from taking a name in the folder between a look for it and its use."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        # Closing is not enough if another slot has forked a process meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
