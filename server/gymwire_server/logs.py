"""The log on standard error: as text, with a record's later lines indented, or as one JSON line for each."""

from __future__ import annotations

import json
import logging
import os
import traceback
from datetime import datetime, timezone
from typing import Any, NamedTuple

from gymwire.wire.status import printable, shortened
from gymwire_server.colours import without_colours
from gymwire_server.worker_settings import WorkerSettings

_MAX_MESSAGE = 16_000


class Labels(NamedTuple):
    """Whom a line of the log is from, or about. Give it to a logger as `extra={"labels": ...}`."""

    pool: str = ""
    environment: str = ""
    slot: int | None = None
    source: str = ""
    """As in an `Event`."""


class Formatter(logging.Formatter):
    def __init__(self, settings: WorkerSettings) -> None:
        super().__init__()
        self._as_json = settings.log_format == "json"

    def format(self, record: logging.LogRecord) -> str:
        labels = getattr(record, "labels", None)
        if not isinstance(labels, Labels):
            labels = Labels()
        return self.entry(record.created, record.levelname.lower(), message_of(record), labels)

    def entry(self, seconds: float, level: str, message: str, labels: Labels) -> str:
        time = datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")
        if self._as_json:
            fields: dict[str, Any] = {"time": time, "level": level, "pid": os.getpid(), "message": message}
            fields.update((name, own) for name, own in labels._asdict().items() if own not in ("", None))
            return json.dumps(fields)
        text = f"{time} {level:7} {_prefix(labels)}{message}"
        if text.isprintable():
            return text
        # Clients control some of this text. Indenting its later lines stops it from forging a record.
        return printable(text, limit=len(text)).replace("\n", "\n    | ")


def _prefix(labels: Labels) -> str:
    words = []
    if labels.pool:
        words.append(f"pool {labels.pool}")
    if labels.slot is not None:
        words.append(f"slot {labels.slot}")
    if labels.source in ("stdout", "stderr"):
        words.append(labels.source)
    return f"[{' '.join(words)}] " if words else ""


def message_of(record: logging.LogRecord) -> str:
    """The record's text, with its traceback if it has one."""
    message = without_colours(record.getMessage()).strip()
    if record.exc_info:
        message += "\n" + "".join(traceback.format_exception(*record.exc_info)).rstrip()
    return shortened(message, _MAX_MESSAGE)


def configure_logging(settings: WorkerSettings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gymwire").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
