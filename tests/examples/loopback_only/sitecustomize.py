"""On PYTHONPATH, this stops and notes every attempt of Python code to look up or reach another machine."""

import os
import socket
import sys
from pathlib import Path

FOLDER = Path(os.environ["LOOPBACK_ONLY_FOLDER"])
OWN = {None, "", "localhost", "127.0.0.1", "::1", "::ffff:127.0.0.1", socket.gethostname()}


def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in OWN:
        with (FOLDER / "stopped").open("a") as notes:
            print(host, sys.argv[0], file=notes)
        raise OSError(f"tests stay on loopback, and {host} is not there")


sys.addaudithook(watch)
with (FOLDER / "watched").open("a") as watched:
    print(*sys.orig_argv[1:3], file=watched)
