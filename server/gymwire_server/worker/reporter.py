"""Encodes what a shard's slots gave, in the layout that the pool asked for."""

from __future__ import annotations

from typing import Any

import numpy as np

from gymwire.errors import InvalidRequest
from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.batches import Columns, encode_agents, set_slots, stack
from gymwire.wire.infos import encode_infos
from gymwire.wire.spaces import AnySpace
from gymwire.wire.tensors import Compressor, encode_tensor
from gymwire.wire.timesteps import Game, Timestep, encode_game, encode_timestep
from gymwire.wire.values import Encoder
from gymwire_server.worker.describe import describe_agent
from gymwire_server.worker.digest import Hasher, feed
from gymwire_server.worker.host import Host, Report, failure_of

# Not None, which an environment may return by mistake, and which must then not pass for zeros.
_UNSEEN = object()
_NOTHING = Timestep(_UNSEEN, None, None, None, {})


class Reporter:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._plan = plan = host.plan
        self.encoder = Encoder(Compressor() if plan.zstd else None, self._on_replaced)
        env = host.env(0)
        if plan.spec.kind == pb.KIND_SINGLE_AGENT:
            self._space: AnySpace = env.observation_space
            return
        self._agents = {agent: env.observation_space(agent) for agent in getattr(env, "possible_agents", [])}
        if not self._agents and not plan.per_slot:
            raise InvalidRequest(
                f"{plan.spec.id} has no possible_agents, so its games cannot be laid out as arrays"
            )

    def _on_replaced(self, key: str, type_name: str) -> None:
        subject = f"the value of {key!r:.200}" if key else "a value"
        self._host.warnings.add(
            f"{subject} is a {type_name}, which cannot be sent: an Untransferable stands in its place"
        )

    def write(self, message: pb.Results, report: Report) -> int:
        """Encodes the results and gives their digest. A slot whose result cannot be encoded fails."""
        message.SetInParent()
        try:
            return self._write(message, report)
        except Exception:
            message.Clear()
        kept = {}
        for row, result in zip(report.rows, self._host.listed(report), strict=True):
            try:
                self._write(pb.Results(), Report([row], [result]))
                kept[row] = result
            except Exception as error:
                failure = failure_of(self._plan.slots[row], error)
                report.failures.append(failure._replace(message=f"its result cannot be sent: {error}"))
                self._host.fail([row])
        return self._write(message, Report(list(kept), list(kept.values())))

    def _write(self, message: pb.Results, report: Report) -> int:
        rows, results, plan, hasher = report.rows, report.results, self._plan, Hasher()
        if not rows:
            return 0
        if plan.per_slot:
            for row, result in zip(rows, self._host.listed(report), strict=True):
                self._write_slot(message.slots.add(slot=plan.slots[row]), row, result, hasher)
            return hasher.intdigest()
        batch = message.batches.add()
        whole = len(rows) == len(plan.slots) or plan.spec.native_vector
        set_slots(batch, plan.slots if whole else [plan.slots[row] for row in rows])
        if isinstance(results, Columns):
            self._write_columns(batch.columns, results, hasher)
        elif isinstance(results, dict):
            encode_agents(batch, results, self.encoder)
            for columns in results.values():
                _feed_columns(hasher, columns)
        elif plan.spec.native_vector:
            self._write_native(batch.columns, results[0] or _NOTHING._replace(observation=None), hasher)
        elif plan.spec.kind == pb.KIND_SINGLE_AGENT:
            self._write_timesteps(batch.columns, self._space, results, hasher)
        else:
            self._write_games(batch, [game or Game([]) for game in results], hasher)
        return hasher.intdigest()

    def _write_slot(self, message: pb.SlotResult, row: int, result: Any, hasher: Hasher) -> None:
        if result is None:
            return
        feed(hasher, self._host.factory.driver.essence(result))
        if type(result) is Timestep:
            encode_timestep(message.timestep, result, self.encoder)
            return
        encode_game(message.game, result, self.encoder)
        for agent in result.live:
            if agent not in self._agents:
                describe_agent(message.game.newcomers.add(), self._host.env(row), agent)

    def _write_columns(self, message: pb.Columns, columns: Columns, hasher: Hasher) -> None:
        columns.encode(message, self.encoder)
        _feed_columns(hasher, columns)

    def _write_native(self, message: pb.Columns, result: Any, hasher: Hasher) -> None:
        outcome = () if result.reward is None else map(np.asarray, result[1:4])
        self._write_columns(message, Columns(result.observation, *outcome), hasher)
        self.encoder.info(message.native_infos, result.info)

    def _write_timesteps(
        self, message: pb.Columns, space: AnySpace, results: list[Any], hasher: Hasher
    ) -> None:
        observations, rewards, terminated, truncated, infos = zip(
            *[r or _NOTHING for r in results], strict=True
        )
        columns = Columns(stack(space, observations, _UNSEEN))
        if terminated[0] is not None:
            count = len(results)
            columns.rewards = np.fromiter(rewards, np.float64, count)
            columns.terminated = np.fromiter(terminated, np.bool_, count)
            columns.truncated = np.fromiter(truncated, np.bool_, count)
        self._write_columns(message, columns, hasher)
        encode_infos(message.infos, infos, self.encoder)

    def _write_games(self, batch: pb.Batch, games: list[Any], hasher: Hasher) -> None:
        idle = (0.0, False, False) if any(game.terminations for game in games) else (None, None, None)
        for agent, space in self._agents.items():
            timesteps = [
                Timestep(
                    game.observations.get(agent, _UNSEEN),
                    game.rewards.get(agent, idle[0]),
                    game.terminations.get(agent, idle[1]),
                    game.truncations.get(agent, idle[2]),
                    game.infos.get(agent, {}),
                )
                for game in games
            ]
            part = batch.agents.add()
            self.encoder.value(part.agent, agent)
            encode_tensor(part.alive, np.array([agent in game.live for game in games]))
            self._write_timesteps(part.columns, space, timesteps, hasher)


def _feed_columns(hasher: Hasher, columns: Columns) -> None:
    feed(hasher, (columns.observations, columns.rewards, columns.terminated, columns.truncated))
