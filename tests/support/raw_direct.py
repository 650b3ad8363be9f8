"""The direct port through a plain socket, for frames that the gymwire client would never send."""

import socket
from contextlib import suppress

from gymwire.v1 import direct_pb2
from gymwire.v1 import service_pb2 as pb
from gymwire.wire.status import decode_error


def framed(message):
    data = message if isinstance(message, bytes) else message.SerializeToString()
    return len(data).to_bytes(4, "big") + data


class RawDirect:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)

    @classmethod
    def to_shard(cls, access, shard=0):
        opened = cls(access.port)
        assert opened.greet(access.route, shard).proof == access.proof
        opened.send(direct_pb2.Credentials(key=access.key))
        return opened

    def greet(self, route, shard=0):
        self.send(direct_pb2.Greeting(route=route, shard=shard))
        return direct_pb2.Welcome.FromString(self.read())

    def send(self, message):
        self.socket.sendall(framed(message))

    def _read_exactly(self, size):
        data = b""
        while len(data) < size:
            if not (chunk := self.socket.recv(size - len(data))):
                raise EOFError
            data += chunk
        return data

    def read(self):
        return self._read_exactly(int.from_bytes(self._read_exactly(4), "big"))

    def receive(self):
        return pb.StreamResponse.FromString(self.read())

    def ask(self, **fields):
        """Gives the whole reply, or raises its error."""
        self.send(pb.StreamRequest(id=1, **fields))
        reply = self.receive()
        if reply.HasField("error"):
            raise decode_error(reply.error)
        return reply

    def rest(self):
        """Waits for the server to hang up, and gives what it sent until then."""
        data = b""
        with suppress(ConnectionResetError):
            while chunk := self.socket.recv(1 << 16):
                data += chunk
        return data

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
