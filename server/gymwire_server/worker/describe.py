"""Describes an environment to its clients."""

from __future__ import annotations

import enum

from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.values import ENCODER
from gymwire_server.worker.factory import METHODS
from gymwire_server.worker.host import Host


def describe(host: Host) -> pb.Description:
    factory, api, env = host.factory, host.factory.api, host.env(0)
    assessment, notes = host.assess()
    description = pb.Description(
        id=factory.spec.id,
        kind=api.kind,
        snapshot_method=METHODS["none" if assessment.is_random else assessment.method],
        snapshot_reason=_printable(assessment.reason),
        snapshot_basis=assessment.basis,
        snapshot_notes=map(_printable, notes),
        versions=factory.origin.versions,
        concurrent=bool(factory.spec.concurrency),
        has_directories=host.has_directories,
        indivisible=api.traits.is_indivisible,
        render_mode=str(getattr(env, "render_mode", None) or ""),
    )
    metadata = {
        key: value.value if isinstance(value, enum.Enum) else value
        for key, value in dict(getattr(env, "metadata", {})).items()
    }
    ENCODER.info(description.metadata, metadata)
    api.describe(description, env, factory.registration, factory.arguments)
    for row in range(1, len(host.plan.slot_arguments)):
        if api.spaces(host.env(row)) != api.spaces(env):
            raise InvalidRequest(
                f"slot {host.plan.slots[row]} has other spaces than slot {host.plan.slots[0]}"
            )
    return description


def _printable(text: str) -> str:
    """A path may hold bytes that are not UTF-8, which protobuf refuses."""
    return text.encode(errors="replace").decode()
