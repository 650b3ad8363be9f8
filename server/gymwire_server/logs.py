"""The log: one line for each record on standard error, as text or as JSON."""

from __future__ import annotations

import json
import logging
import re
from datetime import datetime, timezone

from gymwire.wire.status import printable
from gymwire_server.worker_settings import WorkerSettings

_COLOUR = re.compile(r"\x1b\[(33|0)m")


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        # Gymnasium colours its warnings.
        message = _COLOUR.sub("", record.getMessage()).strip()
        if record.exc_info:
            message += "\n" + self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps(
                {"time": time, "level": record.levelname.lower(), "pid": record.process, "message": message}
            )
        # Clients control some of this text. Indenting its later lines stops it from forging a record.
        return f"{time} {record.levelname.lower():7} {printable(message)}".replace("\n", "\n    | ")


def configure_logging(settings: WorkerSettings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings.log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gymwire").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
