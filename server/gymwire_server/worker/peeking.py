"""Reads a slot's latest observation for someone who watches its pool."""

from __future__ import annotations

from typing import Any

from gymwire.v1.monitoring_pb2 import PeekResponse
from gymwire.v1.snapshots_pb2 import PHASE_LOST, PHASE_UNSPECIFIED
from gymwire.wire.actions import split_batch, take_rows
from gymwire.wire.timesteps import Game
from gymwire.wire.values import ENCODER
from gymwire_server.worker.host import Host, text_of


def peek(host: Host, position: int) -> PeekResponse:
    """It changes nothing, so it may run while the shard is in the middle of a request.

    Args:
        position: The slot, counted from the shard's first.
    """
    is_native_vector = host.plan.spec.traits.is_indivisible
    rows = [0 if is_native_vector else position]
    (phase,) = host.phases(rows)
    if phase == PHASE_LOST:
        return PeekResponse(problem="the slot was lost, and needs a reset or a restore")
    response = PeekResponse()
    try:
        result = None if phase == PHASE_UNSPECIFIED else host.listed(host.observe(rows))[0]
        if result is None:
            return PeekResponse(problem="the slot has not been reset")
        observation = result.observations if isinstance(result, Game) else result.observation
        if is_native_vector:
            observation = _row_of(host.env(0).single_observation_space, observation, position)
        ENCODER.value(response.observation, observation)
    except BaseException as error:
        return PeekResponse(problem=f"its observation cannot be sent: {text_of(error)!a:.500}")
    return response


def _row_of(space: Any, batch: Any, position: int) -> Any:
    return split_batch(space, take_rows(space, batch, [position]), 1)[0]
