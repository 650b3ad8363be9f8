"""A server that a Python program starts for itself, and that ends with it.

The program talks to it over an inherited socket, in lines of JSON. That is the only way in for
pickled definitions, and when it closes the server stops.
"""

from __future__ import annotations

import asyncio
import base64
import json
import logging
import os
import shutil
import socket
import sys
from pathlib import Path
from typing import Any

from gymwire_server.front.server import run
from gymwire_server.front.service import Service
from gymwire_server.settings import SettingsError, load_settings


async def _take_definitions(parent: socket.socket, service: Service) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=parent, limit=2**31)
    while (line := await reader.readline()).endswith(b"\n"):
        kind, name, definition = json.loads(line)
        service.specs.definitions[kind, name] = base64.b64decode(definition)
        writer.write(b"{}\n")


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    parent = socket.socket(fileno=descriptor)
    with parent.makefile() as lines:
        hello = json.loads(lines.readline())
    sys.path.extend(entry for entry in hello["path"] if entry not in sys.path)

    def on_ready(address: str, service: Service) -> Any:
        # The program gets each of these errors as an exception, so by default they are not printed as well.
        service.workers.events.error_level = logging.INFO
        parent.sendall(json.dumps({"address": address}).encode() + b"\n")
        return _take_definitions(parent, service)

    try:
        config = Path(hello["config"]) if hello["config"] else None
        run(load_settings(config, os.environ, hello["settings"]), on_ready)
    except SettingsError as error:
        parent.sendall(json.dumps({"error": str(error)}).encode() + b"\n")
    finally:
        shutil.rmtree(hello["folder"], ignore_errors=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
