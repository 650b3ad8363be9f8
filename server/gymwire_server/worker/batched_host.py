"""Hosts an environment that has `Dynamics`, such as a built-in, as one batch of arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from gymwire.errors import InvalidRequest, SnapshotError, UnknownAttribute
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.v1 import snapshots_pb2 as pb
from gymwire.wire.batches import Columns
from gymwire.wire.digests import combined_digest
from gymwire.wire.infos import info_of_row
from gymwire.wire.snapshots import read_columns
from gymwire.wire.spaces import AnySpace
from gymwire.wire.tensors import Array
from gymwire.wire.timesteps import Game, Timestep
from gymwire.wire.values import ENCODER
from gymwire_envs.alignment import check_alignment
from gymwire_envs.batch import Batch, make_batch
from gymwire_guest import members
from gymwire_server.blocks import Draft, Payloads
from gymwire_server.worker import origins
from gymwire_server.worker.apis.driver import Result
from gymwire_server.worker.attributes import as_gymwire_errors, call_member, read_member
from gymwire_server.worker.factory import METHODS, Context, EnvFactory
from gymwire_server.worker.host import (
    Actions,
    PerSlot,
    Report,
    Rows,
    Stacked,
    Trouble,
    Warnings,
    construction_error,
    failure_of,
    pick_actions,
)
from gymwire_server.worker.pulse import Work
from gymwire_server.worker.saving import ANY_USE, SALVAGE, Purpose
from gymwire_server.worker.trust import Assessment
from gymwire_server.worker_protocol import ShardPlan

_MODES: dict[int, AutoresetMode] = {
    env_pb.AUTORESET_NEXT_STEP: AutoresetMode.NEXT_STEP,
    env_pb.AUTORESET_SAME_STEP: AutoresetMode.SAME_STEP,
    env_pb.AUTORESET_DISABLED: AutoresetMode.DISABLED,
}
_VERSIONS = {"gymwire": metadata.version("gymwire")}


class BatchedHost:
    has_directories = False

    def __init__(self, context: Context, plan: ShardPlan) -> None:
        self.plan = plan
        self._context = context
        self.warnings = Warnings()
        self.factory = EnvFactory(context, plan.spec, {})
        self.factory.origin.versions.update(_VERSIONS)
        self.factory.origin.method = METHODS["clone_state"]
        self.factory.origin.identity = self.factory.fitter.identity(any_number_type=False)
        # By row: PHASE_FAILED, PHASE_LOST, or 0 for a healthy slot. The batch itself does not track these.
        self._marks = np.full(len(plan.slots), pb.PHASE_LOST if plan.lost else 0, np.uint8)
        self._extras: dict[int, dict[str, Any]] = {}
        """By row: attributes that a client has added, which the dynamics never read."""

    def build(self) -> Work[None]:
        plan, arguments, knowledge = self.plan, dict(self.factory.arguments), self.factory.knowledge
        yield from self._context.pulse.enter(plan.slots.start)
        arguments.pop("disable_env_checker", None)
        try:
            if isinstance(arguments.get("seed"), int | np.integer):
                arguments["seed"] += plan.slots.start
            mode = _MODES.get(plan.autoreset)

            def make(count: int, autoreset_mode: AutoresetMode | None = AutoresetMode.NEXT_STEP) -> Batch:
                return make_batch(
                    self.factory.registration, count, autoreset_mode=autoreset_mode, **arguments
                )

            self._batch = make(len(plan.slots), autoreset_mode=mode)
            if not (knowledge.is_tested or knowledge.is_aligned):
                check_alignment(make)
                knowledge.is_aligned = True
        except BaseException as error:
            raise construction_error(plan, plan.slots.start, error) from None
        self._batch.first_slot = plan.slots.start

    def env(self, row: int) -> Any:
        return self._batch.view(row)

    def as_built(self) -> Any:
        return self.env(0)

    def changed_spaces(self, rows: Rows, after_step: bool) -> list[env_pb.SlotSpaces]:
        return []

    def assess(self) -> tuple[Assessment, list[str]]:
        basis = "tested" if self.factory.knowledge.is_tested else "declared"
        return Assessment("clone_state", "its state is a few arrays", basis), []

    def finish_trial(self) -> Work[None]:
        yield from ()

    def _index(self, rows: Rows) -> Array | None:
        """The rows as the batch's methods take them: None for all."""
        return None if len(rows) == self._batch.num_slots else np.array(rows, np.intp)

    def _where(self, rows: Rows) -> Any:
        """The rows as an index into a NumPy array."""
        return slice(None) if len(rows) == self._batch.num_slots else np.array(rows, np.intp)

    def phases(self, rows: Rows) -> list[int]:
        started = np.where(self._batch.done, pb.PHASE_DONE, pb.PHASE_RUNNING)
        phases = np.where(self._batch.needs_reset, pb.PHASE_UNSPECIFIED, started)
        return np.where(self._marks, self._marks, phases)[self._where(rows)].tolist()  # type: ignore[no-any-return]

    def fail(self, rows: Rows) -> None:
        self._marks[self._where(rows)] = pb.PHASE_FAILED

    def needs_check(self) -> bool:
        batch = self._batch
        if batch.autoreset_mode is AutoresetMode.DISABLED and np.count_nonzero(batch.done):
            return True
        return bool(np.count_nonzero(self._marks) or np.count_nonzero(batch.needs_reset))

    def needs_review(self) -> bool:
        return False

    def review(self) -> Work[Trouble | None]:
        yield from ()
        return None

    def check_unshared(self) -> Work[None]:
        yield from ()

    def addresses(self) -> set[str]:
        return set()

    def has_fixed_files(self) -> bool:
        return False

    def check_reset(self, options: Any) -> None:
        try:
            self._batch.read_options(options)
        except ValueError as error:
            raise InvalidRequest(str(error)) from None

    def reset(self, rows: Rows, seeds: Sequence[Any], options: Any) -> Work[Report]:
        yield from self._context.pulse.enter(self.plan.slots.start)
        self._marks[self._where(rows)] = 0
        try:
            if isinstance(options, PerSlot):
                for row, seed, own in zip(rows, seeds, options, strict=True):
                    self._batch.reset_slots(self._index([row]), [seed], own)
                return self.observe(rows)
            observations, infos = self._batch.reset_slots(self._index(rows), seeds, options)
        except BaseException as error:
            return self._failed(rows, error)
        return self._report(rows, observations, infos=infos)

    def check_step(self, rows: Rows, actions: Actions) -> None:
        if np.count_nonzero(self._marks):
            rows, actions = self._without_lost(rows, actions)
        try:
            self._batch.check_actions(self._index(rows), self._stacked(actions))
        except ValueError as error:
            raise InvalidRequest(str(error)) from None

    def step(self, rows: Rows, actions: Actions) -> Work[Report]:
        if np.count_nonzero(self._marks) and self._marks[self._where(rows)].any():
            return (yield from self._step_with_lost(rows, actions))
        self._context.pulse.beat(self.plan.slots.start)
        try:
            results = self._batch.step_slots(self._index(rows), self._stacked(actions))
        except BaseException as error:
            return self._failed(rows, error)
        return self._report(rows, *results)

    def _failed(self, rows: Rows, error: BaseException) -> Report:
        """The dynamics may have changed any of the rows before they raised."""
        self.fail(rows)
        failure = failure_of(0, error)
        return Report([], [], [failure._replace(slot=self.plan.slots[row]) for row in rows])

    def _stacked(self, actions: Actions) -> Any:
        if isinstance(actions, Stacked):
            return actions.batch
        if self._batch.agents is None:
            return actions
        for action in actions:
            self.factory.driver.check(self.env(0), None, action, "")
        agents = [agent for agent in self._batch.agents if all(agent in action for action in actions)]
        return {agent: [action[agent] for action in actions] for agent in agents}

    def _without_lost(self, rows: Rows, actions: Actions) -> tuple[Rows, Actions]:
        kept = [index for index, row in enumerate(rows) if not self._marks[row]]
        return [rows[index] for index in kept], pick_actions(self, actions, kept)

    def _step_with_lost(self, rows: Rows, actions: Actions) -> Work[Report]:
        """Lost slots report a truncation, and the others step."""
        driver, lost = self.factory.driver, [row for row in rows if self._marks[row]]
        others, actions = self._without_lost(rows, actions)
        results: dict[int, Result] = {}
        failures = []
        if others:
            stepped = yield from self.step(others, actions)
            results.update(zip(stepped.rows, self.listed(stepped), strict=True))
            failures += stepped.failures
        restarted = yield from self.reset(lost, [None] * len(lost), None)
        for row, fresh in zip(restarted.rows, self.listed(restarted), strict=True):
            results[row] = driver.as_step(fresh, lost=True)
            if self._batch.autoreset_mode is AutoresetMode.SAME_STEP:
                results[row] = driver.with_final(results[row], fresh)
            else:
                self._batch.done[row] = True
        return Report(
            sorted(results), [results[row] for row in sorted(results)], failures + restarted.failures
        )

    def observe(self, rows: Rows) -> Report:
        observations, infos = self._batch.observe_slots(self._index(rows))
        return self._report(rows, observations, infos=infos)

    def _report(
        self,
        rows: Rows,
        observations: Any,
        rewards: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        infos: Any = None,
    ) -> Report:
        """In a game, each part is a dict by agent. A reset has no rewards or flags."""
        if self._batch.agents is None:
            return Report(rows, Columns(observations, rewards, terminated, truncated, infos))
        alive = ~(self._batch.done | self._batch.needs_reset)[self._where(rows)]
        by_agent = {}
        for agent in self._batch.agents:
            columns = Columns(observations[agent], infos=infos[agent] if infos else {}, alive=alive)
            if rewards is not None:
                columns.rewards = rewards[agent]
                columns.terminated = terminated[agent]
                columns.truncated = truncated[agent]
            by_agent[agent] = columns
        return Report(rows, by_agent)

    def listed(self, report: Report) -> list[Result]:
        results, env = report.results, self.env(0)
        if isinstance(results, list):
            return results
        if isinstance(results, Columns):
            return [*_timesteps(results, env.observation_space)]
        games = [Game([]) for _ in report.rows]
        for agent, columns in results.items():
            assert columns.alive is not None
            own = _timesteps(columns, env.observation_space(agent))
            for game, alive, timestep in zip(games, columns.alive, own, strict=True):
                if alive:
                    game.live.append(agent)
                game.observations[agent], game.infos[agent] = timestep.observation, timestep.info
                if timestep.reward is not None:
                    game.rewards[agent], game.terminations[agent], game.truncations[agent] = timestep[1:4]
        return [*games]

    def perform(self, row: int, verb: pb.Operation.Verb, *arguments: Any) -> Any:
        env, driver = self.env(row), self.factory.driver
        if verb == pb.Operation.VERB_RENDER:
            return env.render()
        name, extras = arguments[0], self._extras.get(row, {})
        if verb != pb.Operation.VERB_SET:
            if name.partition(".")[0] in ("np_random", "np_random_seed"):
                # The view would create a generator from the OS's entropy, unrelated to the slot's seed.
                raise UnknownAttribute(f"{self.plan.spec.id} runs as one batch, whose slots have no {name}")
            with as_gymwire_errors():
                found = members.find(
                    lambda first: extras[first] if first in extras else driver.get(env, first), name
                )
            if "." in name and verb == pb.Operation.VERB_CALL and callable(found):
                raise InvalidRequest(
                    f"the slots of {self.plan.spec.id} share {name!r}, so it can only be read"
                )
            return read_member(found) if verb == pb.Operation.VERB_GET else call_member(found, *arguments[1:])
        if _sets_state(env, name):
            return driver.set(env, name, arguments[1])
        if "." in name or hasattr(env, name):
            raise InvalidRequest(f"{name!r} of {self.plan.spec.id} cannot be set")
        self._extras[row] = extras | {name: arguments[1]}
        return None

    def save(self, rows: Rows, snapshot: Draft, purpose: Purpose = ANY_USE) -> Work[None]:
        if purpose == SALVAGE:
            raise SnapshotError("a built-in that runs as one batch has nothing to salvage")
        yield from self._context.pulse.enter(self.plan.slots.start)
        block = snapshot.add_block(origin=self.factory.origin, count=len(rows))
        state = self._batch.get_state(self._index(rows))
        if not self.factory.knowledge.is_tested:
            try:
                self._batch.check_state(state, len(rows))
            except ValueError as error:
                problem = f"its dynamics have reached a state that they would refuse to restore: {error}"
                raise SnapshotError(f"{self.plan.spec.id} cannot be saved: {problem}") from None
        columns = {**state, "mark": self._marks[self._where(rows)]}
        if self._extras:
            columns["extras"] = np.fromiter((self._extras.get(row, {}) for row in rows), object)
        ENCODER.value(block.columns, columns)
        if purpose == ANY_USE and len(rows) == 1:
            block.key = combined_digest(block.SerializeToString(deterministic=True))

    def stage(
        self, rows: Rows, blocks: Sequence[pb.Block], payloads: Payloads, seeds: Sequence[Any]
    ) -> Work[Callable[[], None]]:
        parts = []
        extras: list[Any] = []
        for block in blocks:
            yield from self._context.pulse.enter(self.plan.slots.start)
            self.factory.check_fit(block.origin)
            origins.check_layout(self.factory.spec, block)
            columns = read_columns(block, self._context.settings.max_decompressed_bytes)
            marks = columns.pop("mark", None)
            extras.extend(columns.pop("extras", [{}] * block.count))
            try:
                self._batch.check_state(columns, block.count)
                if (
                    marks is None
                    or marks.ndim != 1
                    or not set(marks.tolist()) <= {0, pb.PHASE_FAILED, pb.PHASE_LOST}
                ):
                    raise ValueError("its marks are invalid")
                if not all(isinstance(own, dict) for own in extras[-block.count :]):
                    raise ValueError("its added attributes are invalid")
            except ValueError as error:
                raise SnapshotError(f"the snapshot is altered: {error}") from None
            parts.append(columns | {"mark": marks})
        state = parts[0]
        if len(parts) > 1:
            state = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        seeded = [(row, seed) for row, seed in zip(rows, seeds, strict=True) if seed is not None]

        def commit() -> None:
            # A state of one row broadcasts to all.
            self._marks[self._where(rows)] = state.pop("mark")
            self._batch.set_state(self._index(rows), state)
            if self._extras or any(extras):
                restored = self._extras | dict(zip(rows, itertools.cycle(extras)))
                self._extras = {row: own for row, own in restored.items() if own}
            if seeded:
                self._batch.reseed_slots(np.array([row for row, _ in seeded]), [seed for _, seed in seeded])

        return commit

    def for_each(self, work_for: Callable[[int], Work[None]], items: Sequence[int]) -> Work[None]:
        for item in items:
            yield from work_for(item)

    def close(self) -> Work[None]:
        yield from ()


def _sets_state(env: Any, name: str) -> bool:
    """A built-in's own setters write into the batch. Inherited ones change only the view, which is not saved."""
    setter = getattr(getattr(type(env), name, None), "fset", None)
    return setter is not None and setter.__module__.startswith("gymwire_envs.")


def _timesteps(columns: Columns, space: AnySpace) -> list[Timestep]:
    """Rows in the types that a single built-in environment gives."""
    observations = columns.observations
    observations = observations.tolist() if isinstance(space, spaces.Discrete) else list(observations)
    count = len(observations)
    outcome = (columns.rewards, columns.terminated, columns.truncated)
    flat = [[None] * count if column is None else column.tolist() for column in outcome]
    infos = [info_of_row(columns.infos, row) for row in range(count)]
    return [Timestep(*parts) for parts in zip(observations, *flat, infos, strict=True)]
