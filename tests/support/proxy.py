"""A TCP proxy on loopback that balances connections, and cuts or stalls them on command."""

import itertools
import os
import socket
import struct
import threading
from contextlib import suppress
from typing import NamedTuple

from tests.support.servers import DIRECT_PORTS

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_numbers = itertools.count()


class _Trap(NamedTuple):
    side: str
    passing: float
    marker: bytes
    then: str | None


class Proxy:
    """Gives each new connection to the next of `targets`, and hangs up if that one is down.

    It has a loopback address of its own, on which it also stands in for each target's direct port. So no
    client can get around it. With `direct=False` those ports are closed, as behind an ingress.
    """

    def __init__(self, *targets, host=None, port=0, direct=True):
        self.targets = list(targets)
        self.cuts = self.direct_cuts = self.connections = self.direct_connections = 0
        self._traps, self._sockets = [], set()
        self._guard, self._flowing, self._direct_flowing = (
            threading.Lock(),
            threading.Event(),
            threading.Event(),
        )
        self.flow()
        self.host = host or f"127.1.{os.getpid() % 256}.{next(_numbers) % 250 + 1}"
        # Holding the port on 127.0.0.1 too keeps a server from having it as its direct port.
        self._reserved = socket.socket()
        if host is None and not port:
            self._reserved.bind(("127.0.0.1", 0))
            port = self._reserved.getsockname()[1]
        self.carries_direct = direct
        self._listener = socket.create_server((self.host, port))
        self._direct_listeners = {}
        self.port = self._listener.getsockname()[1]
        self.address = f"{self.host}:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Cuts every connection now, and tells whether there was one."""
        had_one = self.cut_quietly()
        self.cuts += had_one
        return had_one

    def cut_quietly(self):
        with self._guard:
            doomed, self._sockets = self._sockets, set()
        _hang_up(doomed)
        return bool(doomed)

    def cut_next(self, side, passing=0.0, marker=b"", then=None):
        """Cuts at the next "request" or "reply" that holds `marker`, once that share of it has passed.

        If `then` is given, the server goes away at that moment, and new connections go to that address.
        """
        with self._guard:
            self._traps.append(_Trap(side, passing, marker, then))

    def lead_to(self, *targets):
        """To a client, its server is gone and these are in its place."""
        self.targets = list(targets)
        self.cut()

    def stall(self, only_direct=False):
        """Holds all bytes back and closes nothing, as a broken network does."""
        self._direct_flowing.clear()
        if not only_direct:
            self._flowing.clear()

    def flow(self):
        self._flowing.set()
        self._direct_flowing.set()

    def open_direct_port(self, target):
        with self._guard:
            if DIRECT_PORTS.get(target) and target not in self._direct_listeners:
                listener = socket.create_server((self.host, DIRECT_PORTS[target]))
                self._direct_listeners[target] = listener
                threading.Thread(target=self._accept_direct, args=(listener, target), daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, targets = self._listener.accept()[0], self.targets
                self.connections += 1
                if not targets:
                    near.close()
                    continue
                target = targets[self.connections % len(targets)]
                if self.carries_direct:
                    self.open_direct_port(target)
                self._join(near, target, int(target.rpartition(":")[2]), is_direct=False)

    def _accept_direct(self, listener, target):
        with suppress(OSError):
            while True:
                near = listener.accept()[0]
                self.direct_connections += 1
                if target in self.targets and self.carries_direct:
                    self._join(near, target, DIRECT_PORTS[target], is_direct=True)
                else:
                    near.close()

    def _join(self, near, target, port, is_direct):
        try:
            far = socket.create_connection((target.rpartition(":")[0], port))
        except OSError:
            near.close()
            return
        with self._guard:
            self._sockets |= {near, far}
        for source, sink, side in ((near, far, "request"), (far, near, "reply")):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=(source, sink, side, is_direct), daemon=True).start()

    def _pump(self, source, sink, side, is_direct):
        flowing = self._direct_flowing if is_direct else self._flowing
        with suppress(OSError):
            if is_direct:
                # Traps are for requests and replies: not for the greeting and credentials, or the welcome.
                for _ in range(2 if side == "request" else 1):
                    length = source.recv(4, socket.MSG_WAITALL)
                    message = (
                        source.recv(int.from_bytes(length, "big"), socket.MSG_WAITALL) if length else b""
                    )
                    flowing.wait()
                    sink.sendall(length + message)
            while data := source.recv(1 << 16):
                flowing.wait()
                if trap := self._spring(side, data, is_direct):
                    if trap.passing < 1:
                        # The sender sees a reset, and not an orderly end.
                        source.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    sink.sendall(data[: int(len(data) * trap.passing)])
                    if trap.then:
                        self.cut_quietly()
                    break
                sink.sendall(data)
        with self._guard:
            self._sockets -= {source, sink}
        _hang_up([source, sink])
        source.close()

    def _spring(self, side, data, is_direct):
        with self._guard:
            if not self._traps or (trap := self._traps[0]).side != side:
                return None
            if not (trap.marker in data if is_direct else _holds(data, trap.marker)):
                return None
            self.cuts += 1
            self.direct_cuts += is_direct
            self.targets = [trap.then] if trap.then else self.targets
            return self._traps.pop(0)

    def close(self):
        for listener in (self._listener, *self._direct_listeners.values()):
            _hang_up([listener])
            listener.close()
        self._reserved.close()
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
        start += 9 + int.from_bytes(data[start : start + 3], "big")
    return start + 9 <= len(data) and marker in data[start:]


def _hang_up(sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
