"""TCP proxies that cut a gymwire stream, or a direct connection, at chosen messages."""

import itertools
import select
import socket
import socketserver
import threading
from collections import Counter
from contextlib import suppress

from gymwire.v1 import service_pb2 as pb
from gymwire.v1.direct_pb2 import Credentials, Greeting, Welcome
from gymwire.wire.frames import LENGTH, frame

PREFACE_BYTES, FRAME_HEADER_BYTES, MESSAGE_HEADER_BYTES, DATA = 24, 9, 5, 0


class Cutter(socketserver.ThreadingTCPServer):
    """It loses a request the first time, loses its reply the second time, and lets both through the third."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.address = ("127.0.0.1", port), f"127.0.0.1:{self.server_address[1]}"
        self.arrivals, self.lost_requests, self.lost_replies = Counter(), [], []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        cutter, client = self.server, self.request
        with suppress(OSError), socket.create_connection(cutter.target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.sendall(_read(client, PREFACE_BYTES))
            while ready := select.select([client, server], [], [], 60)[0]:
                source = ready[0]
                header = _read(source, FRAME_HEADER_BYTES)
                payload = _read(source, int.from_bytes(header[:3], "big"))
                # The examples' messages are small and go one at a time, so each is one frame.
                if header[3] == DATA and payload and self._loses(source is client, payload):
                    return
                (server if source is client else client).sendall(header + payload)

    def _loses(self, is_request, payload):
        cutter, kind = self.server, pb.StreamRequest if is_request else pb.StreamResponse
        message = kind.FromString(payload[MESSAGE_HEADER_BYTES:])
        cutter.arrivals[message.id] += is_request
        lost = cutter.arrivals[message.id] == (1 if is_request else 2)
        if lost:
            (cutter.lost_requests if is_request else cutter.lost_replies).append(message)
        return lost


class DirectTap(socketserver.ThreadingTCPServer):
    """Stands in for a server's direct port, on another loopback address.

    `tap(shard, message, frame)` gives the bytes to pass on in place of each frame. If those are fewer,
    the connection is cut after them.
    """

    daemon_threads = allow_reuse_address = True

    def __init__(self, host, port, tap):
        super().__init__((host, port), _DirectRelay)
        self.target, self.tap = ("127.0.0.1", port), tap
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _DirectRelay(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        with suppress(OSError), socket.create_connection(self.server.target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            kinds = {
                client: itertools.chain([Greeting, Credentials], itertools.repeat(pb.StreamRequest)),
                server: itertools.chain([Welcome], itertools.repeat(pb.StreamResponse)),
            }
            while ready := select.select([client, server], [], [], 60)[0]:
                source = ready[0]
                encoded = _read(source, *LENGTH.unpack(_read(source, LENGTH.size)))
                message = next(kinds[source]).FromString(encoded)
                if isinstance(message, Greeting):
                    shard = message.shard
                passed = self.server.tap(shard, message, frame(encoded))
                (server if source is client else client).sendall(passed)
                if len(passed) < LENGTH.size + len(encoded):
                    return


def _read(connection, size):
    data = b""
    while len(data) < size:
        if not (piece := connection.recv(size - len(data))):
            raise ConnectionResetError
        data += piece
    return data
