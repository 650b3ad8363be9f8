"""How a client chooses its path, and changes it in the middle of a run."""

import asyncio
import pickle
import socket
import threading
import time
from contextlib import suppress

import gymnasium
import numpy as np
import psutil
import pytest

import gymwire
from gymwire import transport_of
from gymwire._remote.direct import open_all
from gymwire.v1 import direct_pb2
from tests.cluster.support import TALLY, Pair, program
from tests.faults.envs import CURSED, WALK, Fuses
from tests.faults.support import Twins, kill
from tests.support.equality import assert_same
from tests.support.proxy import Proxy
from tests.support.raw_direct import framed
from tests.support.servers import ServerProcess, eventually


def pair(address, transport="auto", count=4, timeout=10, **arguments):
    return Pair(gymwire.Client(address, transport=transport, timeout=timeout), TALLY, count, **arguments)


def step_until(both, transport):
    def has_changed():
        both.step()
        return transport_of(both.remote) == transport

    eventually(has_changed)


@pytest.mark.parametrize(("asked", "used"), [("auto", "direct"), ("direct", "direct"), ("grpc", "grpc")])
def test_the_argument_and_the_variable(server, stream, monkeypatch, asked, used):
    with pair(server.address, asked) as both:
        both.step(3)
        assert transport_of(both.remote) == used
        assert stream.ask(list_pools={}).pools[-1].direct == (used == "direct")
    monkeypatch.setenv("GYMWIRE_TRANSPORT", f" {asked.upper()}\r")
    with pickle.loads(pickle.dumps(gymwire.connect(server.address))) as client:
        assert transport_of(Twins(client.make(TALLY), gymnasium.make(TALLY)).remote) is None
        assert (
            transport_of(Twins(client.make("CartPole-v1"), gymnasium.make("CartPole-v1")).run(3).remote)
            == used
        )


def test_a_transport_that_does_not_exist(monkeypatch):
    with pytest.raises(
        gymwire.InvalidRequest, match="transport must be 'auto', 'direct' or 'grpc', but is 'tcp'"
    ):
        gymwire.connect(transport="tcp")
    monkeypatch.setenv("GYMWIRE_TRANSPORT", "fast")
    with pytest.raises(gymwire.InvalidRequest, match="GYMWIRE_TRANSPORT"):
        gymwire.make("CartPole-v1")


def test_behind_a_proxy_auto_uses_grpc_and_direct_raises(server):
    with Proxy(server.address, direct=False) as proxy:
        with pair(proxy.address) as both:
            both.step(5)
            assert transport_of(both.remote) == "grpc"
        for attempt in (
            lambda: gymwire.connect(proxy.address, transport="direct"),
            lambda: gymwire.Client(proxy.address, transport="direct").make(TALLY),
        ):
            with pytest.raises(
                gymwire.Unavailable, match=f"direct port at {proxy.host}:{server.direct_port}"
            ):
                attempt()


def test_a_server_without_a_direct_port():
    with ServerProcess(workers=1, direct=False, imports="tests.cluster.envs") as server:
        assert server.direct_port is None
        with pair(server.address) as both:
            both.step(3)
            assert transport_of(both.remote) == "grpc"
        with pytest.raises(gymwire.Unavailable, match="no direct port"):
            gymwire.connect(server.address, transport="direct")


@pytest.mark.parametrize(
    "answer", [None, b"HTTP/1.1 400 Bad Request\r\n\r\n", framed(direct_pb2.Welcome(proof=bytes(16)))]
)
def test_something_else_at_the_port_gets_no_secret_and_is_waited_for_once(server, answer):
    heard, callers = [], []

    def listen():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    connection.sendall(answer or b"")
                    while data := connection.recv(1024):
                        heard.append(data)

    def greet(self, *arguments, original=gymwire._remote.direct_port.DirectPort.greet):
        callers.append(threading.current_thread().name)
        return original(self, *arguments)

    with (
        Proxy(server.address, direct=False) as proxy,
        socket.create_server((proxy.host, server.direct_port)) as listener,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(gymwire._remote.direct_port.DirectPort, "greet", greet)
        threading.Thread(target=listen, daemon=True).start()
        keys = []
        for _ in range(3):
            with pair(proxy.address, count=1) as both:
                both.step(5)
                assert transport_of(both.remote) == "grpc"
                pool = both.remote._inner._pool.parts[0].pool
                keys += [pool.direct.key, pool.id.encode()]
        listener.shutdown(socket.SHUT_RDWR)
    assert callers.count(threading.current_thread().name) == 1
    assert heard and not any(key in b"".join(heard) for key in keys)


def test_a_run_changes_paths_as_the_port_closes_and_opens(server):
    with Proxy(server.address) as proxy, pair(proxy.address) as both:
        for _ in range(2):
            step_until(both, "direct")
            proxy.carries_direct = False
            proxy.cut_next("reply")
            both.step(5)
            assert transport_of(both.remote) == "grpc"
            proxy.carries_direct = True
        assert proxy.direct_cuts == 2


def test_direct_raises_once_the_port_has_stayed_closed_and_loses_nothing(server):
    with Proxy(server.address) as proxy, pair(proxy.address, "direct", timeout=0.5) as both:
        both.step(3)
        proxy.carries_direct = False
        proxy.cut()
        with pytest.raises(gymwire.Unavailable, match="direct port"):
            step_until(both, "neither")
        proxy.carries_direct = True
        step_until(both, "direct")


def test_a_direct_connection_that_drops_everything(server):
    with Proxy(server.address) as proxy, pair(proxy.address, timeout=1) as both:
        both.step(3)
        proxy.stall(only_direct=True)
        both.step(3)
        assert transport_of(both.remote) == "grpc"
        # The stalled copy of that step now reaches the workers.
        proxy.flow()
        step_until(both, "direct")


def test_a_ticket_carries_a_run_from_one_path_to_the_other(server):
    with pair(server.address, "direct") as both:
        for transport in ("grpc", "direct", "grpc"):
            both.step(5)
            both.remote = gymwire.Client(transport=transport).attach(both.remote.detach())
            both.step(5)
            assert transport_of(both.remote) == transport


def test_it_goes_back_to_the_direct_path_after_a_recovery(server):
    with pair(server.address) as both:
        both.step(3)
        kill(server.workers())
        both.step()
        step_until(both, "direct")


def test_asyncio_steps_directly_and_survives_a_cancelled_step(server):
    local = gymnasium.make_vec(TALLY, 4, "sync")

    async def play():
        async with await gymwire.aio.connect(server.address, transport="direct") as client:
            envs, actions = await client.make_vec(TALLY, 4, nap=0.02), np.arange(4)
            assert_same(await envs.reset(seed=0), local.reset(seed=0))
            for _ in range(3):
                assert_same(await envs.step(actions), local.step(actions))
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(envs.step(actions), 0.005)
                assert_same(await envs.step(actions), local.step(actions))
                assert transport_of(envs) == "direct"

    asyncio.run(play())


def test_other_calls_keep_their_place_among_sent_steps(server):
    with pair(server.address, nap=0.01) as both:
        for _ in range(3):
            actions = both.actions()
            both.remote.send(actions)
            assert transport_of(both.remote) == "direct"
            expected = both.local.step(actions)
            both.both("get_attr", "total")
            assert_same(both.remote.recv(4)[:-1], expected)


@pytest.mark.parametrize("transport", ["direct", "grpc"])
@pytest.mark.parametrize("count", [4, 600])
def test_a_bad_action_in_one_shard_moves_no_shard(server, transport, count):
    """The larger pool's actions are checked by their sender, and cut up."""
    with pair(server.address, transport, count) as both:
        both.step(2)
        actions = both.actions()
        actions[-1] = 1000
        with pytest.raises(gymwire.InvalidRequest, match=f"slot {count - 1} is 1000"):
            both.remote.step(actions)
        both.step(2)
        assert transport_of(both.remote) == transport


@pytest.mark.parametrize("transport", ["direct", "grpc"])
@pytest.mark.parametrize("whole_numbers", [False, True])
def test_each_shard_gets_its_own_rows_of_a_large_batch(server, transport, whole_numbers):
    space = gymnasium.spaces.Box(-9, 9, (3, 400))
    with gymwire.connect(server.address, transport=transport) as client:
        envs = client.make_vec("test/Echo-v0", 7, action_space=space, pool=gymwire.PoolOptions(shards=3))
        envs.reset()
        actions = np.random.default_rng(0).uniform(-9, 9, (7, 3, 400))
        actions = np.floor(actions) if whole_numbers else actions
        assert_same(envs.step(actions)[4]["action"], actions)
        assert transport_of(envs) == transport


def test_a_slot_that_needs_a_reset_stops_the_other_shards_too(server):
    with gymwire.connect(server.address, transport="direct") as client:
        envs = client.make_vec(TALLY, 2)
        envs.reset(seed=0)
        with pytest.raises(gymwire.EnvError):
            envs.step([0, 9])
        with pytest.raises(gymwire.InvalidRequest, match="slot 1: failed earlier"):
            envs.step([0, 0])
        assert envs.get_attr("steps") == (1, 0)


def test_steps_need_no_front(server):
    with pair(server.address, "direct", pool=gymwire.PoolOptions(failover=False)) as both:
        both.step()
        front = psutil.Process(server.process.pid)
        front.suspend()
        try:
            both.step(20)
            both.both("reset", seed=3)
        finally:
            front.resume()


@pytest.mark.slow
def test_a_step_that_hangs_is_noticed_by_a_front_that_had_gone_to_sleep(tmp_path):
    with ServerProcess(workers=1, step_timeout=1, imports="tests.faults.envs", allow_files="fuses") as server:
        client = gymwire.connect(server.address, transport="direct")
        env, fuses = client.make(WALK, fuses=str(tmp_path)), Fuses(tmp_path)
        env.reset(seed=0)
        env.step(0)
        time.sleep(0.5)
        fuses.arm("cursed", "hang")
        with pytest.raises(gymwire.EnvError, match="StepTimeout"):
            env.step(CURSED)
        assert fuses.blown() == 1
        client.close()


def test_one_stalled_shard_is_noticed_while_the_others_go_on(server):
    options = gymwire.PoolOptions(failover=False)
    with (
        pair(server.address, count=2, timeout=1, pool=options) as both,
        socket.create_server(("127.0.0.1", 0)) as deaf,
    ):
        both.step()
        connection = both.remote._inner._pool.parts[0].link.direct._channels[1].connection
        connection.socket.close()
        connection.socket = socket.create_connection(deaf.getsockname())
        connection.socket.setblocking(False)
        both.remote.send([0, 0])

        def has_stepped():
            ready = both.remote.recv()[-1].tolist()
            both.remote.send([0] * len(ready), ready)
            return 1 in ready

        eventually(has_stepped)


def test_games_stay_level_when_agents_join_in_a_step_that_was_cancelled(server):
    async def play():
        async with await gymwire.aio.connect(server.address, transport="direct") as client:
            games, first = await client.make_parallel_vec("test/Comings-v0", 2), {0: [0, 0], "steady": [0, 0]}
            await games.reset(seed=[0, 1])
            await open_all(games._pool.io, [games._pool.parts[0].link.direct])
            stepping = asyncio.ensure_future(games.step(first))
            await asyncio.sleep(0)
            stepping.cancel()
            with pytest.raises(gymwire.InvalidRequest, match="late"):
                await games.step({0: [1, 1], "steady": [1, 1]})
            assert await games.get_attr("time") == (1, 2)

    asyncio.run(play())


def test_auto_leaves_a_program_most_of_its_descriptors(server):
    source = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
envs = []
for _ in range(36):
    envs.append(gymwire.Client(sys.argv[1], transport="auto").make("CartPole-v1"))
    envs[-1].reset(), envs[-1].step(0)
print(sum(gymwire.transport_of(env) == "direct" for env in envs))
"""
    with program(source, server.address) as child:
        assert child.stdout.read() == "16\n"
