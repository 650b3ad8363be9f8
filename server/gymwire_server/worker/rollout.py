"""Plays action sequences from saved states, on environments that belong to no slot."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from gymwire.errors import AtCapacity, InvalidRequest
from gymwire.v1 import service_pb2 as pb
from gymwire.v1 import snapshots_pb2
from gymwire.wire.actions import check_batch
from gymwire.wire.status import slot_error
from gymwire.wire.timesteps import Game, Timestep
from gymwire.wire.values import Decoder, Encoder
from gymwire_server.blocks import Blocks, Draft, Payloads, decode_blocks, payloads_of
from gymwire_server.worker.batched_host import BatchedHost
from gymwire_server.worker.copying import detached
from gymwire_server.worker.host import Host, failure_of
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.requests import checked_seeds
from gymwire_server.worker.trajectories import Trajectory, write_trajectories

_STEP = snapshots_pb2.Operation.VERB_STEP


class Rollout:
    """One shard's share of a rollout."""

    def __init__(self, host: Host, request: pb.RolloutRequest, numbers: range, decoder: Decoder) -> None:
        self._host, self._request = host, request
        self._settings = host.factory.context.settings
        self._driver = host.factory.driver
        self._takes_turns = host.factory.api.traits.takes_turns
        is_game = host.factory.api.traits.has_agents
        self._agents = host.factory.api.possible_agents(host.env(0))
        if is_game and not self._agents:
            raise InvalidRequest("a rollout needs a game that lists its possible_agents")
        self._seeds = checked_seeds(decoder.values(request.seeds[numbers.start : numbers.stop]))
        self._kept_bytes = 0
        self._keeps_results = request.observations or request.infos
        # Random actions are valid by construction. A game's actions depend on its state, so each is checked.
        self._actions_are_checked = not is_game
        if request.HasField("actions"):
            plans = decoder.value(request.actions)
            self._sequences = [Trajectory(number, planned=plans[number]) for number in numbers]
            self._actions_are_checked = not is_game and self._are_all_valid(
                plans[numbers.start : numbers.stop]
            )
        else:
            seed = request.policy_seed
            self._sequences = [
                Trajectory(number, generator=np.random.default_rng([seed, number])) for number in numbers
            ]

    def _are_all_valid(self, plans: Any) -> bool:
        """Checks an array of plans at once. False is no refusal: the invalid actions may be unused padding."""
        if not isinstance(plans, np.ndarray) or not plans.size:
            return False
        actions = plans.reshape(-1, *plans.shape[2:])
        try:
            check_batch(self._host.env(0).action_space, actions, len(actions), str)
        except InvalidRequest:
            return False
        return True

    def play(self, starts: Blocks, ends: Draft) -> Work[None]:
        blocks, payloads = decode_blocks(starts)
        sequences = self._sequences
        seeds = self._seeds or [None] * len(sequences)
        if isinstance(self._host, BatchedHost):
            plan = dataclasses.replace(self._host.plan, slots=range(len(sequences)))
            self._host = BatchedHost(self._host.factory.context, plan)
            yield from self._host.build()
            yield from self._start(sequences, blocks, payloads, seeds)
            yield from self._play_together(sequences)
            if self._request.end_states:
                yield from self._host.save(range(len(sequences)), ends)
            return
        for index, sequence in enumerate(sequences):
            own = index if len(blocks) > 1 else 0
            own_payloads = payloads if len(blocks) == 1 else payloads_of([starts[own]])
            yield from self._start([sequence], [blocks[own]], own_payloads, seeds[index : index + 1])
            if self._agents:
                yield from self._play_together([sequence])
            else:
                yield from self._play_alone(sequence)
            if self._request.end_states:
                yield from self._host.save([0], ends)
        yield from self._host.check_unshared()

    def _start(
        self, sequences: list[Trajectory], blocks: Sequence[Any], payloads: Payloads, seeds: list[Any]
    ) -> Work[None]:
        host, everyone = self._host, range(len(sequences))
        commit = yield from host.stage(everyone, blocks, payloads, seeds)
        commit()
        starts = host.listed(host.observe(everyone))
        for sequence, last, phase in zip(sequences, starts, host.phases(everyone), strict=True):
            if phase not in (snapshots_pb2.PHASE_RUNNING, snapshots_pb2.PHASE_DONE):
                raise InvalidRequest(f"sequence {sequence.number} starts from a slot that needs a reset")
            sequence.last = last
            sequence.over = phase == snapshots_pb2.PHASE_DONE
            if self._takes_turns:
                yield from self._pass_finished_agents(sequence)

    def _play_alone(self, sequence: Trajectory) -> Work[None]:
        """One agent in one environment. A step can take 10 us, so this loop does little else."""
        if sequence.over:
            return
        host, planned, pulse = self._host, sequence.planned, self._host.factory.context.pulse
        perform, beat, rewards = host.perform, pulse.beat, sequence.rewards
        needs_note = self._keeps_results or planned is None
        for step in range(self._horizon(sequence)):
            action = self._next_action(sequence, step) if planned is None else planned[step]
            if not self._actions_are_checked:
                self._check([sequence], [0], [action], step)
            if beat(0):
                yield from pulse.give_way(0)
            try:
                result = perform(0, _STEP, action)
            except BaseException as error:
                raise slot_error([failure_of(sequence.number, error)]) from None
            if needs_note or result.terminated or result.truncated:
                self._note(sequence, result)
                if sequence.over:
                    return
            else:
                rewards.append(result.reward)

    def _check(self, sequences: list[Trajectory], rows: list[int], actions: list[Any], step: int) -> None:
        try:
            self._host.check_step(rows, actions)
        except InvalidRequest as error:
            where = f"sequence {sequences[0].number}, " if len(sequences) == 1 else ""
            raise InvalidRequest(f"{where}step {step} of the rollout: {error}") from None

    def _play_together(self, sequences: list[Trajectory]) -> Work[None]:
        """Plays sequence i in row i of the host, all of them in lockstep."""
        host = self._host
        step = 0
        rows = list(range(len(sequences)))
        while rows := [
            row for row in rows if not sequences[row].over and step < self._horizon(sequences[row])
        ]:
            actions = [self._next_action(sequences[row], step) for row in rows]
            self._check(sequences, rows, actions, step)
            report = yield from host.step(rows, actions)
            if report.failures:
                numbers = dict(zip(host.plan.slots, (each.number for each in sequences), strict=False))
                raise slot_error(
                    [failure._replace(slot=numbers[failure.slot]) for failure in report.failures]
                )
            for row, result in zip(rows, host.listed(report), strict=True):
                self._note(sequences[row], result)
            if self._takes_turns:
                yield from self._pass_finished_agents(sequences[0])
            step += 1

    def _horizon(self, sequence: Trajectory) -> int:
        return self._request.max_steps if sequence.planned is None else len(sequence.planned)

    def _next_action(self, sequence: Trajectory, step: int) -> Any:
        if sequence.planned is not None:
            return sequence.planned[step]
        assert sequence.generator is not None
        sequence.moves.append(
            self._driver.random_action(self._host.env(0), sequence.last, sequence.generator)
        )
        return detached(sequence.moves[-1])

    def _note(self, sequence: Trajectory, result: Any) -> None:
        sequence.last = result
        if type(result) is Timestep:
            sequence.rewards.append(result.reward)
            if result.terminated or result.truncated:
                sequence.over = True
                sequence.terminated = result.terminated
                sequence.truncated = result.truncated
        else:
            sequence.rewards.append([result.rewards.get(agent, 0.0) for agent in self._agents])
            self._note_ending(sequence, result)
        if self._keeps_results:
            self._keep(sequence, result)

    def _keep(self, sequence: Trajectory, result: Any) -> None:
        if type(result) is Timestep:
            observation, info = result.observation, result.info
        else:
            observation, info = result.observations, result.infos
        seen = (observation if self._request.observations else None, info if self._request.infos else None)
        sequence.seen.append(detached(seen))
        self._kept_bytes += _size(seen)
        if self._kept_bytes > self._settings.max_tensor_bytes:
            raise AtCapacity(
                "the rollout's observations are larger than max_tensor_bytes", "max_tensor_bytes"
            )

    def _note_ending(self, sequence: Trajectory, game: Game) -> None:
        if all(game.terminations.get(agent) or game.truncations.get(agent) for agent in game.live):
            sequence.terminated = any(game.terminations.values())
            sequence.truncated = not sequence.terminated
            sequence.over = True

    def _pass_finished_agents(self, sequence: Trajectory) -> Work[None]:
        """Steps finished agents with None until a live one is in turn. These steps are not part of the sequence."""
        self._note_ending(sequence, sequence.last)
        while not sequence.over and self._driver.must_pass(sequence.last):
            report = yield from self._host.step([0], [None])
            if report.failures:
                raise slot_error([report.failures[0]._replace(slot=sequence.number)])
            sequence.last = self._host.listed(report)[0]
            self._note_ending(sequence, sequence.last)

    def write(self, response: pb.RolloutResponse, encoder: Encoder) -> None:
        write_trajectories(response, self._request, self._sequences, self._host.env(0), self._agents, encoder)


def _size(value: Any) -> int:
    """A rough count of the bytes that a value takes."""
    if isinstance(value, dict | list | tuple):
        return 64 + sum(map(_size, value.values() if isinstance(value, dict) else value))
    if isinstance(value, str | bytes):
        return 16 + len(value)
    return 16 + getattr(value, "nbytes", 0)
