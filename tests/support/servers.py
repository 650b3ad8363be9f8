"""Real `gymwire serve` processes for tests."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
SNAPSHOT_KEY = "a key for tests"
# By the address of its server, for proxies.
DIRECT_PORTS = {}


class ServerProcess:
    """`ServerProcess("--workers", "2", step_timeout=1)`: keywords become GYMWIRE_* variables."""

    def __init__(self, *flags, cwd=ROOT, python=sys.executable, **settings):
        settings = {"port": 0, "snapshot_key": SNAPSHOT_KEY, "imports": "tests.support.envs", **settings}
        variables = {
            f"GYMWIRE_{name.upper()}": str(value) for name, value in settings.items() if value is not None
        }
        self._frozen = []
        self._log = tempfile.NamedTemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [python, "-m", "gymwire_server", "serve", *map(str, flags)],
            env=os.environ | variables,
            cwd=cwd,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), self.log()
        self.address = line.split()[-1]
        announced = re.search(r"direct connections on port (\d+)", self.log())
        self.direct_port = DIRECT_PORTS[self.address] = int(announced[1]) if announced else None

    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    def log(self):
        return Path(self._log.name).read_text()

    def workers(self):
        return [child for child in psutil.Process(self.process.pid).children() if is_running(child)]

    def freeze(self):
        """Stops the front and its workers, as a frozen machine would. `stop` lets them go on."""
        self._frozen = self.workers()
        for process in (self.process, *self._frozen):
            process.send_signal(signal.SIGSTOP)

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    def thaw(self):
        for process in (self.process, *self._frozen):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        if self.process.poll() is None:
            self.thaw()
            self.process.send_signal(signal.SIGINT)
            try:
                self.process.wait(10)
            except subprocess.TimeoutExpired:
                self.kill()
        self.process.stdout.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
