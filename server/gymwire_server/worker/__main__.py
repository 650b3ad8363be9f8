"""Starts a worker. The front passes its own process id, and then the `Descriptors`."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import socket
import sys
from contextlib import suppress

from gymwire_guest.lifetime import die_with
from gymwire_server.loading import collector_paused
from gymwire_server.worker.child_processes import confine_children


def main(parent: int, *numbers: int) -> None:
    # Before the slow imports, during which the front may die.
    die_with(parent)
    with collector_paused():
        from gymwire_server.logs import configure_logging
        from gymwire_server.policy import Policy
        from gymwire_server.shared_memory.counters import Counters
        from gymwire_server.shared_memory.episode_table import EpisodeTable
        from gymwire_server.shared_memory.files import map_file
        from gymwire_server.shared_memory.shard_table import ShardTable
        from gymwire_server.trial.runner import Trials
        from gymwire_server.trial.verdicts import Verdicts
        from gymwire_server.worker.factory import Context
        from gymwire_server.worker.jobs import Jobs
        from gymwire_server.worker.loop import Worker
        from gymwire_server.worker.output import capture_output
        from gymwire_server.worker.owners import owners
        from gymwire_server.worker.pipe import Pipe
        from gymwire_server.worker.pulse import Pulse
        from gymwire_server.worker_protocol import ERRORS, PULSE_BYTES, STARTED, Descriptors

    descriptors = Descriptors(*numbers)
    for descriptor in descriptors:
        # An environment's child process must not hold a socket open after a crash.
        os.set_inheritable(descriptor, False)
    confine_children(*descriptors)
    # A `KeyboardInterrupt` from outside could come in the middle of any record, and pass for an environment's.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    pipe = Pipe(socket.socket(fileno=descriptors.pipe))
    handoffs = socket.socket(fileno=descriptors.handoffs)
    memory = map_file(descriptors.pulse_and_counters)
    pulse = Pulse(memory[:PULSE_BYTES])
    owners.follow(pulse)
    with suppress(EOFError, ConnectionError):
        settings, signer, path = pipe.receive()
        configure_logging(settings)
        # Before any environment is imported, since it may keep a reference to `sys.stdout`.
        capture_output(settings, handoffs)
        sys.path.extend(entry for entry in path if entry not in sys.path)
        for module in settings.imports:
            try:
                importlib.import_module(module)
            except BaseException as error:
                pipe.send((STARTED, f"cannot import {module!r}: {type(error).__name__}: {error}"))
                return
        trials = Trials(settings, signer, Verdicts(descriptors.verdicts))
        context = Context(
            settings, Policy(settings), signer, pulse, trials, lambda report: pipe.send((ERRORS, report))
        )
        table, counters = ShardTable(descriptors.shard_table), Counters(memory[PULSE_BYTES:])
        jobs = Jobs(context, table, descriptors.logs, counters, EpisodeTable(descriptors.episode_table))
        worker = Worker(pipe, handoffs, context, jobs)
        # What is loaded by now lives as long as the process, so the collector need not visit it.
        gc.freeze()
        pipe.send((STARTED, ""))
        worker.serve()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
