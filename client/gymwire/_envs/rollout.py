"""The request and the result of a rollout."""

from __future__ import annotations

import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np

from gymwire._options import positive
from gymwire._snapshot import Snapshot
from gymwire.errors import InvalidRequest
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.actions import to_numpy
from gymwire.wire.tensors import Array, decode_tensor
from gymwire.wire.values import DECODER, ENCODER


@dataclass(frozen=True)
class Rollout:
    """What K sequences of at most H steps gave. Arrays are zero past each sequence's length.

    Attributes:
        rewards: [K, H]; in a game [K, H, agents].
        terminated: [K, H], true at the step that ended an episode so.
        truncated: [K, H], likewise.
        lengths: [K], the steps that each sequence took.
        agents: In a game, the agents in the order of the rewards' last axis.
        observations: On request. For one agent, a batch of shape [K, H, ...]; for a game, `[k][h][agent]`.
        infos: On request, `[k][h]`.
        end_states: On request, a handle with one slot for each sequence.
        actions: For random moves, `[k][h]`.
    """

    rewards: Array
    terminated: Array
    truncated: Array
    lengths: Array
    agents: list[Any]
    observations: Any
    infos: list[list[Any]] | None
    end_states: Snapshot | None
    actions: list[list[Any]] | None


def fill_rollout(
    request: pb.RolloutRequest, actions: Any, count: int, max_steps: int, policy_seed: int | None
) -> int:
    """Gives the number of sequences."""
    if actions is None:
        request.count, request.max_steps = positive("count", count), positive("max_steps", max_steps)
        if not isinstance(policy_seed, int | np.integer | None):
            raise InvalidRequest(f"policy_seed must be an integer, but is {policy_seed!r}")
        request.policy_seed = secrets.randbits(64) if policy_seed is None else int(policy_seed) % 2**64
        return request.count
    actions = actions if isinstance(actions, list | tuple) else to_numpy(actions)
    if not (isinstance(actions, list | tuple) or np.ndim(actions) >= 2):
        raise InvalidRequest("actions must be actions[K][H]: K sequences of up to H actions")
    ENCODER.value(request.actions, actions)
    return len(actions)


def read_rollout(response: pb.RolloutResponse, request: pb.RolloutRequest, ends: Snapshot | None) -> Rollout:
    rewards, agents = decode_tensor(response.rewards), DECODER.values(response.agents)
    observations = DECODER.values(response.observations) if request.observations else None
    return Rollout(
        rewards,
        decode_tensor(response.terminated),
        decode_tensor(response.truncated),
        decode_tensor(response.lengths),
        agents,
        _padded(observations, rewards.shape[1]) if observations and not agents else observations,
        DECODER.values(response.infos) if request.infos else None,
        ends,
        None if request.HasField("actions") else DECODER.values(response.actions),
    )


def _padded(batches: list[Any], horizon: int) -> Any:
    first = batches[0]
    if isinstance(first, dict):
        return {key: _padded([batch[key] for batch in batches], horizon) for key in first}
    if isinstance(first, tuple):
        return tuple(_padded(list(parts), horizon) for parts in zip(*batches, strict=True))
    if not isinstance(first, np.ndarray):
        return batches
    padded = np.zeros((len(batches), horizon, *first.shape[1:]), first.dtype)
    for row, batch in zip(padded, batches, strict=True):
        row[: len(batch)] = batch
    return padded
