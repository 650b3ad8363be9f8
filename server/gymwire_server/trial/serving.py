"""A trial process's side of its connection: takes jobs from the worker, and answers them."""

from __future__ import annotations

import importlib
import os
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from gymwire_guest.lifetime import die_with
from gymwire_server.policy import Policy
from gymwire_server.trial.experiments import judge
from gymwire_server.trial.isolation import allow_seconds, in_new_process
from gymwire_server.trial.jobs import Job, Trial, Verification
from gymwire_server.trial.sandbox import Sandbox
from gymwire_server.trial.verification import verify
from gymwire_server.worker.child_processes import confine_children
from gymwire_server.worker.cut_checks import check_cut
from gymwire_server.worker.factory import Context, EnvFactory
from gymwire_server.worker.pulse import Pulse, finish
from gymwire_server.worker_protocol import PULSE_BYTES


def _answer(context: Context, sandbox: Sandbox, job: Job) -> object:
    if isinstance(job, Trial):
        return judge(context, sandbox, job)
    if isinstance(job, Verification):
        return verify(context, sandbox, job)
    factory = EnvFactory(context, job.spec, job.own_arguments, job.width)
    sandbox.adopt_files()

    def check() -> object:
        allow_seconds(context.settings.max_replay_seconds + context.settings.step_timeout)
        # Give the whole check a constructor's freedom. It builds several instances, and plays only
        # operations that the live slot has already run.
        sandbox.building = True
        return finish(check_cut(factory, 0, job))

    return in_new_process(sandbox, check)


def serve(connection: Connection, sandbox: Sandbox) -> None:
    settings, signer, path = connection.recv()
    sys.path.extend(entry for entry in path if entry not in sys.path)
    context = Context(settings, Policy(settings), signer, Pulse(bytearray(PULSE_BYTES)))
    while True:
        job = connection.recv()
        try:
            for module in settings.imports:
                importlib.import_module(module)
            sandbox.addresses = job.addresses
            answer = _answer(context, sandbox, job)
        except BaseException as error:
            connection.send(str(error) or type(error).__name__)
        else:
            connection.send(answer)


def main(parent: int, descriptor: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(descriptor, False)
    confine_children(descriptor)
    sandbox = Sandbox()

    def end(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sandbox.close()
        os.killpg(0, signal.SIGKILL)

    signal.signal(signal.SIGTERM, end)
    try:
        die_with(parent, signal.SIGTERM)
        with suppress(EOFError, ConnectionError):
            serve(Connection(descriptor), sandbox)
    finally:
        end()
