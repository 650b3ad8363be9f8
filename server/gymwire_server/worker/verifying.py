"""A worker's side of `snapshot(verify=True)`, and of the similar check that a guest's first snapshot gets."""

from __future__ import annotations

import dataclasses
from contextlib import suppress

from gymwire.errors import SnapshotError
from gymwire.v1.environments_pb2 import AUTORESET_NONE, SNAPSHOT_METHOD_REPLAY
from gymwire.v1.snapshots_pb2 import Snapshot
from gymwire_server.blocks import Draft, snapshot_pieces
from gymwire_server.trial.jobs import FAILED, Verification
from gymwire_server.trial.runner import TrialError
from gymwire_server.worker.host import Host, Rows
from gymwire_server.worker.list_host import ListHost
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.trust import wait_for

# A longer run has had time to show any dependence on chance, and its replay checks every result.
_MAX_SECONDS_OF_A_GUESTS_RUN = 1.0


def verify_snapshot(host: Host, rows: Rows, snapshot: bytes) -> Work[None]:
    """Raises SnapshotError unless the snapshot of these rows restores, and then always goes the same way."""
    failed = f"the snapshot of {host.plan.spec.id} failed its verification"
    try:
        runs = yield from _restore_and_play(host, rows, snapshot, processes=2)
    except TrialError as error:
        raise SnapshotError(f"{failed}: in a new process, {error}") from None
    if all(digest == FAILED for digest in runs[0]):
        host.warnings.add(
            f"no random step of {host.plan.spec.id} could be played, so verify=True checked only that it restores"
        )
    if difference := _difference(runs, len(rows)):
        raise SnapshotError(f"{failed}: {difference}")


def check_guest_repeats(host: ListHost, row: int) -> Work[None]:
    """A guest gets no trial. Instead, the first snapshot of one slot is restored twice, and both play on."""
    knowledge = host.factory.knowledge
    if knowledge.guest_difference is None:
        runs: list[list[int]] = []
        if host.replay_seconds(row) < _MAX_SECONDS_OF_A_GUESTS_RUN:
            snapshot = Draft()
            yield from host.save([row], snapshot)
            encoded = b"".join(snapshot_pieces(snapshot.encode()))
            # A failure to restore is no evidence either way, and a real restore gives its own error.
            with suppress(TrialError):
                runs = yield from _restore_and_play(host, [row], encoded, processes=1)
        knowledge.guest_difference = _difference(runs, 1)
    if knowledge.guest_difference:
        raise SnapshotError(
            f"{host.plan.spec.id} cannot be saved exactly: {knowledge.guest_difference}. "
            "To save it all the same, use snapshot_method='replay'"
        )


def _restore_and_play(host: Host, rows: Rows, snapshot: bytes, processes: int) -> Work[list[list[int]]]:
    plan, context = host.plan, host.factory.context
    assert context.trials is not None
    is_replay = Snapshot.FromString(snapshot).blocks[0].origin.method == SNAPSHOT_METHOD_REPLAY
    slots = range(len(rows) * host.factory.count)
    own_plan = dataclasses.replace(
        plan,
        # Fix the method to the snapshot's own, so that the new process does not assess the environment again.
        spec=dataclasses.replace(plan.spec, snapshot_method="replay" if is_replay else "copy"),
        slots=slots,
        pool_slots=slots,
        slot_arguments=[plan.slot_arguments[row] for row in rows] if plan.slot_arguments else [],
        autoreset=AUTORESET_NONE,
        lost="",
    )
    result = context.trials.verify(Verification(own_plan, snapshot, host.addresses()), processes)
    yield from wait_for(result, context.pulse, plan.slots[rows[0]])
    return result.result()


def _difference(runs: list[list[int]], rows: int) -> str:
    # Each run has a time limit, so some may be shorter.
    for index, digests in enumerate(zip(*runs, strict=False)):
        if len(set(digests)) > 1:
            return (
                f"two restores of it gave different results at step {index // rows + 1}, "
                "so the environment is not deterministic, or the snapshot misses some state"
            )
    return ""
