"""A worker's side of `snapshot(verify=True)`."""

from __future__ import annotations

import dataclasses

from gymwire.errors import SnapshotError
from gymwire.v1.environments_pb2 import AUTORESET_NONE, SNAPSHOT_METHOD_REPLAY
from gymwire.v1.snapshots_pb2 import Snapshot
from gymwire_server.trial.jobs import FAILED, Verification
from gymwire_server.trial.runner import TrialError
from gymwire_server.worker.host import Host, Rows
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.trust import wait_for


def verify_snapshot(host: Host, rows: Rows, snapshot: bytes) -> Work[None]:
    """Raises SnapshotError unless the snapshot of these rows restores, and then always goes the same way."""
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
    result = context.trials.verify(Verification(own_plan, snapshot, host.addresses()))
    yield from wait_for(result, context.pulse, plan.slots[rows[0]])
    failed = f"the snapshot of {plan.spec.id} failed its verification"
    try:
        runs = result.result()
    except TrialError as error:
        raise SnapshotError(f"{failed}: in a new process, {error}") from None
    if all(digest == FAILED for digest in runs[0]):
        host.warnings.add(
            f"no random step of {plan.spec.id} could be played, so verify=True checked only that it restores"
        )
    # Each run has a time limit, so some may be shorter.
    for index, digests in enumerate(zip(*runs, strict=False)):
        if len(set(digests)) > 1:
            raise SnapshotError(
                f"{failed}: two restores of it gave different results at step {index // len(rows) + 1}, "
                "so the environment is not deterministic, or the snapshot misses some state"
            )
