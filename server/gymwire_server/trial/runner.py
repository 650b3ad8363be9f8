"""A worker's side of trials: starts their process, and waits for it on a thread of its own."""

from __future__ import annotations

import logging
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, TypeVar

from gymwire._portable import module_command
from gymwire_server.signing import Signer
from gymwire_server.trial.jobs import CutCheck, Job, Trial, Verdict, Verification
from gymwire_server.trial.verdicts import Verdicts
from gymwire_server.worker.child_processes import withhold
from gymwire_server.worker.evidence import EpisodeEvidence
from gymwire_server.worker_settings import WorkerSettings

log = logging.getLogger("gymwire")
T = TypeVar("T")
_IMPORT_SECONDS = 120
# The process stays for a while after a job. Starting one takes a second or more, and a tree search that
# crosses resets asks for many cuts in a row.
_LINGER_SECONDS = 10


class TrialError(Exception):
    """The trial process gave no answer."""


class _Process:
    def __init__(self, settings: WorkerSettings, signer: Signer) -> None:
        self._timeout = _IMPORT_SECONDS + settings.max_replay_seconds + settings.step_timeout
        self._connection, theirs = Pipe()
        withhold(self._connection)
        with theirs:
            self._process = subprocess.Popen(
                [*module_command("gymwire_server.trial"), str(os.getpid()), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                # If the environment's output showed, users would think that their steps had run twice.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._connection.send((settings, signer, list(sys.path)))

    def ask(self, job: Job) -> Any:
        self._connection.send(job)
        if not self._connection.poll(self._timeout):
            raise TrialError("its process hung")
        answer = self._connection.recv()
        if isinstance(answer, str):
            raise TrialError(answer)
        return answer

    def close(self) -> None:
        """On SIGTERM the process removes its files, and ends all that it started."""
        self._connection.close()
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


class Trials:
    """Runs one job at a time. The process ends soon after the last."""

    def __init__(self, settings: WorkerSettings, signer: Signer, verdicts: Verdicts) -> None:
        self._settings, self._signer, self._verdicts = settings, signer, verdicts
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._process: _Process | None = None

    def judge(self, key: bytes, trial: Trial) -> Future[Verdict]:
        def find_verdict() -> Verdict:
            with self._verdicts.locked(key):
                if (verdict := self._verdicts.read(key)) is None:
                    verdict = self._run_trial(trial)
                    self._verdicts.write(key, verdict)
            return verdict

        return self._submit(find_verdict)

    def check_cut(self, check: CutCheck) -> Future[tuple[EpisodeEvidence, int]]:
        return self._submit(lambda: self._ask(check))

    def verify(self, verification: Verification, processes: int) -> Future[list[list[int]]]:
        """Gives the digests of so many new processes, which differ in addresses and in how they hash text."""

        def play() -> list[list[int]]:
            runs = []
            for _ in range(processes):
                self._close_process()
                runs += self._ask(verification)
            return runs

        return self._submit(play)

    def _run_trial(self, trial: Trial) -> Verdict:
        try:
            verdict: Verdict = self._ask(trial)
        except TrialError as error:
            verdict = Verdict("unfinished", str(error))
        log.debug("the trial of %s: %s", trial.spec.id, verdict)
        return verdict

    def _ask(self, job: Job) -> Any:
        try:
            if self._process is None:
                self._process = _Process(self._settings, self._signer)
            return self._process.ask(job)
        except (OSError, EOFError, TrialError) as error:
            self._close_process()
            raise TrialError(str(error) or "its process died") from None

    def _close_process(self) -> None:
        if self._process is not None:
            self._process.close()
            self._process = None

    def _submit(self, job: Callable[[], T]) -> Future[T]:
        result: Future[T] = Future()
        self._queue.put((job, result))
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="trials", daemon=True)
            self._thread.start()
        return result

    def _serve(self) -> None:
        while True:
            try:
                job, result = self._queue.get(timeout=None if self._process is None else _LINGER_SECONDS)
            except queue.Empty:
                self._close_process()
                continue
            try:
                result.set_result(job())
            except Exception as error:
                result.set_exception(error)
