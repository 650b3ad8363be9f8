"""Real nginx and HAProxy on loopback, with the settings that docs/deployment.md shows."""

import re
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress

import psutil

from tests.deploy.programs import TOOLS, running
from tests.support.servers import ROOT, eventually


def shown(language):
    """The only block of this language on the deployment page."""
    page = (ROOT / "docs/deployment.md").read_text()
    [block] = re.findall(rf"^```{language}\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    return block


def make_certificates(folder):
    subprocess.run(["sh", "-ec", shown("sh")], cwd=folder, check=True, capture_output=True)


def replace(text, pattern, replacement):
    """Fails if the page no longer has what a test means to change."""
    changed, count = re.subn(pattern, replacement, text)
    assert count, pattern
    return changed


class RealProxy:
    """Only the addresses and paths differ from the page, besides `edits`: pairs of a pattern and its replacement.

    Args:
        certificates: The folder that the page's recipe was run in; None for no TLS.
    """

    def __init__(self, folder, servers, host, certificates, edits=()):
        self.folder, self.host, self._certificates, self._edits = folder, host, certificates, edits
        self._family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, 0), family=self._family) as probe:
            self.port = probe.getsockname()[1]
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self._config, self._log = folder / f"{self.name}.conf", folder / f"{self.name}.log"
        self._write(servers)

    def _write(self, servers):
        text = shown(self.name)
        first, *others = re.findall(r"^ +server .*10\.0\.0\.\d:50051.*\n", text, re.MULTILINE)
        lines = [
            first.replace("10.0.0.1:50051", server.address).replace(" one ", f" port{server.port} ")
            for server in servers
        ]
        text = replace(text, re.escape(first + "".join(others)), "".join(lines))
        text = replace(text, r"(listen|bind) :?443\b", rf"\1 {self.address}")
        if self._certificates is None:
            text = self._without_tls(text)
        else:
            text = replace(text, "/etc/gymwire", str(self._certificates))
        for edit in self._edits:
            text = replace(text, *edit)
        self._config.write_text(self._whole(text))

    def __enter__(self):
        program = TOOLS / "proxies/usr/sbin" / self.name
        assert program.exists(), f"{self.name} is missing: run .ci/install-proxies"
        with ExitStack() as stack:
            self.process = stack.enter_context(running([program, *self._flags()], self._log))
            eventually(self._is_serving)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _is_serving(self):
        assert self.process.poll() is None, self.log()
        with socket.socket(self._family) as probe:
            return bool(self._workers()) and probe.connect_ex((self.host, self.port)) == 0

    def _workers(self):
        return set(psutil.Process(self.process.pid).children())

    def log(self):
        return self._log.read_text()

    def reload(self, servers):
        """Returns once the old worker has begun to stop."""
        self._write(servers)
        before = self.log().count(self._stopping)
        self.process.send_signal(self._reload_signal)
        eventually(lambda: self.log().count(self._stopping) > before)

    def cut(self):
        """Ends every stream, by killing the workers that a reload has replaced."""
        old = self._workers()
        self.process.send_signal(self._reload_signal)
        eventually(lambda: self._workers() - old)
        for worker in old:
            # One with no streams ends by itself.
            with suppress(psutil.NoSuchProcess):
                worker.kill()


class Nginx(RealProxy):
    name, _reload_signal, _stopping = "nginx", signal.SIGHUP, "gracefully shutting down"
    DEFAULT_LIMIT = (r" +client_max_body_size 0;\n", "")

    @staticmethod
    def refusing(status):
        return ("location / {", f"location / {{ return {status};")

    def _flags(self):
        return ["-p", self.folder, "-c", self._config]

    def _without_tls(self, text):
        return replace(replace(text, " ssl http2", " http2"), r" +ssl_certificate.*\n", "")

    def _whole(self, text):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {kind};\n" for kind in kinds)
        main = "daemon off;\npid nginx.pid;\nerror_log stderr notice;\nevents {}\n"
        return f"{main}http {{\naccess_log off;\n{paths}{text}}}\n"


class Haproxy(RealProxy):
    name, _reload_signal, _stopping = "haproxy", signal.SIGUSR2, "Proxy gymwire stopped"

    @staticmethod
    def refusing(status):
        return ("    default_backend", f"    http-request deny deny_status {status}\n    default_backend")

    def _flags(self):
        return ["-W", "-db", "-f", self._config]

    def _without_tls(self, text):
        return replace(text, r" ssl crt \S+ alpn h2", " proto h2")

    def _whole(self, text):
        return f"global\n    maxconn 200\n    nbthread 1\n\n{text}"
