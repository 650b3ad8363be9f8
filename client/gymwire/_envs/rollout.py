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
    """The results of K action sequences of at most H steps. Arrays are zero past each sequence's length.

    Attributes:
        rewards: Of shape [K, H], or [K, H, agents] in a game. Vector rewards add their own axes.
        terminated: Of shape [K, H]. True at the step where an episode terminated.
        truncated: Of shape [K, H]. True at the step where an episode was truncated.
        lengths: Of shape [K]. The number of steps that each sequence took.
        agents: In a game, the agents in the order of the last axis of `rewards`.
        observations: If requested: a batch of shape [K, H, ...], or in a game lists indexed `[k][h][agent]`.
        infos: If requested: lists indexed `[k][h]`.
        end_states: If requested: a snapshot handle with one slot for the end of each sequence.
        actions: If the server chose random actions: those actions, indexed `[k][h]`.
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
    """Writes `actions` into the request or, if that is None, asks for `count` random sequences.

    Returns:
        The number of sequences.

    Raises:
        InvalidRequest: An argument has the wrong type or range.
    """
    if actions is None:
        request.count, request.max_steps = positive("count", count), positive("max_steps", max_steps)
        if not isinstance(policy_seed, int | np.integer | None):
            raise InvalidRequest(f"policy_seed must be an integer, but is {policy_seed!r}")
        request.policy_seed = secrets.randbits(64) if policy_seed is None else int(policy_seed) % 2**64
        return request.count
    if not isinstance(actions, list | tuple):
        actions = to_numpy(actions)
    if not (isinstance(actions, list | tuple) or np.ndim(actions) >= 2):
        raise InvalidRequest("actions must be actions[K][H]: K sequences of up to H actions")
    ENCODER.value(request.actions, actions)
    return len(actions)


def read_rollout(response: pb.RolloutResponse, request: pb.RolloutRequest, ends: Snapshot | None) -> Rollout:
    rewards, agents = decode_tensor(response.rewards), DECODER.values(response.agents)
    observations = DECODER.values(response.observations) if request.observations else None
    if observations and not agents:
        observations = _padded(observations, horizon=rewards.shape[1])
    return Rollout(
        rewards=rewards,
        terminated=decode_tensor(response.terminated),
        truncated=decode_tensor(response.truncated),
        lengths=decode_tensor(response.lengths),
        agents=agents,
        observations=observations,
        infos=DECODER.values(response.infos) if request.infos else None,
        end_states=ends,
        actions=None if request.HasField("actions") else DECODER.values(response.actions),
    )


def _padded(batches: list[Any], horizon: int) -> Any:
    """Stacks the observations of sequences of different lengths, padding each with zeros to `horizon`."""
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
