"""The servers that gymwire is compared with, and a slow link. Each prints its address and serves until killed."""

import asyncio
import select
import socket
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np

UNLIMITED = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1)]


def sync_vector_env(env_id: str, count: int) -> Any:
    import ale_py
    import gymnasium

    gymnasium.register_envs(ale_py)
    return gymnasium.make_vec(env_id, count, "sync", {"copy": False})


def serve_grpc(server: grpc.Server) -> None:
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"listening on 127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


def dm_env_rpc(env_id: str, count: str) -> None:
    """As lean as it can be: no checks, no infos, no copies, and the environments in the server's own process."""
    from dm_env_rpc.v1 import dm_env_rpc_pb2, dm_env_rpc_pb2_grpc
    from dm_env_rpc.v1.tensor_utils import get_packer, unpack_tensor

    envs = sync_vector_env(env_id, int(count))
    envs.reset(seed=0)

    class Servicer(dm_env_rpc_pb2_grpc.EnvironmentServicer):
        def Process(self, requests: Iterator[Any], context: Any) -> Iterator[Any]:
            for request in requests:
                response = dm_env_rpc_pb2.EnvironmentResponse()
                for uid, array in enumerate(envs.step(unpack_tensor(request.step.actions[0]))[:4]):
                    tensor = response.step.observations[uid]
                    tensor.shape[:] = array.shape
                    get_packer(array.dtype).pack(tensor, array)
                yield response

    server = grpc.server(ThreadPoolExecutor(2), options=UNLIMITED)
    dm_env_rpc_pb2_grpc.add_EnvironmentServicer_to_server(Servicer(), server)
    serve_grpc(server)


def rlmesh(env_id: str, count: str) -> None:
    from rlmesh import EnvServer

    envs = sync_vector_env(env_id, int(count))
    server = EnvServer(envs if envs.num_envs > 1 else envs.envs[0], "127.0.0.1:0")
    print(f"listening on {server.address}", flush=True)
    server.serve()


def echo() -> None:
    handler = grpc.stream_stream_rpc_method_handler(lambda requests, _: requests)
    serve_grpc(
        grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("e", {"e": handler})])
    )


def bare_worker(env_id: str, count: str) -> None:
    from gymwire.wire.polling import poll_briefly

    envs = sync_vector_env(env_id, int(count))
    observations, _ = envs.reset(seed=0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
        connection = listener.accept()[0]
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A reward takes eight bytes, and each flag one.
    connection.sendall((observations.nbytes + 10 * int(count)).to_bytes(4, "big"))
    poll, space = select.poll(), envs.action_space
    poll.register(connection, select.POLLIN)
    while poll_briefly(poll.poll, only_if_idle=False) or poll.poll():
        if not (data := connection.recv(1 << 16)):
            return
        results = envs.step(np.frombuffer(data, space.dtype).reshape(space.shape))
        connection.sendall(b"".join(results[:4]))


def slow_link(round_trip_seconds: str, bits_a_second: str, *ports: str) -> None:
    """A TCP proxy on 127.0.0.2 for these ports of 127.0.0.1.

    Each direction adds half the round trip, and carries no more than the rate over all connections.
    """
    free_at = {"up": 0.0, "down": 0.0}

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, direction: str) -> None:
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def deliver() -> None:
            while (entry := await in_flight.get())[1]:
                await asyncio.sleep(entry[0] - time.monotonic())
                writer.write(entry[1])

        delivering = asyncio.create_task(deliver())
        while data := await reader.read(1 << 16):
            sending = len(data) * 8 / float(bits_a_second)
            free_at[direction] = max(free_at[direction], time.monotonic()) + sending
            in_flight.put_nowait((free_at[direction] + float(round_trip_seconds) / 2, data))
        in_flight.put_nowait((0, b""))
        await delivering
        writer.close()

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(
            "127.0.0.1", writer.get_extra_info("sockname")[1]
        )
        both = carry(reader, far_writer, "up"), carry(far_reader, writer, "down")
        await asyncio.gather(*both, return_exceptions=True)

    async def serve() -> None:
        servers = [await asyncio.start_server(accept, "127.0.0.2", int(port)) for port in ports]
        print(f"listening on 127.0.0.2:{ports[0]}", flush=True)
        await servers[0].serve_forever()

    asyncio.run(serve())


if __name__ == "__main__":
    servers: dict[str, Any] = {
        server.__name__: server for server in (dm_env_rpc, rlmesh, echo, bare_worker, slow_link)
    }
    servers[sys.argv[1]](*sys.argv[2:])
