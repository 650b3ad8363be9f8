"""Begins and seals the record of a failure, which `EnvError.save` writes and `gymwire replay` runs."""

from __future__ import annotations

import hashlib
import json
import sys

from gymwire.errors import SlotFailure
from gymwire.v1.failures_pb2 import FailureFile, FailureRecord
from gymwire.wire.failure_files import FORMAT_VERSION
from gymwire.wire.status import encode_failure
from gymwire.wire.tensors import compress
from gymwire.wire.values import EXACT_ENCODER
from gymwire_server.policy import matches
from gymwire_server.signing import Signer
from gymwire_server.worker_protocol import GUEST_PREFIX, ResolvedSpec, ShardPlan
from gymwire_server.worker_settings import WorkerSettings

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
RECOVERY_IS_OFF = (
    "recovery is off for this environment, so its operations are not kept and must not be run again"
)


def row_of(plan: ShardPlan, slot: int) -> int:
    """The row of the instance that holds a slot."""
    return 0 if plan.spec.traits.is_indivisible else slot - plan.slots.start


def new_record(plan: ShardPlan, settings: WorkerSettings, failure: SlotFailure) -> FailureRecord:
    """Says what went wrong, and how to build the slot. It holds nothing of the other slots."""
    spec = plan.spec
    slots = plan.slots if spec.traits.is_indivisible else range(failure.slot, failure.slot + 1)
    record = FailureRecord(
        failure=encode_failure(failure),
        first_slot=slots.start,
        num_slots=len(slots),
        autoreset=plan.autoreset,  # type: ignore[arg-type]
        per_slot=plan.per_slot,
        batched=spec.batched,
        snapshot_method=spec.snapshot_method,
        global_seed=plan.global_seed,
        global_random=matches(spec.id, settings.global_random),
        truncate_lost=plan.truncate_lost,
        lost=bool(plan.lost),
        step_timeout=settings.step_timeout,
        python_version=PYTHON_VERSION,
    )
    record.spec.ParseFromString(spec.asked)
    # A preset's own wrappers come first, and are not the client's to know.
    first_asked = len(spec.wrappers) - len(record.spec.wrappers)
    record.wrapper_paths.extend(path for path, _ in spec.wrappers[first_asked:])
    for name, definition in _definitions_of(spec, record.spec.id).items():
        record.definition_hashes[name] = hashlib.sha256(definition).digest()
    if plan.slot_arguments:
        EXACT_ENCODER.arguments(record.slot_arguments, plan.slot_arguments[row_of(plan, failure.slot)])
    return record


def _definitions_of(spec: ResolvedSpec, asked_id: str) -> dict[str, bytes]:
    """What the embedding program sent, under the names that it gave."""
    definitions = dict(spec.definitions)
    if "env" in definitions:
        definitions[asked_id] = definitions.pop("env")
    if spec.interpreter is not None and asked_id.startswith(GUEST_PREFIX):
        definitions[asked_id] = json.dumps([spec.id, *spec.interpreter]).encode()
    return definitions


def seal(record: bytes, signer: Signer) -> bytes:
    """Turns an encoded `FailureRecord` into an encoded `FailureFile`."""
    frame = compress(record)
    return FailureFile(
        format_version=FORMAT_VERSION,
        size=len(record),
        zstd=frame,
        key_id=signer.key_id,
        signature=signer.sign_failure(frame),
    ).SerializeToString()


def record_construction(
    plan: ShardPlan,
    settings: WorkerSettings,
    signer: Signer,
    failure: SlotFailure,
    birth: tuple[object, int] | None = None,
) -> None:
    """Gives the failure of a constructor its record, if the pool's client has asked for records."""
    if not plan.failure_records:
        return
    if not plan.recovery:
        failure._why_no_record = RECOVERY_IS_OFF
        return
    record = new_record(plan, settings, failure)
    if birth is not None:
        EXACT_ENCODER.value(record.birth, tuple(birth))
    failure._record = seal(record.SerializeToString(), signer)
