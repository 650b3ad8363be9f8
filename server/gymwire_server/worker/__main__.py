"""Starts a worker. The front passes its own id, and the descriptors of a socket, the pulse and the verdicts."""

from __future__ import annotations

import gc
import importlib
import mmap
import os
import socket
import sys
from contextlib import suppress

from gymwire_server.worker.lifetime import die_with


def main(parent: int, socket_descriptor: int, pulse_descriptor: int, verdicts_descriptor: int) -> None:
    die_with(parent)
    from gymwire_server.logs import configure_logging
    from gymwire_server.policy import Policy
    from gymwire_server.trial.runner import Trials
    from gymwire_server.trial.verdicts import Verdicts
    from gymwire_server.worker.factory import Context
    from gymwire_server.worker.loop import Pipe, Worker
    from gymwire_server.worker.pulse import Pulse
    from gymwire_server.worker_protocol import PULSE_BYTES

    # An environment's child process must not hold the socket open after a crash.
    os.set_inheritable(socket_descriptor, False)
    os.set_inheritable(verdicts_descriptor, False)
    pipe = Pipe(socket.socket(fileno=socket_descriptor))
    pulse = Pulse(mmap.mmap(pulse_descriptor, PULSE_BYTES))
    with suppress(EOFError, ConnectionError):
        settings, signer, path = pipe.receive()
        configure_logging(settings)
        sys.path.extend(entry for entry in path if entry not in sys.path)
        for module in settings.imports:
            try:
                importlib.import_module(module)
            except BaseException as error:
                pipe.send((0, f"cannot import {module!r}: {type(error).__name__}: {error}"))
                return
        # What is loaded by now lives as long as the process, so the collector need not visit it.
        gc.freeze()
        pipe.send((0, ""))
        trials = Trials(settings, signer, Verdicts(verdicts_descriptor))
        Worker(pipe, Context(settings, Policy(settings), signer, pulse, trials)).serve()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
