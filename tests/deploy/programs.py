"""The outside programs that `.ci/install-deploy` installs."""

import os
import random
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import psutil

from tests.support.servers import ROOT

DEPLOY = ROOT / "deploy"
TOOLS = ROOT / ".tools"
_PATH = os.pathsep.join([f"{TOOLS}/deploy/bin", f"{TOOLS}/prometheus/usr/bin", os.environ["PATH"]])


def find(program):
    path = shutil.which(program, path=_PATH)
    assert path, f"{program} is missing: run .ci/install-deploy"
    return path


def attempt(program, *arguments, stdin="", variables=None, timeout=120):
    return subprocess.run(
        [find(program), *map(str, arguments)],
        input=stdin,
        env=os.environ | (variables or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


def run(program, *arguments, **options):
    result = attempt(program, *arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextmanager
def running(command, log, **options):
    """A program in the background, which is killed with its children when the block ends."""
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            # Otherwise nginx would replace the worker that is killed first.
            process.send_signal(signal.SIGSTOP)
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()
        print(f"--- {log.name}\n{log.read_text()[-3000:]}")


def own_loopback_address():
    """On an address of its own, a server can use the deployment's fixed ports as they are."""
    return "127." + ".".join(str(random.SystemRandom().randint(2, 254)) for _ in range(3))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
