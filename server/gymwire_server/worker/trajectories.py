"""What the sequences of a rollout gave, and its encoding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gymwire.v1 import service_pb2 as pb
from gymwire.wire.actions import take_rows
from gymwire.wire.batches import stack
from gymwire.wire.spaces import AnySpace
from gymwire.wire.tensors import encode_tensor
from gymwire.wire.values import Encoder
from gymwire_server.worker.apis.rewards import reward_space_of, stack_rewards


@dataclass(slots=True)
class Trajectory:
    """One sequence of a rollout. It has either `planned` actions, or a `generator` of random ones."""

    number: int
    planned: Sequence[Any] | None = None
    generator: np.random.Generator | None = None
    last: Any = None
    """The latest result, as far as it is needed to choose the next action."""
    over: bool = False
    terminated: bool = False
    truncated: bool = False
    rewards: list[Any] = field(default_factory=list)
    """For each step a number, or in a game a list with one for each possible agent."""
    moves: list[Any] = field(default_factory=list)
    """The random actions that were played."""
    seen: list[tuple[Any, Any]] = field(default_factory=list)
    """Each step's observation and info, if the request asks for either."""


def write_trajectories(
    response: pb.RolloutResponse,
    request: pb.RolloutRequest,
    trajectories: list[Trajectory],
    env: Any,
    agents: list[Any],
    encoder: Encoder,
) -> None:
    """Pads only to the longest of these trajectories. The front pads all shards to one length."""
    lengths = np.array([len(trajectory.rewards) for trajectory in trajectories], np.int64)
    shape = (len(trajectories), int(lengths.max()))
    earned = [reward for trajectory in trajectories for reward in trajectory.rewards]
    if agents:
        stacked = np.array(earned, np.float64).reshape(-1, len(agents))
    else:
        stacked = stack_rewards(earned, reward_space_of(env))
    rewards = np.zeros((*shape, *stacked.shape[1:]), stacked.dtype)
    rewards[np.arange(shape[1]) < lengths[:, None]] = stacked
    terminated, truncated = np.zeros(shape, bool), np.zeros(shape, bool)
    for row, trajectory in enumerate(trajectories):
        if length := len(trajectory.rewards):
            terminated[row, length - 1] = trajectory.terminated
            truncated[row, length - 1] = trajectory.truncated
        if request.observations:
            observations = [observation for observation, _ in trajectory.seen]
            value = observations if agents else _stack(env.observation_space, observations)
            encoder.value(response.observations.add(), value)
        if request.infos:
            infos = response.infos.add().list
            infos.SetInParent()
            for _, info in trajectory.seen:
                encoder.info(infos.items.add(), info)
        if trajectory.planned is None:
            encoder.value(response.actions.add(), trajectory.moves)
    encode_tensor(response.rewards, rewards)
    encode_tensor(response.terminated, terminated)
    encode_tensor(response.truncated, truncated)
    encode_tensor(response.lengths, lengths)
    encoder.values(response.agents, agents)


def _stack(space: AnySpace, observations: list[Any]) -> Any:
    if observations:
        return stack(space, observations)
    # An empty batch must still have the space's structure, shapes and dtypes.
    return take_rows(space, stack(space, [None]), slice(0))
