"""The servers that gymwire is compared with, and a slow link. Each prints its address and serves until killed."""

import asyncio
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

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


def slow_link(target: str, round_trip_seconds: str, bits_a_second: str) -> None:
    """A TCP proxy. Each direction adds half the round trip, and carries no more than the rate."""

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def deliver() -> None:
            while True:
                due, data = await in_flight.get()
                await asyncio.sleep(due - time.monotonic())
                writer.write(data)

        delivering, free_at = asyncio.create_task(deliver()), 0.0
        while data := await reader.read(1 << 16):
            free_at = max(free_at, time.monotonic()) + len(data) * 8 / float(bits_a_second)
            in_flight.put_nowait((free_at + float(round_trip_seconds) / 2, data))
        delivering.cancel()
        writer.close()

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(*target.split(":"))
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer), return_exceptions=True)

    async def serve() -> None:
        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        print(f"listening on 127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()

    asyncio.run(serve())


if __name__ == "__main__":
    servers: dict[str, Any] = {server.__name__: server for server in (dm_env_rpc, rlmesh, echo, slow_link)}
    servers[sys.argv[1]](*sys.argv[2:])
