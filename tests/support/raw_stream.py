"""The server's stream through plain gRPC, for requests that the gymwire client would never send."""

import queue

import grpc
import numpy as np

from gymwire.v1 import service_pb2 as pb
from gymwire.wire.status import decode_error
from gymwire.wire.values import encode

SERVICE = "/gymwire.v1.GymwireService/"


class RawStream:
    """Reads a reply only when `receive` is called."""

    def __init__(self, address, token=None, seconds=280):
        options = {"enable_http_proxy": 0, "max_receive_message_length": -1, "use_local_subchannel_pool": 1}
        self.channel = grpc.insecure_channel(address, [(f"grpc.{k}", v) for k, v in options.items()])
        self._requests = queue.SimpleQueue()
        self._replies = self.channel.stream_stream(SERVICE + "Stream")(
            iter(self._requests.get, None),
            metadata=[("authorization", f"Bearer {token}")] if token else None,
            timeout=seconds,
        )

    def send(self, raw=None, **fields):
        self._requests.put(pb.StreamRequest(**fields).SerializeToString() if raw is None else raw)

    def receive(self):
        return pb.StreamResponse.FromString(next(self._replies))

    def ask(self, **fields):
        """Gives the operation's response, or raises its error."""
        self.send(**fields)
        reply = self.receive()
        if reply.HasField("error"):
            raise decode_error(reply.error)
        return getattr(reply, reply.WhichOneof("response"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._requests.put(None)
        self.channel.close()


def spec(env_id, **arguments):
    return {"id": env_id, "arguments": {name: encode(value) for name, value in arguments.items()}}


def create(stream, env_id, count=1, **arguments):
    """Makes a pool and resets it. Gives its id."""
    pool = stream.ask(create_pool={"spec": spec(env_id, **arguments), "num_slots": count}).pool.id
    stream.ask(reset={"pool_id": pool, "seed": 0})
    return pool


def step(pool, actions):
    return {"pool_id": pool, "actions": encode(np.array(actions))}
