"""Finds out how a spec can be saved, by saving it.

One run gives a script of operations and the digest of each result. Every experiment then plays that
script in another way that ought to change nothing, each in a process of its own.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple, TypeVar

import numpy as np

from gymwire.v1.snapshots_pb2 import PHASE_RUNNING, Operation
from gymwire_server import snapshot_methods
from gymwire_server.snapshot_methods.inspection import contents_of
from gymwire_server.snapshot_methods.objects import walk
from gymwire_server.snapshot_methods.variables import Variable
from gymwire_server.trial.isolation import ExperimentError, in_new_process
from gymwire_server.trial.jobs import Trial, Verdict
from gymwire_server.trial.playing import Player
from gymwire_server.trial.sandbox import Sandbox
from gymwire_server.trial.write_only import WriteOnly
from gymwire_server.worker.factory import Context, EnvFactory
from gymwire_server.worker.history import Birth
from gymwire_server.worker.slot import RESET

T = TypeVar("T")
# The script is played up to ten times while a user waits, so it must be short. The slot's own operations
# and the random ones each get this much time.
_HALF_SECONDS = 0.1
_MIN_OPERATIONS = 4
_MAX_RANDOM_OPERATIONS = 200
_COPY_AFTER_STEPS = (0, 3, 60)
_RANDOM_ACTION_SECONDS = 2.0
_SLOW_BUILD_SECONDS = 0.5


@dataclass
class Script:
    operations: list[bytes] = field(default_factory=list)
    digests: list[int] = field(default_factory=list)
    copies: dict[int, bytes] = field(default_factory=dict)
    """By the number of operations before each."""
    doubt: str = ""
    """Why a copy would miss some state."""
    copies_are_exact: bool = False
    """The copies were tried while the script was written, and repeated it."""
    service: str = ""
    variables: list[str] = field(default_factory=list)
    """The module and class variables that changed."""


class _TwoInstances(NamedTuple):
    are_independent: bool
    shared_file: str = ""
    have_state_files: bool = False
    write_files: bool = False


def judge(context: Context, sandbox: Sandbox, trial: Trial) -> Verdict:
    factory = EnvFactory(context, trial.spec, trial.own_arguments, trial.width)
    sandbox.adopt_files()
    try:
        return _Experiments(factory, sandbox, trial).verdict()
    except ExperimentError as error:
        return Verdict("unfinished", str(error))


class _Experiments:
    def __init__(self, factory: EnvFactory, sandbox: Sandbox, trial: Trial) -> None:
        self._factory, self._sandbox, self._trial = factory, sandbox, trial
        self._script = Script()

    def verdict(self) -> Verdict:
        try:
            self._script = script = self._run(self._write_script, add_random_steps=True)
        except ExperimentError:
            # The cause may have been a random action that the user would never send.
            self._script = script = self._run(self._write_script, add_random_steps=False)
        if not script.operations and not script.service:
            return Verdict("unfinished", "it has no operation to try")
        if script.service:
            return Verdict("shares_outside", f"it talks to {script.service}")
        if script.variables and (shared := self._variables_with_state()):
            return self._shares_process(f"it keeps state in the module or class variable {_names(shared)}")
        return dataclasses.replace(self._copy_or_replay(), harmless_variables=script.variables)

    def _copy_or_replay(self) -> Verdict:
        script = self._script
        problem = ""
        if not script.copies_are_exact:
            problem = script.doubt or self._try(self._copy_problem, within_episodes=False)
        if not problem:
            return Verdict("copies", f"restores and a fork repeated {len(script.operations)} operations")
        try:
            two = self._run(self._play_two_instances)
        except ExperimentError:
            two = _TwoInstances(are_independent=False)
        if two.shared_file:
            return Verdict("shares_outside", f"it keeps state in the file {two.shared_file}")
        if two.are_independent:
            return Verdict("replays", problem, has_private_files=two.have_state_files)
        if self._run(self._repeats, instances=1):
            if two.write_files:
                return Verdict(
                    "shares_outside", "two instances disturb each other through a file that they write"
                )
            where = f", through the variable {_names(script.variables)}" if script.variables else ""
            return self._shares_process(f"two instances in one process disturb each other{where}")
        # Even a lone instance gives other results each time, so a copy that differs may still be complete.
        if script.doubt:
            return Verdict("replays", problem, has_private_files=two.have_state_files, randomness="steps")
        if self._try(self._copy_problem, within_episodes=True):
            return Verdict("copies", "two runs with the same seed and actions differ", randomness="steps")
        return Verdict(
            "copies", "restores and a fork repeated the rest of their episodes", randomness="resets"
        )

    def _shares_process(self, reason: str) -> Verdict:
        try:
            return Verdict("shares_process", reason, restarts=self._run(self._repeats, instances=2))
        except ExperimentError:
            return Verdict("shares_process", reason)

    def _variables_with_state(self) -> list[str]:
        changing = self._run(self._variables_beyond_caches)
        if changing and self._try(self._reads_variables, changing):
            return changing
        return []

    def _run(self, experiment: Callable[..., T], *arguments: object, **keywords: object) -> T:
        return in_new_process(self._sandbox, functools.partial(experiment, *arguments, **keywords))

    def _try(self, experiment: Callable[..., str], *arguments: object, **keywords: object) -> str:
        """Runs an experiment that says what went wrong, if anything did."""
        try:
            return self._run(experiment, *arguments, **keywords)
        except ExperimentError as error:
            return f"a trial of a copy failed: {error}"

    def _player(self, birth: Birth | None = None) -> Player:
        return Player(self._factory, birth or self._trial.birth, self._sandbox)

    # The methods below each run in a new process.

    def _write_script(self, add_random_steps: bool) -> Script:
        """The slot's own operations, and then random ones."""
        started = perf_counter()
        player, script, sandbox = self._player(), Script(), self._sandbox
        is_slow_to_build = perf_counter() - started > _SLOW_BUILD_SECONDS
        slot, knowledge = player.slot, self._factory.knowledge
        started, slowest, generator = perf_counter(), 0.0, np.random.default_rng(0)
        points = itertools.count()

        def add(operation: bytes, timeout: float | None = None) -> None:
            digest = player.play(operation, timeout)
            if sandbox.refusal is None:
                script.operations.append(operation)
                script.digests.append(digest)
                if slot.phase == PHASE_RUNNING and next(points) in _COPY_AFTER_STEPS:
                    self._take_copy(player, script)

        def is_over(count: int) -> bool:
            uses_service = slot.footprint is not None and bool(slot.footprint.service())
            late = count >= _MIN_OPERATIONS and perf_counter() - started > _HALF_SECONDS
            return bool(uses_service or sandbox.refusal or late)

        for count, operation in enumerate(self._trial.operations):
            if is_over(count):
                break
            before = perf_counter()
            add(operation)
            slowest = max(slowest, perf_counter() - before)
        started, sandbox.plays_randomly = perf_counter(), True
        if add_random_steps:
            for count in range(_MAX_RANDOM_OPERATIONS):
                # The sandbox cannot stop what a child process does with a random action.
                if is_over(count) or (slot.footprint is not None and slot.footprint.has_child):
                    break
                chosen = player.random_operation(generator, restart=count == _MAX_RANDOM_OPERATIONS // 2)
                if chosen is None:
                    break
                add(chosen, _RANDOM_ACTION_SECONDS + 10 * slowest)
        sandbox.plays_randomly = False
        knowledge.inspect_again(slot.env)
        script.variables = sorted(knowledge.changed_variables(thorough=True))
        script.doubt = sandbox.original(script.doubt or knowledge.obstacle or slot.doubt())
        script.service = slot.footprint.service() if slot.footprint is not None else ""
        self._note_refusal(script)
        # To save a slow build, try the copies on this instance. That is valid only if it has left no trace
        # in the process or in files.
        if is_slow_to_build and not (
            script.doubt or script.service or script.variables or sandbox.has_made_files()
        ):
            self._script = script
            script.copies_are_exact = not self._copy_problem(within_episodes=False, parent=player)
        player.close()
        return script

    def _take_copy(self, player: Player, script: Script) -> None:
        try:
            script.copies[len(script.operations)] = player.copy()
        except snapshot_methods.StateError:
            script.doubt = snapshot_methods.obstacle_to(self._factory.knowledge.method, player.slot.env)

    def _note_refusal(self, script: Script) -> None:
        if self._sandbox.refusal is None:
            return
        kind, name = self._sandbox.refusal
        if kind == "file" or self._factory.knowledge.saves_itself:
            raise PermissionError(f"it would have used {name}")
        if kind == "service":
            script.service = name
        else:
            script.doubt = script.doubt or "it starts child processes"

    def _copy_problem(self, within_episodes: bool, parent: Player | None = None) -> str:
        """Restores each copy, latest first, so that state which a copy misses has moved on."""
        script, parent = self._script, parent or self._player(Birth.fresh())
        for start in sorted(script.copies, reverse=True):
            players = [parent]
            if start == min(script.copies):
                players.insert(0, self._player(Birth.fresh()))
            for player in players:
                player.restore(script.copies[start])
            for operation, digest in zip(script.operations[start:], script.digests[start:], strict=True):
                if within_episodes and Operation.FromString(operation).verb == RESET:
                    break
                if any(player.play(operation) != digest for player in players):
                    return "in a trial, a copy of its attributes gave other results"
        return ""

    def _play_two_instances(self) -> _TwoInstances:
        """Builds a second instance in mid-run, steps the two in turn, and closes it while the first goes on."""
        script, first = self._script, self._player()
        operations, lead = script.operations, min(2, len(script.operations) - 1)
        digests = first.play_all(operations[:lead])
        second = self._player()
        second_digests = []
        for index in range(max(1, len(operations) - lead - _MIN_OPERATIONS)):
            second_digests.append(second.play(operations[index]))
            digests += first.play_all(operations[lead + index : lead + index + 1])
        second.close()
        digests += first.play_all(operations[len(digests) :])
        first.close()
        independent = digests == script.digests and second_digests == digests[: len(second_digests)]
        ours, theirs = first.slot.footprint, second.slot.footprint
        if ours is None or theirs is None:
            return _TwoInstances(independent)
        shared_file = self._sandbox.original(min(ours.state_files & theirs.state_files, default=""))
        return _TwoInstances(
            are_independent=independent,
            shared_file=shared_file,
            have_state_files=bool(ours.state_files),
            write_files=ours.has_written,
        )

    def _repeats(self, instances: int) -> bool:
        """Whether each of so many instances, one after another, gives the script's results."""
        for _ in range(instances):
            player = self._player()
            digests = player.play_all(self._script.operations)
            player.close()
            if digests != self._script.digests:
                return False
        return True

    def _variables_beyond_caches(self) -> list[str]:
        """The changed variables that are not caches.

        A cache is full after one run, so a second run leaves it alone and gives the same results. A variable
        that holds a number never counts as a cache.
        """
        knowledge, player = self._factory.knowledge, self._player()
        repeats = player.play_all(self._script.operations) == self._script.digests
        knowledge.inspect_again(player.slot.env)
        changed = self._variables(self._script.variables)
        changing = {variable.label for variable in changed if variable.holds_a_number()}
        for variable in changed:
            variable.has_changed(thorough=True)
            variable.accept_change()
        second = self._player()
        for index, operation in enumerate(self._script.operations):
            if second.play(operation) != self._script.digests[index] and repeats:
                return self._script.variables
            if index < 20 or index % 10 == 0 or index == len(self._script.operations) - 1:
                changing |= {variable.label for variable in changed if variable.has_changed(thorough=True)}
        player.close()
        second.close()
        return sorted(changing)

    def _reads_variables(self, labels: list[str]) -> str:
        """A reason if any operation uses what an earlier one left in these variables; or an empty string."""
        first_run = self._player()
        first_run.play_all(self._script.operations)
        self._factory.knowledge.inspect_again(first_run.slot.env)
        first_run.close()
        variables, stand_in = self._variables(labels), WriteOnly()

        def replace() -> None:
            for variable in variables:
                variable.write(stand_in)

        # Before the constructor too, which may keep a variable's object as an attribute.
        replace()
        player = self._player()
        for operation, digest in zip(self._script.operations, self._script.digests, strict=True):
            replace()
            differs = player.play(operation) != digest
            results = walk([((), player.slot.last)])
            if differs or stand_in.reads or any(part is stand_in for _, part in results):
                return "they are read"
        return "they are kept" if any(part is stand_in for _, part in contents_of(player.slot.env)) else ""

    def _variables(self, labels: list[str]) -> list[Variable]:
        return [variable for variable in self._factory.knowledge.variables if variable.label in labels]


def _names(labels: list[str]) -> str:
    return ", ".join(f"`{label}`" for label in labels[:3])
