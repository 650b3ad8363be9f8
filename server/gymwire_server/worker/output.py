"""Labels what environments print and log. All of it goes to the log, and a bounded part to the front."""

from __future__ import annotations

import codecs
import functools
import logging
import os
import pickle
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from gymwire_guest.streams import DESCRIPTORS, redirect_streams
from gymwire_server.allowance import Allowance
from gymwire_server.colours import without_colours
from gymwire_server.logs import Formatter, Labels, message_of
from gymwire_server.worker.owners import KnownShard, Owner, owners
from gymwire_server.worker_protocol import MAX_EVENT_TEXT, Line
from gymwire_server.worker_settings import WorkerSettings

# A longer line is logged in pieces, so that an environment that never ends its line cannot fill the memory.
_MAX_LINE = 8000
_LINES_A_SECOND = 200
_TOO_MANY = "lines come too fast to keep them all here, but the server's log has every one"


class _Lines:
    """Gathers what one slot writes to one stream into lines."""

    def __init__(self, on_line: Callable[[str], None]) -> None:
        self._on_line = on_line
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._unfinished = ""
        self._was_cut_short = False

    def write(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + self._decoder.decode(data)).split("\n")
        for line in lines:
            # The newline after a flush ends a line that has already gone out.
            if line.strip("\r") or not self._was_cut_short:
                self._emit(line)
            self._was_cut_short = False
        if len(self._unfinished) > _MAX_LINE:
            self.flush()

    def flush(self) -> None:
        line, self._unfinished = self._unfinished, ""
        if line.strip("\r"):
            self._was_cut_short = True
            self._emit(line)

    def _emit(self, line: str) -> None:
        # A progress bar draws itself again after each carriage return.
        for part in [part for part in without_colours(line).split("\r") if part] or [""]:
            for start in range(0, len(part) or 1, _MAX_LINE):
                self._on_line(part[start : start + _MAX_LINE].expandtabs())


class ShardOutput:
    """
    Attributes:
        lines: By slot and stream.
        allowance: For the lines that go to the front.
        has_warned: The front has been told that lines are being left out.
    """

    def __init__(self) -> None:
        self.lines: dict[tuple[int, str], _Lines] = {}
        self.allowance = Allowance(_LINES_A_SECOND, seconds=1)
        self.has_warned = False

    def flush(self) -> None:
        for lines in list(self.lines.values()):
            lines.flush()


class _Output(logging.Handler):
    """Any thread may write. Each line is one write to the log and one datagram, so it needs no lock."""

    def __init__(self, settings: WorkerSettings, front: socket.socket) -> None:
        super().__init__()
        self._formatter = Formatter(settings)
        self._front = front
        self._of_thread = threading.local()

    def handle(self, record: logging.LogRecord) -> bool:
        owner = None if record.name == "gymwire" else owners.current()
        if owner is None or not owner.is_replay:
            try:
                self._publish(owner, "log", record.levelname.lower(), message_of(record))
            except Exception:
                self.handleError(record)
        return True

    def receive(self, stream: str, data: bytes | None) -> None:
        owner = owners.current()
        if owner is not None and owner.is_replay:
            return
        lines = self._lines_of(owner, stream)
        if data is None:
            lines.flush()
        else:
            lines.write(data)

    def _lines_of(self, owner: Owner | None, stream: str) -> _Lines:
        known = vars(self._of_thread) if owner is None else _output_of(owner.shard).lines
        # A forked child must not finish its parent's line.
        key = (os.getpid() if owner is None else owner.slot, stream)
        if key not in known:
            known[key] = _Lines(functools.partial(self._publish, owner, stream, "info"))  # type: ignore[index]
        return known[key]  # type: ignore[index]

    def _publish(self, owner: Owner | None, source: str, level: str, text: str) -> None:
        now = time.time()
        if owner is None:
            labels = Labels(source="" if source == "log" else source)
        else:
            plan = owner.shard.plan
            labels = Labels(plan.label, plan.spec.id, plan.slot_to_show(owner.slot), source)
            kind = level if source == "log" else ""
            line = Line(plan.label, labels.slot, now, source, kind, text[: MAX_EVENT_TEXT + 1])
            self._tell_front(_output_of(owner.shard), line)
        entry = self._formatter.entry(now, level, text, labels)
        _write_all(DESCRIPTORS.get(source, 2), f"{entry}\n".encode(errors="backslashreplace"))

    def _tell_front(self, output: ShardOutput, line: Line) -> None:
        if output.allowance.take() and self._send(line):
            output.has_warned = False
        elif not output.has_warned:
            output.has_warned = self._send(Line(line.label, None, line.time, "log", "warning", _TOO_MANY))

    def _send(self, line: Line) -> bool:
        """An environment must not wait for a front that is busy."""
        try:
            self._front.send(pickle.dumps(line), socket.MSG_DONTWAIT)
        except OSError:
            return False
        return True


def _output_of(shard: KnownShard) -> ShardOutput:
    if shard.output is None:
        shard.output = ShardOutput()
    return shard.output


def _write_all(descriptor: int, data: bytes) -> None:
    """A log that is closed or full must not fail a step."""
    with suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]


def capture_output(settings: WorkerSettings, front: socket.socket) -> None:
    """Takes over Python's standard streams and the log's handler. `front` is a datagram socket."""
    front.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    output = _Output(settings, front)
    redirect_streams(output.receive)
    logging.basicConfig(level=logging.WARNING, handlers=[output], force=True)
