"""Each contender takes some work and gives the call that does one step of it."""

import itertools
import queue
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import grpc
import gymnasium
import numpy as np
import psutil

import gymwire
from benchmarks.harness import Step, gymwire_server, peer
from benchmarks.peer_servers import UNLIMITED, sync_vector_env

# Makes a server's address into the one to connect to.
Route = Callable[[str], str]


@dataclass(frozen=True)
class Work:
    env_id: str
    count: int
    label: str
    direct_targets: dict[str, float] = field(default_factory=dict)
    grpc_targets: dict[str, float] = field(default_factory=dict)
    native: bool = False


def cycle_actions(space: gymnasium.Space[Any]) -> Iterator[Any]:
    space.seed(0)
    return itertools.cycle([space.sample() for _ in range(64)])


def _actions(work: Work) -> Iterator[Any]:
    with closing(sync_vector_env(work.env_id, 1)) as one:
        return cycle_actions(gymnasium.vector.utils.batch_space(one.single_action_space, work.count))


def _stepping(envs: Any, actions: Iterator[Any]) -> Step:
    return lambda: envs.step(next(actions))


def stepping_one(env: Any, actions: Iterator[Any]) -> Step:
    """A single environment does not reset by itself. As in a pool, a reset takes the place of a step."""
    over = False

    def step() -> None:
        nonlocal over
        if over:
            env.reset()
            over = False
        else:
            over = any(env.step(next(actions))[2:4])

    env.reset(seed=0)
    return step


def ours(work: Work, stack: ExitStack, route: Route = str, **arguments: Any) -> Step:
    """By the transport that GYMWIRE_TRANSPORT names."""
    return stepping_at(route(stack.enter_context(gymwire_server()).address), work, stack, **arguments)


def stepping_at(address: str, work: Work, stack: ExitStack, **arguments: Any) -> Step:
    if work.count == 1:
        env = stack.enter_context(gymwire.make(work.env_id, address=address, **arguments))
        return stepping_one(env, cycle_actions(env.action_space))
    mode = "vector_entry_point" if work.native else None
    envs = gymwire.make_vec(work.env_id, work.count, address=address, vectorization_mode=mode, **arguments)
    stack.enter_context(envs).reset(seed=0)
    return _stepping(envs, cycle_actions(envs.action_space))


def slow_route(stack: ExitStack) -> Route:
    """A link of 5 ms and 100 Mbit/s, which all of the server's ports share."""

    def route(address: str) -> str:
        port = int(address.rpartition(":")[2])
        ports_of_children = [
            {own.laddr.port for own in child.net_connections("tcp") if own.status == psutil.CONN_LISTEN}
            for child in psutil.Process().children()
        ]
        others = next(ports for ports in ports_of_children if port in ports) - {port}
        return stack.enter_context(peer("slow_link", 0.005, 100e6, port, *others)).address

    return route


def dm_env_rpc(work: Work, stack: ExitStack, route: Route = str) -> Step:
    from dm_env_rpc.v1 import connection, dm_env_rpc_pb2, tensor_utils

    address = route(stack.enter_context(peer("dm_env_rpc", work.env_id, work.count)).address)
    channel = grpc.insecure_channel(address, [*UNLIMITED, ("grpc.enable_http_proxy", 0)])
    link, actions = connection.Connection(stack.enter_context(channel)), _actions(work)

    def step() -> list[Any]:
        reply = link.send(dm_env_rpc_pb2.StepRequest(actions={0: tensor_utils.pack_tensor(next(actions))}))
        return [tensor_utils.unpack_tensor(reply.observations[uid]) for uid in range(4)]

    return step


def rlmesh(work: Work, stack: ExitStack) -> Step:
    from rlmesh.numpy import RemoteEnv, RemoteVectorEnv

    address = stack.enter_context(peer("rlmesh", work.env_id, work.count)).address
    if work.count == 1:
        return stepping_one(
            stack.enter_context(closing(RemoteEnv(address))), (batch[0] for batch in _actions(work))
        )
    envs = stack.enter_context(closing(RemoteVectorEnv(address)))
    envs.reset(seed=0)
    return _stepping(envs, _actions(work))


def async_vector_env(work: Work, stack: ExitStack) -> Step:
    actions = _actions(work)
    envs = stack.enter_context(closing(gymnasium.make_vec(work.env_id, work.count, "async")))
    envs.reset(seed=0)
    return _stepping(envs, actions)


def in_process(work: Work, stack: ExitStack) -> Step:
    actions = _actions(work)
    envs = gymnasium.make_vec(work.env_id, work.count, "vector_entry_point" if work.native else "sync")
    stack.enter_context(closing(envs)).reset(seed=0)
    return _stepping(envs, actions)


def envpool(work: Work, stack: ExitStack) -> Step:
    import envpool

    envs = envpool.make_gymnasium(work.env_id, num_envs=work.count, seed=0)
    stack.enter_context(closing(envs)).reset()
    cast = [np.asarray(batch, envs.action_space.dtype) for batch in itertools.islice(_actions(work), 64)]
    return _stepping(envs, itertools.cycle(cast))


def bare_workers(work: Work, stack: ExitStack) -> Step:
    """The most that two worker processes could give: raw bytes over TCP, with no checks, infos or log."""
    half, actions, connections = work.count // 2, _actions(work), []
    for _ in range(2):
        host, port = stack.enter_context(peer("bare_worker", work.env_id, half)).address.split(":")
        connections.append(stack.enter_context(socket.create_connection((host, int(port)))))
        connections[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    size = int.from_bytes(connections[0].recv(4, socket.MSG_WAITALL), "big")
    connections[1].recv(4, socket.MSG_WAITALL)

    def step() -> Any:
        batch, results = next(actions), np.empty((2, size), np.uint8)
        connections[0].sendall(batch[:half].tobytes())
        connections[1].sendall(batch[half:].tobytes())
        for connection, buffer in zip(connections, results, strict=True):
            connection.recv_into(buffer, size, socket.MSG_WAITALL)
        return results

    return step


def echo(stack: ExitStack) -> Step:
    """32 bytes there and back, on a stream between grpcio's own client and server."""
    channel = grpc.insecure_channel(
        stack.enter_context(peer("echo")).address, [("grpc.enable_http_proxy", 0)]
    )
    requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    replies = stack.enter_context(channel).stream_stream("/e/e")(iter(requests.get, None))
    stack.callback(requests.put, None)

    def step() -> bytes:
        requests.put(bytes(32))
        return next(replies)

    return step
