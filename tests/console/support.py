"""A real `gymwire console` process, and the requests that its page would make."""

import http.client
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.servers import ROOT

IMPORTS = "tests.console.envs"


class RefusedError(Exception):
    pass


class ConsoleProcess:
    """With no `--address` among the flags, it has an embedded server."""

    def __init__(self, *flags, command=(sys.executable, "-m", "gymwire_server"), cwd=ROOT, **variables):
        self._log = tempfile.NamedTemporaryFile("a+")  # noqa: SIM115
        browser = [] if "BROWSER" in variables else ["--no-browser"]
        self.process = subprocess.Popen(
            [*command, "console", *browser, *map(str, flags)],
            cwd=cwd,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        self.url = self.process.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), self.log()
        self.port, self.path = urlsplit(self.url).port, urlsplit(self.url).path

    def log(self):
        return Path(self._log.name).read_text()

    def send(self, method, path, body=None, **headers):
        """Gives the response and its body. A header whose value is None is left out."""
        headers = {"Origin": f"http://127.0.0.1:{self.port}", **headers}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=100)
        try:
            connection.request(method, path, body, {name: value for name, value in headers.items() if value})
            response = connection.getresponse()
            return response, response.read()
        finally:
            connection.close()

    def ask(self, request_name, /, **request):
        response, body = self.send("POST", f"{self.path}api/{request_name}", json.dumps(request))
        assert response.status != 500, self.log()
        if response.status != 200:
            raise RefusedError("\n".join(json.loads(body).values()))
        return json.loads(body) if response.getheader("Content-Type") == "application/json" else body

    def start(self, env_id, seed="0", **fields):
        request = {"id": env_id, "seed": seed, "kind": "", "arguments": "", "wrappers": "", **fields}
        return OpenGame(self, self.ask("start", **request))

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class OpenGame:
    def __init__(self, console, summary):
        self.console, self.summary, self.nodes = console, summary, []
        self.show(0)

    def ask(self, name, **fields):
        return self.console.ask(name, game=self.summary["game"], **fields)

    def _go(self, name, **fields):
        reply = self.ask(name, known=len(self.nodes), **fields)
        self.nodes += reply["nodes"]
        self.node, self.view = self.nodes[reply["node"]], reply["view"]
        return self.node

    def show(self, number):
        return self._go("show", node=number)

    def move(self, *actions):
        """An action for each acting agent: a number, or a list of them."""
        move = [action if isinstance(action, list) else [action] for action in actions]
        return self._go("move", node=self.node["number"], move=move)

    def reset(self, seed=""):
        return self._go("reset", seed=seed)

    def save(self):
        return self.ask("save", node=self.node["number"])

    @property
    def observation(self):
        return self.view["actors"][0]["observation"]
