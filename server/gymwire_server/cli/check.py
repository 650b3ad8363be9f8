"""`gymwire check`: records a run, and replays it in every way that should give the same results."""

from __future__ import annotations

import importlib
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import asdict, dataclass
from typing import Any, Literal

from gymwire import Client, Snapshot
from gymwire._client import kind_name
from gymwire._snapshot import method_name
from gymwire.v1 import environments_pb2 as env_pb
from gymwire_server.cli.connection import connected, describe, make
from gymwire_server.cli.options import Environment, Servers
from gymwire_server.cli.players import PLAYERS, Player
from gymwire_server.cli.recording import Fault, Recording
from gymwire_server.cli.terminal import count, facts, show, show_json, text
from gymwire_server.policy import Policy
from gymwire_server.settings import load_settings
from gymwire_server.worker import catalog
from gymwire_server.worker_protocol import ResolvedSpec

# The pause between two runs, so that an environment that seeds itself from the clock gets another second.
_PAUSE_SECONDS = 1.0
# The order of a set may matter only now and then, so an environment that holds one gets longer runs.
_STEPS_WITH_A_SET = 3000
_FOLDERS_NOTE = (
    "its files are checked only as far as its results show them. Each instance has another folder, so results "
    "that hold the folder's path differ between runs"
)
_STYLES = {"pass": "bold green", "FAIL": "bold red", "skip": "bold yellow", "note": "bold yellow"}


@dataclass(frozen=True)
class Finding:
    check: str
    result: Literal["pass", "fail", "skip", "note"]
    evidence: str
    step: int | None = None
    field: str | None = None


class _Checks:
    """The checks of one environment. Each returns a line of evidence, or raises `Fault`."""

    def __init__(
        self, client: Client, servers: Servers, environment: Environment, description: env_pb.Description
    ) -> None:
        self._client, self._servers = client, servers
        self._environment, self._description = environment, description
        self._run = Recording()

    def findings(self, steps: int, seed: int) -> Iterator[Finding]:
        ran = _attempt("runs", lambda: self._runs(steps, seed))
        yield ran
        if ran.result == "fail":
            return
        repeats = _attempt("deterministic", lambda: self._repeats(steps, seed))
        yield repeats
        for note in self._description.snapshot_notes:
            yield Finding("snapshots", "note", note)
        if self._description.has_directories:
            yield Finding("folders", "note", _FOLDERS_NOTE)
        for field, difference in self._run.varying_infos.items():
            advice = f"between equal runs, {difference}. An info may hold the clock, so this one is left out"
            yield Finding("infos", "note", advice, field=field)
        is_deterministic = repeats.result == "pass"
        yield _attempt("travels whole", lambda: self._travels(is_deterministic))
        if is_deterministic:
            yield _attempt("restores exactly", self._restores)
        else:
            yield Finding("restores exactly", "skip", "this can be judged only once runs repeat")

    @contextmanager
    def _remote(self, seed: int = 0, own_process: bool = False) -> Iterator[Player]:
        kind = self._description.kind
        env = make(self._client, self._environment, kind, process_per_slot=own_process, failover=False)
        with closing(env):
            yield PLAYERS[kind](env, seed)

    def _runs(self, steps: int, seed: int) -> str:
        with self._remote(seed) as player:
            self._run.record(player, steps, seed)
        resets = count(len(self._run.moves) - steps - 1, "unseeded reset")
        return f"{count(steps, 'random step')} from seed {seed}, with {resets}"

    def _repeats(self, steps: int, seed: int) -> str:
        earliest = time.monotonic() + _PAUSE_SECONDS
        with self._remote(own_process=True) as player:
            time.sleep(max(0, earliest - time.monotonic()))
            self._run.replay(player, "in another process", lenient=True)
        with self._remote() as player:
            self._run.replay(player, "on a later copy", lenient=True)
        evidence = "the run repeats bit for bit in another process, and on a later copy"
        if not any("set of objects" in note for note in self._description.snapshot_notes):
            return evidence
        while steps < _STEPS_WITH_A_SET:
            steps = min(4 * steps, _STEPS_WITH_A_SET)
            longer = Recording()
            with self._remote(seed) as player:
                longer.record(player, steps, seed)
            with self._remote(own_process=True) as player:
                longer.replay(player, "in another process, on a longer run", lenient=True)
        return f"{evidence}; so does one of {count(steps, 'step')}"

    def _travels(self, is_deterministic: bool) -> str:
        if self._run.untransferable:
            raise next(iter(self._run.untransferable.values()))
        if not is_deterministic:
            return "every value arrived; only a run that repeats is also compared with a local copy"
        if self._servers.addresses:
            return "every value arrived; only an embedded server is also compared with a local copy"
        try:
            # What the environment prints must not get into the report.
            with redirect_stdout(sys.stderr):
                env = _build_here(self._servers, self._environment, self._description)
                if env is None:
                    return "every value arrived; a preset is not compared with a local copy"
                with closing(env):
                    self._run.replay(PLAYERS[self._description.kind](env), "with no server")
        except Fault:
            raise
        except Exception as error:
            raise Fault(f"with no server, it raised {type(error).__name__}: {error}") from None
        return "every value arrived, equal in value, type and dtype to a run with no server"

    def _restores(self) -> str:
        run, last = self._run, len(self._run.moves) - 1
        ends = [index for index in run.episode_ends if index < last]
        # The points are restored out of order, so that state which a snapshot misses is not right by luck.
        points = list(dict.fromkeys([2 * last // 3, last // 3 + 1, *ends[:1], 0]))
        files: dict[int, bytes] = {}
        with self._remote() as player:

            def save(index: int) -> None:
                if index in points:
                    files[index] = player.env.snapshot().to_bytes()

            run.replay(player, "while taking snapshots", after=save)
        with self._remote(own_process=True) as player:
            for index in points:
                label = f"after restoring {run.name_of(index)} in another process"
                with run.reporting_errors_at(index, "restoring in another process"):
                    restored = player.restore(Snapshot.from_bytes(files[index]))
                shared = [name for name in restored if name in run.outcomes[index]]
                expected = {name: run.outcomes[index][name] for name in shared}
                found = {name: restored[name] for name in shared}
                run.compare(index, expected, found, label)
                run.replay(player, label, start=index + 1)
        self._check_fork(points[0])
        steps = ", ".join(str(run.step_of(index)) for index in sorted(points))
        size = max(map(len, files.values()))
        return (
            f"snapshots of steps {steps} (up to {size:,} bytes) repeat the rest of the run in another process. "
            "So does a fork, and it leaves its parent alone"
        )

    def _check_fork(self, point: int) -> None:
        """Plays a fork to the end and closes it, in the middle of its parent's run."""
        run = self._run
        with self._remote() as parent:

            def play_fork(index: int) -> None:
                if index == point:
                    with closing(parent.env.fork()) as fork:
                        run.replay(PLAYERS[self._description.kind](fork), "in a fork", start=point + 1)

            run.replay(parent, f"in a parent that was forked at {run.name_of(point)}", after=play_fork)


def _build_here(servers: Servers, environment: Environment, description: env_pb.Description) -> Any:
    """The environment as the embedded server builds it, but in this process. None for a preset."""
    settings = load_settings(None, os.environ, {"imports": servers.imports} if servers.imports else {})
    if environment.id in settings.presets:
        return None
    for module in settings.imports:
        importlib.import_module(module)
    wrappers = [
        (Policy(settings.for_workers()).wrapper_path(name), own) for name, own in environment.wrappers
    ]
    spec = ResolvedSpec(
        id=description.id,
        kind=description.kind,
        arguments=environment.arguments,
        wrappers=wrappers,
        native_vector=False,
        rebuild_on_reset=False,
        asked=b"",
    )
    return catalog.build(spec, catalog.load_registration(spec), environment.arguments)


def _attempt(check: str, test: Callable[[], str]) -> Finding:
    try:
        with warnings.catch_warnings():
            # The server warns of values that cannot travel, which have their own finding.
            warnings.filterwarnings("ignore", ".*an Untransferable stands")
            return Finding(check, "pass", test())
    except Fault as fault:
        return Finding(check, "fail", evidence=str(fault), step=fault.step, field=fault.field)


def run(servers: Servers, environment: Environment, steps: int, seed: int, as_json: bool) -> bool:
    """Runs the checks and prints their findings. Returns True if none failed."""
    findings = []
    with connected(servers) as client:
        description = describe(client, environment, reset=True)
        subject = {
            "id": description.id,
            "kind": kind_name(description.kind),
            "snapshot_method": method_name(description.snapshot_method),
            "snapshot_reason": description.snapshot_reason,
            "snapshot_basis": description.snapshot_basis,
        }
        if not as_json:
            show(text("{id} ({kind}), snapshot method {snapshot_method}".format(**subject), "bold"))
        for finding in _Checks(client, servers, environment, description).findings(steps, seed):
            findings.append(finding)
            if not as_json:
                result = "FAIL" if finding.result == "fail" else finding.result
                heading = text("") + text(result, _STYLES[result]) + text(f"  {finding.check:16}")
                show(facts([(heading, finding.evidence)]))
    passed = all(finding.result != "fail" for finding in findings)
    if as_json:
        show_json({**subject, "passed": passed, "findings": list(map(asdict, findings))})
    return passed
