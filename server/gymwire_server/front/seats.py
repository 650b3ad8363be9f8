"""Several clients share one game: each has a seat, and sees only its own agents."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from gymwire._portable import time_limit
from gymwire.errors import Denied, GymwireError, InvalidRequest, SeatTimeout, UnknownPool
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.values_pb2 import Value
from gymwire.wire.status import decode_error
from gymwire.wire.values import decode
from gymwire_server.front.dispatch import Turn, new_task, raise_refusals, run_all
from gymwire_server.front.ledger import Ledger
from gymwire_server.front.pool import Pool
from gymwire_server.settings import Settings
from gymwire_server.worker_protocol import Verb, request_decoder

_DEFAULT_TIMEOUT = 60.0


def _withhold_records(response: pb.StreamResponse) -> None:
    for record in response.error.records:
        record.file = b""
        record.problem = "a seat sees only its own agents, and a record would hold the whole game"


class Table:
    """The game, and what its seats have asked of it."""

    def __init__(self, pool: Pool) -> None:
        if not pool.plan.spec.traits.has_agents or len(pool.slots) != 1 or not pool.plan.per_slot:
            raise InvalidRequest("seats need a pool of one multi-agent game, with per-slot results")
        if pool.plan.autoreset != env_pb.AUTORESET_NONE:
            raise InvalidRequest("seats need a pool with AUTORESET_NONE")
        self.pool = pool
        self.turn_based = pool.plan.spec.traits.takes_turns
        self.seats: list[Seat] = []
        self.game = env_pb.Game()
        self.live: list[Any] = []
        self.seen: set[Any] = set()
        """The agents that have been alive in this episode."""
        self.episode = self.moves = 0
        self.actions: dict[Any, env_pb.AgentAction] = {}
        self.failure: GymwireError | None = None
        self.moving = False
        self._changed = asyncio.Event()

    async def load(self) -> None:
        """Takes up the episode that the pool's holder began, if there is one."""
        await self.move(pb.StreamRequest(observe=pb.ObserveRequest()))

    async def move(self, envelope: pb.StreamRequest) -> None:
        name, raw = envelope.WhichOneof("request"), envelope.SerializeToString()
        self.moving = True
        try:
            if name == "step":
                reply = await self.pool.advance(envelope.step, raw)
            else:
                reply = await self.pool.forward(raw, self.pool.shards)
            response = pb.StreamResponse.FromString(reply)
            if response.HasField("error"):
                _withhold_records(response)
                raise decode_error(response.error)
            self._show(getattr(response, name).results.slots[0].game, new_episode=name != "step")
        except GymwireError as error:
            # A refused move is only its own seat's affair, but in a parallel game all have moved.
            if not (self.turn_based and name == "step" and isinstance(error, InvalidRequest)):
                self._fail(error)
            raise
        finally:
            self.moving = False
            self.actions.clear()
            self.notify()

    def _show(self, game: env_pb.Game, new_episode: bool) -> None:
        self.game, self.live, self.failure = game, [decode(agent) for agent in game.live], None
        self.seen = {*self.live} if new_episode else {*self.seen, *self.live}
        if new_episode and self.live:
            self.episode += 1
        self.moves += 1

    def _fail(self, error: GymwireError) -> None:
        self.failure = error
        self.moves += 1
        if not isinstance(error, InvalidRequest):
            self.live = []

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def close(self) -> None:
        self._fail(UnknownPool("the game was closed"))
        self.notify()

    def seat_of(self, agent: Any) -> Seat | None:
        return next((seat for seat in self.seats if agent in seat.agents), None)

    async def wait(self, waiter: Seat, ready: Callable[[], bool], awaited: Callable[[], list[Any]]) -> None:
        """Waits until `ready`, but for no agent longer than its seat's timeout since the game last moved."""
        moves, since = self.moves, time.monotonic()
        while True:
            if moves != self.moves:
                moves, since = self.moves, time.monotonic()
                if self.failure is not None:
                    raise self.failure
            if ready():
                return
            timeouts = {
                agent: (self.seat_of(agent) or waiter).timeout for agent in awaited() if not self.moving
            }
            waited = time.monotonic() - since
            if silent := [agent for agent, timeout in timeouts.items() if waited >= timeout]:
                state = "stayed silent" if self.seat_of(silent[0]) else "was left empty"
                names = ", ".join(map(repr, silent))
                raise SeatTimeout(f"the seat of agent {names} {state} for {timeouts[silent[0]]:g} s")
            with suppress(TimeoutError):
                async with time_limit(min(timeouts.values()) - waited if timeouts else None):
                    await self._changed.wait()


class Seat:
    """Answers a pool's requests for some of its agents."""

    def __init__(self, table: Table, request: pb.OpenSeatRequest, settings: Settings) -> None:
        self._table, self._pool, self._settings = table, table.pool, settings
        self.id, self.lease = secrets.token_urlsafe(18), table.pool.lease
        self.ledger = Ledger(settings.max_unread_bytes)
        self.agents = self._read_agents(request.agents)
        self.timeout = request.timeout_seconds or _DEFAULT_TIMEOUT
        self._episode = 0
        self.wants_reset = False
        known = [decode(spec.agent) for spec in self._pool.description.agents]
        if not self.agents or not 0 < self.timeout < 1e9:
            raise InvalidRequest("a seat needs at least one agent, and a positive timeout")
        for agent in self.agents:
            if agent not in known and not self._pool.description.open_roster:
                raise InvalidRequest(f"unknown agent {agent!r:.80}; the agents are {known}")
            if table.seat_of(agent):
                raise InvalidRequest(f"agent {agent!r} already has a seat")

    def _read_agents(self, messages: Sequence[Value]) -> list[Any]:
        decoder = request_decoder(self._settings.for_workers())
        decoder.expect(len(messages))
        return [decoder.key(message) for message in messages]

    def message(self, direct_port: int | None = None) -> pb.Pool:
        """A seat has no direct path: the front must see each move, to show each seat only its own part."""
        message = self._pool.message()
        message.id, message.epoch, message.recovery = self.id, self.ledger.epoch, False
        description = message.description
        self._keep_own(description.agents)
        description.ClearField("state_space")
        description.render_mode = ""
        return message

    def _keep_own(self, entries: Any) -> None:
        for index in reversed(range(len(entries))):
            if decode(getattr(entries[index], "agent", entries[index])) not in self.agents:
                del entries[index]

    def _reply(self, name: str) -> bytes:
        response = pb.StreamResponse()
        game = getattr(response, name).results.slots.add().game
        game.CopyFrom(self._table.game)
        for entries in (game.agents, game.live, game.newcomers):
            self._keep_own(entries)
        return self._pool.encode(response)

    async def reset(self, request: pb.ResetRequest, raw: bytes) -> bytes:
        table = self._table
        if request.HasField("seed") or request.seeds or request.options.WhichOneof("kind"):
            raise Denied(
                "a seat cannot choose seeds or options: the game's holder resets it before opening seats"
            )
        if self._episode == table.episode or not table.live:
            await self._next_episode()
        self._episode = table.episode
        await self._await_turn()
        return self._reply("reset")

    async def _next_episode(self) -> None:
        table, episode = self._table, self._table.episode

        def unwilling() -> list[Any]:
            return [agent for seat in table.seats if not seat.wants_reset for agent in seat.agents]

        self.wants_reset = True
        try:
            await table.wait(
                self, lambda: table.episode > episode or not (table.moving or unwilling()), unwilling
            )
            if table.episode == episode:
                await table.move(pb.StreamRequest(reset=pb.ResetRequest()))
        finally:
            self.wants_reset = False

    async def observe(self, request: pb.ObserveRequest, raw: bytes) -> bytes:
        self._check_joined()
        await self._await_turn()
        return self._reply("observe")

    async def step(self, request: pb.StepRequest, raw: bytes) -> bytes:
        table = self._table
        self._check_joined()
        if request.restore_first or request.snapshot_after:
            raise Denied("a seat cannot take or restore a snapshot")
        if len(request.slot_actions) != 1 or not table.live:
            raise InvalidRequest(
                "a seat's step needs one slot action" if table.live else "the game is over: call reset()"
            )
        if not table.turn_based:
            await self._act_together(request.slot_actions[0].agents)
        elif table.moving or decode(table.game.turn) not in self.agents:
            raise InvalidRequest(f"it is the turn of agent {decode(table.game.turn)!r}, not of this seat")
        else:
            await table.move(pb.StreamRequest(step=pb.StepRequest(slot_actions=request.slot_actions)))
            await self._await_turn()
        return self._reply("step")

    async def _act_together(self, entries: Sequence[env_pb.AgentAction]) -> None:
        table, pool = self._table, self._pool
        given = dict(zip(self._read_agents([entry.agent for entry in entries]), entries, strict=True))
        if foreign := [agent for agent in given if agent not in self.agents]:
            raise InvalidRequest(
                f"agent {foreign[0]!r:.80} does not belong to this seat, which has {self.agents}"
            )
        # Only the actions will be played, so nothing else in the request may steer their check.
        own = pb.StreamRequest(step=pb.StepRequest(slot_actions=[env_pb.SlotAction(agents=entries)]))
        async with Turn(pool.shards):
            raise_refusals(await run_all(pool.shards, [new_task(own.SerializeToString())], Verb.CHECK_FORM))
        if missing := [agent for agent in self.agents if agent in table.live and agent not in given]:
            raise InvalidRequest(f"no action for agent {missing[0]!r}, which is alive")
        if table.moving or not table.actions.keys().isdisjoint(given):
            raise InvalidRequest("this seat has already acted in this step")
        given = {agent: entry for agent, entry in given.items() if agent in table.live}
        table.actions |= given
        moves = table.moves
        if given and not self._awaited():
            ordered = env_pb.SlotAction(agents=[table.actions[agent] for agent in table.live])
            await table.move(pb.StreamRequest(step=pb.StepRequest(slot_actions=[ordered])))
        try:
            await table.wait(self, lambda: table.moves > moves if given else self._may_act(), self._awaited)
        except SeatTimeout:
            for agent in given:
                del table.actions[agent]
            raise

    def _check_joined(self) -> None:
        if not self._episode:
            raise InvalidRequest("call reset() first, to join the game")

    async def _await_turn(self) -> None:
        await self._table.wait(self, self._may_act, self._awaited)

    def _may_act(self) -> bool:
        """Also true when there is nothing left for this seat to do."""
        table = self._table
        own = [agent for agent in table.live if agent in self.agents]
        if not own:
            return not table.live or table.seen.issuperset(self.agents)
        return not table.turn_based or decode(table.game.turn) in own

    def _awaited(self) -> list[Any]:
        table = self._table
        if table.turn_based:
            return [decode(table.game.turn)]
        return [agent for agent in table.live if agent not in table.actions]

    async def call(self, request: pb.CallRequest, raw: bytes) -> bytes:
        about: Sequence[Value] = request.space_path[1:2] if request.space_path else request.arguments
        own = len(about) == 1 and self._read_agents(about)[0] in self.agents
        observing = request.name == "observe" and not request.mode and not request.keywords
        if not (
            own and (observing or (request.space_path and decode(request.space_path[0]) != "state_space"))
        ):
            raise Denied("a seat sees only its own agents: it cannot read the game's state or attributes")
        response = pb.StreamResponse.FromString(await self._pool.call(request, raw))
        _withhold_records(response)
        return response.SerializeToString()

    async def take_over(self, key: str) -> None:
        self.ledger.take_over(key)

    def leave(self) -> None:
        self._table.seats.remove(self)
        self._table.notify()
