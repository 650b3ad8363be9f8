"""PettingZoo's `ParallelEnv`: all live agents act at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np
import pettingzoo

from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as pb
from gymwire.v1.service_pb2 import StepRequest
from gymwire.wire.actions import check_action, check_batch, split_batch, take_rows
from gymwire.wire.timesteps import Game
from gymwire.wire.values import Decoder
from gymwire_server.worker.apis import mistakes
from gymwire_server.worker.apis.games import GameApi, GameDriver
from gymwire_server.worker_protocol import ApiTraits

_STEP_RESULTS = ("observations", "rewards", "terminations", "truncations", "infos")


class ParallelDriver(GameDriver):
    def reset(self, env: Any, seed: Any, options: Any) -> Game:
        result = env.reset(seed=seed, options=options)
        observations, infos = mistakes.values_of(result, "reset", ("observations", "infos"))
        return Game(list(env.agents), observations, infos=infos)

    def step(self, env: Any, action: Any) -> Game:
        result = mistakes.values_of(env.step(action), "step", _STEP_RESULTS)
        return Game(list(env.agents), *result)

    def check(self, env: Any, last: Game | None, action: Any, name: str) -> None:
        if not isinstance(action, dict):
            raise InvalidRequest(f"the actions{name} must be a dict from agent to action")
        live = last.live if last else getattr(env, "agents", [])
        known = [*getattr(env, "possible_agents", []), *live]
        for agent, own in action.items():
            if agent not in known:
                raise InvalidRequest(
                    f"unknown agent {agent!r}{name}; the agents are {list(dict.fromkeys(known))}"
                )
            if agent in live or last is None:
                check_action(env.action_space(agent), own, f"the action of agent {agent!r}{name}")
        if last and (missing := [agent for agent in live if agent not in action]):
            raise InvalidRequest(f"no action for agent {missing[0]!r}{name}, which is alive")

    def random_action(self, env: Any, last: Game, generator: np.random.Generator) -> Any:
        return {agent: self.sample_for(agent, env, last, generator) for agent in last.live}


class ParallelApi(GameApi):
    """A batch of actions maps each agent to its own batch."""

    kind = pb.KIND_PARALLEL
    label = "a parallel game (make_parallel, make_parallel_vec)"
    registry = pettingzoo.parallel_registry
    traits = ApiTraits(has_agents=True)
    driver = ParallelDriver()
    batch_field = "agent_actions"
    env_type = "parallel"
    wrong_classes = (pettingzoo.AECEnv, gymnasium.Env)

    def has_batch(self, request: StepRequest) -> bool:
        return bool(request.agent_actions)

    def read_batch(self, request: StepRequest, env: Any, slots: Sequence[int], decoder: Decoder) -> Any:
        """Checks only sizes. Which values matter depends on the agents that are alive in each game."""
        batches = _read_agents(request.agent_actions, decoder)
        known = self.possible_agents(env)
        for agent, batch in batches.items():
            if agent not in known:
                raise InvalidRequest(f"unknown agent {agent!r:.80}; the agents are {known}")
            try:
                check_batch(env.action_space(agent), batch, len(slots), str, values=False)
            except InvalidRequest as error:
                raise InvalidRequest(f"agent {agent!r}: {error}") from None
        return batches

    def take_rows(self, env: Any, batch: Any, rows: Sequence[int] | slice) -> Any:
        return {agent: take_rows(env.action_space(agent), own, rows) for agent, own in batch.items()}

    def split_batch(self, env: Any, batch: Any, count: int, lasts: Iterable[Any]) -> list[Any]:
        """Each game gets the actions of its live agents only."""
        columns = {agent: split_batch(env.action_space(agent), own, count) for agent, own in batch.items()}
        actions = []
        for index, last in enumerate(lasts):
            live = last.live if last else ()
            actions.append({agent: columns[agent][index] for agent in live if agent in columns})
        return actions

    def read_slot_actions(self, messages: Sequence[pb.SlotAction], decoder: Decoder) -> list[Any]:
        return [_read_agents(message.agents, decoder) for message in messages]


def _read_agents(entries: Sequence[pb.AgentAction], decoder: Decoder) -> dict[Any, Any]:
    decoder.expect(2 * len(entries))
    actions = {decoder.key(entry.agent): decoder.value(entry.action) for entry in entries}
    if len(actions) != len(entries):
        raise InvalidRequest("an agent has two actions")
    return actions
