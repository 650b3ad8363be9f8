"""One game of several agents."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gymwire._envs.base import PoolSpec, Remote
from gymwire._envs.delivery import make_delivery
from gymwire._envs.single import OneSlot, unless_unimplemented
from gymwire._remote.call import Call
from gymwire._remote.pool import RemotePool
from gymwire._snapshot import Snapshot
from gymwire.errors import EnvLost, GymwireError, InvalidRequest
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.spaces import AnySpace
from gymwire.wire.tensors import EncodeError
from gymwire.wire.timesteps import Game, decode_game
from gymwire.wire.values import DECODER, ENCODER, decode

# The attributes of a turn-based game that the client has copies of, and their fields in `Game`.
TURN_ATTRIBUTES = {
    "agents": "live",
    "agent_selection": "turn",
    "rewards": "rewards",
    "terminations": "terminations",
    "truncations": "truncations",
    "infos": "infos",
}


class Roster(Remote):
    """Knows a game's agents: their spaces, and the layout of their messages."""

    def __init__(self, pool: RemotePool, pool_spec: PoolSpec) -> None:
        super().__init__(pool, pool_spec)
        description = self._description
        self._specs: dict[Any, env_pb.AgentSpec] = {}
        self.observation_spaces: dict[Any, AnySpace] = {}
        self.action_spaces: dict[Any, AnySpace] = {}
        self._meet(description.agents)
        if not description.open_roster:
            self.possible_agents = list(self._specs)
        if description.HasField("state_space"):
            self.state_space = self._space(description.state_space, "state_space")
        if description.HasField("delivery"):
            targets = None if description.delivery.broadcast else DECODER.values(description.delivery.targets)
            self.delivery = make_delivery(self._specs, targets)

    def _meet(self, specs: Sequence[env_pb.AgentSpec]) -> None:
        for spec in specs:
            if (agent := decode(spec.agent)) not in self._specs:
                self._specs[agent] = spec
                self.observation_spaces[agent] = self._space(
                    spec.observation_space, "observation_space", agent
                )
                self.action_spaces[agent] = self._space(spec.action_space, "action_space", agent)

    def _take_up_spaces(self, new: env_pb.SlotSpaces, old: env_pb.SlotSpaces) -> None:
        for spec in new.agents:
            agent = decode(spec.agent)
            earlier = self._specs.get(agent, env_pb.AgentSpec())
            self._specs[agent] = spec
            if spec.observation_space != earlier.observation_space:
                self.observation_spaces[agent] = self._space(
                    spec.observation_space, "observation_space", agent
                )
            if spec.action_space != earlier.action_space:
                self.action_spaces[agent] = self._space(spec.action_space, "action_space", agent)

    def _known(self, agent: Any) -> Any:
        if agent not in self._specs:
            raise InvalidRequest(f"unknown agent {agent!r}; the agents are {list(self._specs)}")
        return agent

    def message_vocab(self, agent: Any) -> list[int]:
        """Describes the part of an agent's action that is its message.

        Args:
            agent: The agent to ask about.

        Returns:
            The vocabulary size of each message entry. The list is empty for an agent that does not speak.

        Raises:
            InvalidRequest: The game has no such agent.
        """
        return list(self._specs[self._known(agent)].messages.vocabulary_sizes)

    def task_sizes(self, agent: Any) -> list[int]:
        """Describes the part of an agent's action that is for its task, and comes before its message.

        Args:
            agent: The agent to ask about.

        Returns:
            The number of choices in each task entry. The list is empty if the game declares no messages.

        Raises:
            InvalidRequest: The game has no such agent.
        """
        return list(self._specs[self._known(agent)].messages.task_sizes)

    def message_obs_size(self, agent: Any) -> int:
        """Describes the part of an agent's observation that holds what it has heard.

        Args:
            agent: The agent to ask about.

        Returns:
            The number of entries that hold received tokens.

        Raises:
            InvalidRequest: The game has no such agent.
        """
        return self._specs[self._known(agent)].messages.received_size


def agents_by_game(masks: Mapping[Any, Any], count: int) -> list[list[Any]]:
    """Turns a mask over `count` games for each agent into a list of agents for each game."""
    return [[agent for agent, mask in masks.items() if mask[game]] for game in range(count)]


def write_agent_actions(entries: Any, actions: Any) -> None:
    if not isinstance(actions, Mapping):
        raise InvalidRequest(
            f"the actions must be a dict from agent to action, but are a {type(actions).__name__}"
        )
    for agent, action in actions.items():
        entry = entries.add()
        try:
            ENCODER.value(entry.agent, agent)
            ENCODER.value(entry.action, action)
        except EncodeError as error:
            raise EncodeError(f"agent {agent!r}: {error}") from None


class OneGame(Roster, OneSlot):
    def __init__(self, pool: RemotePool, pool_spec: PoolSpec) -> None:
        super().__init__(pool, pool_spec)
        self._game = Game([])
        self._message = env_pb.Game()
        self._has_seats = False

    @property
    def agents(self) -> list[Any]:
        """The agents that are in the game now, as in PettingZoo."""
        return self._game.live

    @property
    def active_agents(self) -> list[Any]:
        """Those of `agents` that have not terminated or been truncated. A seat sees only its own."""
        game = self._game
        return [
            agent for agent in game.live if not (game.terminations.get(agent) or game.truncations.get(agent))
        ]

    def observation_space(self, agent: Any) -> AnySpace:
        """Looks up the space of an agent's observations.

        Args:
            agent: The agent to ask about.

        Returns:
            The space.

        Raises:
            InvalidRequest: The game has no such agent.
        """
        return self.observation_spaces[self._known(agent)]

    def action_space(self, agent: Any) -> AnySpace:
        """Looks up the space of an agent's actions.

        Args:
            agent: The agent to ask about.

        Returns:
            The space.

        Raises:
            InvalidRequest: The game has no such agent.
        """
        return self.action_spaces[self._known(agent)]

    def _update(self, result: env_pb.SlotResult) -> Game:
        self._meet(result.game.newcomers)
        self._message, self._game = result.game, decode_game(result.game)
        return self._game

    async def state(self) -> Any:
        """Observes the whole game.

        Returns:
            What the game's own `state` returns.

        Raises:
            NotImplementedError: The game has no global state.
            Denied: This is a seat, which sees only its own agents.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        return await unless_unimplemented(self.call("state"))

    async def wait(self) -> Any:
        """Catches up with the game, after a `SeatTimeout` or an interrupted call. A seat waits for its turn.

        Returns:
            In a parallel game, the current observations and infos, each as a dict by agent. A turn-based game
            returns None: call `last()`.

        Raises:
            SeatTimeout: Another seat stayed silent for too long.
            EnvLost: The game's state was lost, and could not be recovered exactly.
            Unavailable: No server answered in time.
        """
        return self._read_start((await self._run(self._address("observe", None, None)))[0].results.slots[0])

    async def step_from(self, snapshot: Snapshot, action: Any) -> tuple[Any, Snapshot]:
        """Restores a state, takes one step and saves the new state, all in one round trip.

        Args:
            snapshot: The state to start from.
            action: What `step` takes.

        Returns:
            A pair: what `step` returns, and a handle to the state after the step.

        Raises:
            InvalidRequest: The action is not allowed in that state. Nothing has changed.
            SnapshotError: The state cannot be restored. Or the step has run but its state cannot be kept, in
                which case the error has the step's `results`.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        try:
            return await super().step_from(snapshot, action)
        except InvalidRequest:
            # A server of gymwire 0.1 restores the state before it checks whether the agent may act.
            with suppress(GymwireError):
                await self._catch_up()
            raise

    async def _catch_up(self) -> None:
        if self._pool.parts[0].create_request is not None:
            with suppress(EnvLost):
                await self.wait()

    async def open_seat(self, agents: Any, timeout: float = 60.0) -> str:
        """Makes a seat, from which another client plays some of the agents and sees only what they see.

        From then on, only seats can move the game. Reset the game first to choose its seed, and keep it open.

        Args:
            agents: An agent, or a list of agents.
            timeout: How many seconds the other seats wait for this one before they get `SeatTimeout`.

        Returns:
            A ticket for `gymwire.attach`.

        Raises:
            InvalidRequest: An agent is unknown or already has a seat, or the timeout is invalid.
            Unavailable: No server answered in time.
        """
        call = Call(pb.StreamRequest(open_seat=pb.OpenSeatRequest(timeout_seconds=timeout)), "open_seat")
        ENCODER.values(call.request.open_seat.agents, agents if isinstance(agents, list) else [agents])
        async with self._pool:
            await self._pool.run([(0, call)])
            seat, part = call.result().seat, self._pool.parts[0]
            # Others now move the game, and their tickets name this server.
            part.log = part.create_request = None
            self._has_seats = True
        return self._ticket([(part.link, seat.id, None)])


class AsyncParallelEnv(OneGame):
    """A PettingZoo parallel environment whose methods are awaited. Get one from `aio.make_parallel`.

    Attributes:
        possible_agents: Every agent that can take part.
        delivery: Who hears a message, if the game declares messages: "broadcast" or a list of agents. Either
            has the method `reaches(sender, receiver)`.
    """

    def _write_action(self, message: env_pb.SlotAction, action: Any) -> None:
        write_agent_actions(message.agents, action)

    def _read_start(self, result: env_pb.SlotResult) -> tuple[dict[Any, Any], dict[Any, Any]]:
        game = self._update(result)
        return game.observations, game.infos

    def _read_step(self, result: env_pb.SlotResult) -> tuple[dict[Any, Any], ...]:
        game = self._update(result)
        return game.observations, game.rewards, game.terminations, game.truncations, game.infos


class AsyncAECEnv(OneGame):
    """A PettingZoo turn-based environment whose methods are awaited. Get one from `aio.make_aec`.

    Attributes:
        possible_agents: Every agent that can take part.
        delivery: Who hears a message, if the game declares messages: "broadcast" or a list of agents. Either
            has the method `reaches(sender, receiver)`.
    """

    def _read_start(self, result: env_pb.SlotResult) -> None:
        self._update(result)

    _read_step = _read_start

    async def restore(self, snapshot: Any, *, seed: int | None = None) -> Any:
        """Goes back to a saved state.

        Args:
            snapshot: The state of one slot.
            seed: Gives different random draws from here on. With None, the same actions lead to the same
                results as they did after the snapshot.

        Returns:
            The observation and the info of the agent whose turn it is.

        Raises:
            SnapshotError: The snapshot does not fit this environment, or cannot be restored exactly. Nothing
                has changed.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        await super().restore(snapshot, seed=seed)
        return self._own_observation(), self._game.infos.get(self._game.turn, {})

    async def _members(self, name: str, mode: Any, *rest: Any) -> list[Any]:
        values = await super()._members(name, mode, *rest)
        # It may have changed whose turn it is, or what that agent sees.
        if mode != pb.CallRequest.MODE_GET and name not in ("observe", "state"):
            await self._pool.repeats.follow_up(self._catch_up)
        return values

    async def _assign(self, name: str, value: Any) -> None:
        """Sets one of the `TURN_ATTRIBUTES`. PettingZoo's wrappers also change those in place, which must last."""
        game = self._game
        await self.set_attr(name, value)
        self._game = dataclasses.replace(
            game, observations=self._game.observations, **{TURN_ATTRIBUTES[name]: value}
        )

    @property
    def agent_selection(self) -> Any:
        """The agent whose turn it is."""
        return self._game.turn

    @property
    def rewards(self) -> dict[Any, Any]:
        """Each agent's reward for the last move."""
        return self._game.rewards

    @property
    def terminations(self) -> dict[Any, Any]:
        """For each agent, whether the game has ended for it."""
        return self._game.terminations

    @property
    def truncations(self) -> dict[Any, Any]:
        """For each agent, whether the game was cut short for it."""
        return self._game.truncations

    @property
    def infos(self) -> dict[Any, Any]:
        """Each agent's latest info."""
        return self._game.infos

    @property
    def _cumulative_rewards(self) -> dict[Any, Any]:
        return self._game.cumulative_rewards

    def _own_observation(self) -> Any:
        """Decoded anew each time, so that no two calls share memory."""
        observed = (
            entry.timestep for entry in self._message.agents if entry.timestep.HasField("observation")
        )
        return next((decode(timestep.observation) for timestep in observed), None)

    async def observe(self, agent: Any) -> Any:
        """Observes as one agent. For the agent whose turn it is, this usually needs no request.

        Args:
            agent: The agent that observes.

        Returns:
            Its current observation.

        Raises:
            InvalidRequest: The game has no such agent.
            Denied: This is a seat, and the agent is not its own.
            EnvError: The environment raised an exception, crashed or hung.
            EnvLost: Its state was lost, and could not be recovered exactly. Reset or restore it.
            Unavailable: No server answered in time. Making the same call again does not run it twice.
        """
        if agent in self._game.observations and not self._has_seats:
            return self._own_observation()
        return await self.call("observe", self._known(agent))

    def last(self, observe: bool = True) -> tuple[Any, ...]:
        """Gives what the agent whose turn it is needs in order to act. It sends no request.

        Args:
            observe: Whether to include the observation. With False, None takes its place.

        Returns:
            The agent's observation, its reward since it last acted, whether it has terminated, whether it was
            truncated, and its info.

        Raises:
            InvalidRequest: It is no agent's turn, because the game is over or has not been reset.
        """
        game, agent = self._game, self._game.turn
        if agent not in game.live:
            raise InvalidRequest("no agent is in turn: call reset() first")
        observation = self._own_observation() if observe else None
        return (
            observation,
            game.cumulative_rewards[agent],
            game.terminations[agent],
            game.truncations[agent],
            game.infos[agent],
        )

    def agent_iter(self, max_iter: int = 2**63) -> Iterator[Any]:
        """Goes through the turns until the game is over. Call `step` once for each.

        Args:
            max_iter: The largest number of turns to go through.

        Yields:
            The agent whose turn it is.
        """
        while self._game.live and (max_iter := max_iter - 1) >= 0:
            yield self._game.turn
