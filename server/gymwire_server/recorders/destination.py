"""Decides whether what is running is recorded, and under which name."""

from __future__ import annotations

from gymwire_server.worker.owners import owners


def recording_name() -> str | None:
    """Names the running pool and slot. None in a replay, a trial or a rollout, which are not recorded."""
    if not owners.is_following:
        return None
    owner = owners.current()
    if owner is None:
        # An environment's own thread or child process.
        return "unknown-pool"
    plan = owner.shard.plan
    if owner.is_replay or owner.shard.is_throwaway or plan.is_for_rollouts:
        return None
    slot = plan.slot_to_show(owner.slot)
    return f"pool-{plan.label}" if slot is None else f"pool-{plan.label}-slot-{slot}"


def is_pool_closing() -> bool:
    """False if an instance is closed only because another has taken its place, as in a restore or a move."""
    owner = owners.current()
    return owner is not None and owner.shard.is_ending
