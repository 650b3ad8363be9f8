"""What a client in another language has: generated stubs, and no code of gymwire's."""

import queue

import grpc
import numpy as np
import pytest
from google.rpc import status_pb2

from gymwire.v1 import errors_pb2, service_pb2_grpc, values_pb2
from gymwire.v1 import service_pb2 as pb

DEADLINE = 60


class Foreign:
    """`foreign.Step(pool_id=...)` makes a unary call. Pools from `pool` are closed at the end."""

    def __init__(self, address):
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self.stub = service_pb2_grpc.GymwireServiceStub(self.channel)
        self._pools = []

    def __getattr__(self, method):
        request = getattr(pb, f"{method}Request")
        return lambda **fields: getattr(self.stub, method)(request(**fields), timeout=DEADLINE)

    def pool(self, env_id, num_slots=1, *, seed=None, spec=None, **fields):
        pool = self.CreatePool(spec={"id": env_id, **(spec or {})}, num_slots=num_slots, **fields).pool
        self._pools.append(pool.id)
        if seed is not None:
            self.Reset(pool_id=pool.id, seed=seed)
        return pool.id

    def attribute(self, pool_id, name, **fields):
        return [plain(value) for value in self.Call(pool_id=pool_id, name=name, **fields).values]

    def stream(self, metadata=None):
        return Stream(self.stub.Stream, metadata)

    def close_pools(self):
        for pool_id in self._pools:
            try:
                self.ClosePool(pool_id=pool_id)
            except grpc.RpcError:
                self.ClosePool(pool_id=pool_id, order={"epoch": self.GetPool(pool_id=pool_id).pool.epoch})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()


class Stream:
    def __init__(self, method, metadata=None):
        self._requests = queue.SimpleQueue()
        self._replies = method(iter(self._requests.get, None), timeout=DEADLINE, metadata=metadata)

    def send(self, **fields):
        self._requests.put(pb.StreamRequest(**fields))

    def receive(self):
        return next(self._replies)

    def ask(self, **fields):
        self.send(**fields)
        return self.receive()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._requests.put(None)
        self._replies.cancel()


def refusal(call, **fields):
    """The status code's name and the typed detail of a unary call that must fail."""
    with pytest.raises(grpc.RpcError) as caught:
        call(**fields)
    trailer = dict(caught.value.trailing_metadata())["grpc-status-details-bin"]
    status, error = status_pb2.Status.FromString(trailer), errors_pb2.Error()
    (detail,) = status.details
    assert detail.Unpack(error)
    assert (status.code, status.message) == (caught.value.code().value[0], caught.value.details())
    return caught.value.code().name, error


def tensor(numbers, dtype="int64"):
    numbers = np.asarray(numbers, dtype)
    fields = {"dtype": f"DTYPE_{dtype.upper()}", "shape": numbers.shape, "data": numbers.tobytes()}
    return {"tensor": fields}


def array(message):
    dtype = values_pb2.Dtype.Name(message.dtype).removeprefix("DTYPE_").lower()
    elements = np.frombuffer(message.data, dtype) if message.data else np.array(message.numbers, dtype)
    return elements.reshape(message.shape)


def plain(value):
    kind = value.WhichOneof("kind")
    content = kind and getattr(value, kind)
    match kind:
        case "tensor":
            return array(content)
        case "scalar":
            return array(content)[()]
        case "list":
            return [plain(item) for item in content.items]
        case "tuple":
            return tuple(plain(item) for item in content.items)
        case "dict":
            return {plain(entry.key): plain(entry.value) for entry in content.entries}
    return content


def observations(response):
    (batch,) = response.results.batches
    return plain(batch.columns.observations)


def infos(columns, count):
    """One dict for each row, read as docs/protocol.md says."""
    rows = [{} for _ in range(count)]
    for column in columns:
        holders = column.rows or range(count)
        if column.HasField("nested"):
            nested = infos(column.nested.columns, count)
            values = [nested[row] for row in holders]
        else:
            values = array(column.tensor) if column.HasField("tensor") else map(plain, column.items.items)
        for row, value in zip(holders, values, strict=True):
            rows[row][plain(column.key)] = value
    return rows
