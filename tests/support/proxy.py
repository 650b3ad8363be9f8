"""A TCP proxy on loopback that balances connections, and cuts or stalls them on command."""

import socket
import struct
import threading
from contextlib import suppress
from typing import NamedTuple

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


class _Trap(NamedTuple):
    side: str
    passing: float
    marker: bytes
    then: str | None


class Proxy:
    """Gives each new connection to the next of `targets`, and hangs up if that one is down."""

    def __init__(self, *targets, host="127.0.0.1", port=0):
        self.targets = list(targets)
        self.cuts = self.connections = 0
        self._traps, self._sockets = [], set()
        self._guard, self._flowing = threading.Lock(), threading.Event()
        self._flowing.set()
        self._listener = socket.create_server((host, port))
        self.port = self._listener.getsockname()[1]
        self.address = f"{host}:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Cuts every connection now, and tells whether there was one."""
        with self._guard:
            doomed, self._sockets = self._sockets, set()
            self.cuts += bool(doomed)
        _hang_up(doomed)
        return bool(doomed)

    def cut_next(self, side, passing=0.0, marker=b"", then=None):
        """Cuts at the next "request" or "reply" that holds `marker`, once that share of it has passed.

        From that moment, connections go to the address `then`, if one is given.
        """
        with self._guard:
            self._traps.append(_Trap(side, passing, marker, then))

    def lead_to(self, *targets):
        """To a client, its server is gone and these are in its place."""
        self.targets = list(targets)
        self.cut()

    def stall(self):
        """Holds all bytes back and closes nothing, as a broken network does."""
        self._flowing.clear()

    def flow(self):
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, targets = self._listener.accept()[0], self.targets
                self.connections += 1
                try:
                    host, _, port = targets[self.connections % len(targets)].rpartition(":")
                    far = socket.create_connection((host, int(port)))
                except (OSError, ZeroDivisionError):
                    near.close()
                    continue
                with self._guard:
                    self._sockets |= {near, far}
                for arguments in ((near, far, "request"), (far, near, "reply")):
                    arguments[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=arguments, daemon=True).start()

    def _pump(self, source, sink, side):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                if trap := self._spring(side, data):
                    if trap.passing < 1:
                        # The sender sees a reset, and not an orderly end.
                        source.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    sink.sendall(data[: int(len(data) * trap.passing)])
                    break
                sink.sendall(data)
        with self._guard:
            self._sockets -= {source, sink}
        _hang_up([source, sink])
        source.close()

    def _spring(self, side, data):
        with self._guard:
            if self._traps and (trap := self._traps[0]).side == side and _holds(data, trap.marker):
                self.cuts += 1
                self.targets = [trap.then] if trap.then else self.targets
                return self._traps.pop(0)
        return None

    def close(self):
        _hang_up([self._listener])
        self._listener.close()
        self.cut()
        self.flow()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _holds(data, marker):
    """Whether these HTTP/2 frames have a message with the marker, and not just pings and settings."""
    start = len(_PREFACE) * data.startswith(_PREFACE)
    while start + 9 <= len(data) and data[start + 3] != 0:
        start += 9 + int.from_bytes(data[start : start + 3])
    return start + 9 <= len(data) and marker in data[start:]


def _hang_up(sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
