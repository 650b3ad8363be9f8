"""The console's HTTP server. It decides who may ask, serves the page's files, and passes the rest on."""

from __future__ import annotations

import hmac
import json
import logging
import secrets
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib import resources
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from gymwire_server.cli.terminal import plain

# A snapshot file is the largest thing that the page sends.
MAX_BODY_BYTES = 256 << 20
_LAUNCH_SECONDS = 60
_HOST_NAMES = ("127.0.0.1", "localhost")
_FILE_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # The page can load nothing from outside, and can run no script but its own files.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # The address holds the secret. "no-referrer" would make some browsers send "Origin: null".
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_log = logging.getLogger("gymwire.console")


class Reply(NamedTuple):
    body: bytes
    content_type: str
    status: HTTPStatus = HTTPStatus.OK
    location: str = ""


def json_reply(value: Any, status: HTTPStatus = HTTPStatus.OK) -> Reply:
    return Reply(json.dumps(plain(value)).encode(), "application/json", status)


def error_reply(status: HTTPStatus, message: str, traceback: str = "") -> Reply:
    return json_reply({"error": message, "traceback": traceback}, status)


Answer = Callable[[str, Mapping[str, Any]], Reply]


class WebServer(socketserver.ThreadingTCPServer):
    """Serves the page at `url`. A POST of a JSON object to `api/NAME` below it goes to `answer`."""

    daemon_threads = True
    allow_reuse_address = True
    # A browser asks for all of the page's files at once.
    request_queue_size = 64

    def __init__(self, port: int, answer: Answer) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer = answer
        self.files = _read_files()
        self._secret = secrets.token_urlsafe(24)
        self._launch_secret: str | None = None
        self._launch_deadline = 0.0
        self._launch_lock = threading.Lock()
        self._origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.page_path = f"/{self._secret}/"
        self.url = self._origin + self.page_path

    def launch_url(self) -> str:
        """An address that leads to `url` once, and only soon: others can read a browser's command line."""
        self._launch_deadline = time.monotonic() + _LAUNCH_SECONDS
        self._launch_secret = secrets.token_urlsafe(24)
        return f"{self._origin}/{self._launch_secret}"

    def is_secret(self, given: str) -> bool:
        return _is_same(given, self._secret)

    def use_launch_secret(self, given: str) -> bool:
        with self._launch_lock:
            if self._launch_secret is None or not _is_same(given, self._launch_secret):
                return False
            is_valid = time.monotonic() < self._launch_deadline
            self._launch_deadline = 0.0
        if not is_valid:
            _log.warning(
                "The browser's link was too old, or had been used before. If that was not you, start the console again."
            )
        return is_valid


class _Handler(BaseHTTPRequestHandler):
    server: WebServer
    # A connection that sends nothing must not hold its thread for ever.
    timeout = 30

    def do_GET(self) -> None:
        self._send(self._refusal() or self._get())

    def do_POST(self) -> None:
        self._send(self._refusal() or self._post())

    def _refusal(self) -> Reply | None:
        # Another site can point its own name at 127.0.0.1, but its requests then carry that name. Any port
        # passes, since an SSH tunnel may use another one.
        host = self.headers.get("Host", "")
        name, _, port = host.partition(":")
        if name not in _HOST_NAMES or not (port.isdigit() or port == ""):
            return error_reply(HTTPStatus.FORBIDDEN, "the console answers only at 127.0.0.1 and localhost")
        # Browsers send an Origin with every POST, and with every request that a script makes to another site.
        origin = self.headers.get("Origin")
        if origin != f"http://{host}" and (origin is not None or self.command == "POST"):
            return error_reply(HTTPStatus.FORBIDDEN, "the console answers only its own page")
        return None

    def _split_path(self) -> tuple[str, str]:
        secret, _, rest = self.path.partition("?")[0].removeprefix("/").partition("/")
        return secret, rest

    def _get(self) -> Reply:
        secret, name = self._split_path()
        is_launch = self.server.use_launch_secret(secret)
        if not is_launch and not self.server.is_secret(secret):
            return _WRONG_SECRET
        # The page's links are relative, so its address must end in a slash.
        if is_launch or self.path == f"/{secret}":
            return Reply(b"", "text/plain", HTTPStatus.SEE_OTHER, location=self.server.page_path)
        return self.server.files.get(name or "index.html") or _NOT_FOUND

    def _post(self) -> Reply:
        secret, name = self._split_path()
        if not self.server.is_secret(secret):
            return _WRONG_SECRET
        if not name.startswith("api/"):
            return _NOT_FOUND
        length = self.headers.get("Content-Length", "")
        if not (length.isascii() and length.isdigit()):
            return error_reply(HTTPStatus.LENGTH_REQUIRED, "the request has no Content-Length")
        if len(length) > 12 or int(length) > MAX_BODY_BYTES:
            problem = f"the console takes at most {MAX_BODY_BYTES >> 20} MiB at once"
            return error_reply(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, problem)
        try:
            request = json.loads(self.rfile.read(int(length)))
        except (ValueError, RecursionError):
            request = None
        if not isinstance(request, dict):
            return error_reply(HTTPStatus.BAD_REQUEST, "the request must be a JSON object")
        try:
            return self.server.answer(name.removeprefix("api/"), request)
        except Exception as error:
            _log.exception("the console could not answer %r", name)
            return error_reply(HTTPStatus.INTERNAL_SERVER_ERROR, f"{type(error).__name__}: {error}")

    def _send(self, reply: Reply) -> None:
        headers = {**_HEADERS, "Content-Type": reply.content_type, "Content-Length": str(len(reply.body))}
        if reply.location:
            headers["Location"] = reply.location
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def handle(self) -> None:
        # A tab that is closed in the middle of a request is no error.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged: there are several a second, and each holds the secret."""


_NOT_FOUND = error_reply(HTTPStatus.NOT_FOUND, "the console has no such page")
_WRONG_SECRET = error_reply(
    HTTPStatus.FORBIDDEN, "this address has no valid secret: open the one that `gymwire console` printed"
)


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _read_files() -> dict[str, Reply]:
    """All are read at the start, so no name in a request ever reaches the file system."""
    files = {}
    for file in resources.files("gymwire_server.console").joinpath("static").iterdir():
        if content_type := _FILE_TYPES.get(PurePosixPath(file.name).suffix):
            files[file.name] = Reply(file.read_bytes(), content_type)
    return files
