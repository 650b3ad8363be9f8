"""Leases, silent servers, Ctrl-C, forks and threads: nothing waits forever, and nothing is left behind."""

import asyncio
import gc
import os
import random
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import pytest

import gymwire
from tests.cluster.support import TALLY, Census, Pair, addresses, program
from tests.support.equality import assert_same
from tests.support.servers import eventually

pytestmark = pytest.mark.slow

NO_FAILOVER = gymwire.PoolOptions(failover=False)
HOLDER = """
env = gymwire.make("cluster/Tally-v0", address=sys.argv[1])
env.reset(seed=0)
saved = env.snapshot()
env.step(5), env.restore(saved), env.step(1)
print("ready", flush=True)
input()
print(env.step(2)[0].tolist(), flush=True)
"""


def interrupt(seconds, work):
    """Repeats `work` until Ctrl-C comes."""
    main, begun, ended = threading.get_ident(), threading.Lock(), threading.Event()

    def press():
        with begun:
            time.sleep(seconds)
        # Python drops an interrupt that lands in a finalizer.
        while not ended.is_set():
            signal.pthread_kill(main, signal.SIGINT)
            ended.wait(20)

    begun.acquire()
    threading.Thread(target=press).start()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        begun.release()
        while True:
            work()
    except KeyboardInterrupt:
        pass
    finally:
        ended.set()
        signal.signal(signal.SIGINT, before)


def test_leases_free_the_pools_of_killed_and_frozen_clients_and_keep_those_of_idle_ones(small):
    census, local = Census(small), gymnasium.make(TALLY)
    local.reset(seed=0), local.step(1)

    async def idle(killed, stopped):
        env = await gymwire.aio.make(TALLY, address=small.address, pool=NO_FAILOVER)
        await env.reset(), await env.step(1)
        assert census() == [4]
        killed.kill(), stopped.send_signal(signal.SIGSTOP)
        await asyncio.to_thread(eventually, lambda: census() == [2])
        await asyncio.sleep(1)
        assert (await env.step(1))[0][0] == 2

    with (
        program(HOLDER, small.address) as killed,
        program(HOLDER, small.address) as stopped,
        Pair(small.address, TALLY, 1, pool=NO_FAILOVER) as pair,
    ):
        assert killed.stdout.readline() == stopped.stdout.readline() == "ready\n"
        asyncio.run(idle(killed, stopped))
        pair.step(3)
        # Once it thaws, it rebuilds what its lease lost.
        stopped.send_signal(signal.SIGCONT)
        assert stopped.communicate("\n")[0].strip() == str(local.step(2)[0].tolist())
    # Neither the program that ended nor the event loop closed its environment.
    assert census() == [0]


def test_a_step_longer_than_the_timeout_and_the_lease_is_waited_for(small):
    with gymwire.connect(small.address, timeout=2).make(TALLY, pool=NO_FAILOVER) as env:
        env.reset()
        env.nap = 3
        assert env.step(1)[0][0] == 1


def test_a_lease_is_kept_while_the_client_waits_for_another_server(small, proxy):
    client = gymwire.connect([small.address, proxy.address], timeout=60)
    census = Census(small)
    # Six free slots beside 200,000 get a share only of a very large pool.
    with client.make_vec("gymwire/TMaze-v0", 40_000, pool=NO_FAILOVER) as envs:
        envs.reset(seed=0)
        assert census() == [1]
        proxy.stall()
        threading.Timer(4.5, proxy.flow).start()
        for _ in range(2):
            envs.step(envs.action_space.sample())


def test_a_frozen_server_is_noticed_and_a_repeated_step_runs_once(trio):
    client = gymwire.connect(trio[2].address, timeout=1.5)
    with Pair(client, TALLY, 2) as pair, client.make(TALLY) as other:
        actions, began = pair.actions(), time.monotonic()
        with trio[2].frozen():
            with pytest.raises(gymwire.Unavailable, match=trio[2].address):
                pair.remote.step(actions)
            other.close()
            with pytest.raises(gymwire.Unavailable, match="did not answer"):
                asyncio.run(gymwire.aio.connect(trio[2].address, timeout=0.2))
        assert time.monotonic() - began < 20
        pair.both("step", actions)
        pair.step(3)


def test_a_dead_network_is_noticed_under_asyncio(proxy):
    async def play():
        async with await gymwire.aio.AsyncClient(proxy.address, timeout=1.5).make(TALLY) as env:
            await env.reset()
            proxy.stall()
            with pytest.raises(gymwire.Unavailable, match="silent"):
                await env.step(1)

    asyncio.run(play())


def test_an_address_with_no_server_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(gymwire.Unavailable, match=f"{address}.*refused"):
            gymwire.make(TALLY, address=address)


def test_ctrl_c_ends_a_wait_at_once(proxy):
    with Pair(gymwire.connect(proxy.address, timeout=600), TALLY, 2) as pair:
        actions = pair.actions()
        proxy.stall()
        interrupt(0.3, lambda: pair.remote.step(actions))
        proxy.flow()
        pair.both("step", actions)
        pair.step(3)


def test_ctrl_c_at_any_moment_leaves_all_servers_in_step(trio):
    moments = random.Random(0)
    with gymwire.make_vec(TALLY, 3, address=addresses(*trio)) as envs:
        envs.reset(seed=0)
        for _ in range(60):
            interrupt(moments.uniform(0, 0.01), lambda: envs.call("add", 1))
            with ThreadPoolExecutor() as threads:
                totals = threads.submit(envs.get_attr, "total").result(30)
            assert len(set(totals)) == 1
        assert totals[0] > 0


def test_a_cancelled_step_that_is_repeated_runs_once(proxy):
    async def play():
        async with await gymwire.aio.make(TALLY, address=proxy.address) as env:
            await env.reset()
            proxy.stall()
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(env.step(1), 0.1)
            proxy.flow()
            assert [(await env.step(1))[0][0] for _ in range(2)] == [1, 2]

    asyncio.run(play())


def test_close_ends_a_call_on_another_thread(proxy):
    env = gymwire.connect(proxy.address, timeout=600).make(TALLY)
    env.reset()
    proxy.stall()
    with ThreadPoolExecutor() as threads:
        stepping = threads.submit(env.step, 1)
        time.sleep(0.1)
        env.close()
        with pytest.raises(gymwire.InvalidRequest, match="closed"):
            stepping.result(30)


def test_threads_take_turns(trio):
    with gymwire.make(TALLY, address=trio[0].address) as env, ThreadPoolExecutor(4) as threads:
        env.reset()
        assert sorted(threads.map(lambda _: env.step(1)[0][0], range(200))) == list(range(1, 201))


def test_an_environment_says_that_it_belongs_to_another_event_loop(trio):
    loop = asyncio.new_event_loop()
    env = loop.run_until_complete(gymwire.aio.make(TALLY, address=trio[0].address))
    with pytest.raises(gymwire.InvalidRequest, match="event loop"):
        asyncio.run(env.reset())
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(env.reset())


FORKING = """
client = gymwire.connect(sys.argv[1])
env = client.make("cluster/Tally-v0", pool=gymwire.PoolOptions(failover=False))
env.reset(), env.step(1)
handle = env.snapshot("server")
if not os.fork():
    try:
        env.step(1)
    except gymwire.InvalidRequest as error:
        print("after a fork" in str(error))
    env.close()
    own = client.make("cluster/Tally-v0")
    own.restore(handle.export())
    print(own.step(5)[0][:2].tolist())
    sys.exit()
os.wait()
print(env.step(1)[0][:2].tolist())
"""


def test_a_forked_child_is_refused_the_parents_environment_and_can_make_its_own(trio):
    census = Census(trio[0])
    with program(FORKING, trio[0].address) as child:
        assert child.communicate()[0].splitlines() == ["True", "[2.0, 6.0]", "[2.0, 2.0]"]
    assert census() == [0]


def test_a_dropped_environment_frees_its_pool_and_its_connections(trio):
    census = Census(*trio)
    envs = gymwire.make_vec(TALLY, 6, address=addresses(*trio))
    space = envs.single_action_space
    assert sum(census()) == 6
    del envs
    gc.collect()
    eventually(lambda: census() == [0, 0, 0])
    assert space.n == 10


def test_closing_leaves_no_sockets(trio):
    def open_files():
        return len(os.listdir("/dev/fd"))

    before = open_files()
    for _ in range(10):
        with gymwire.make(TALLY, address=addresses(*trio)) as env:
            assert_same(env.reset(seed=0)[1], {"resets": 1})
    eventually(lambda: open_files() <= before)


def test_a_pool_whose_window_cannot_open_is_freed(trio, monkeypatch):
    census = Census(trio[0])
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(gymwire.InvalidRequest, match="pygame"):
        gymwire.make("CartPole-v1", address=trio[0].address, render_mode="human")
    assert census() == [0]


def test_a_closed_pools_handle_is_looked_after_again_after_an_outage(proxy, trio):
    with gymwire.make(TALLY, address=proxy.address) as env:
        env.reset(seed=0)
        handle = env.snapshot("server")
    proxy.lead_to()
    time.sleep(1)
    proxy.lead_to(trio[0].address)
    # The connection that renews its lease comes back.
    eventually(proxy.cut)
    assert handle.export().portable


def test_checkpoints_seldom_make_send_wait_for_the_slowest_slot(trio):
    with gymwire.make_vec(
        TALLY,
        2,
        address=trio[0].address,
        env_kwargs=[{"nap": 2.0}, {"nap": 0.25}],
        pool=gymwire.PoolOptions(shards=2),
    ) as envs:
        envs.reset(seed=0)
        ready, journal = [0, 1], envs._inner._pool.parts[0].log
        checkpoints = {journal.checkpoint}
        for _ in range(16):
            envs.send([0] * len(ready), ready)
            checkpoints.add(journal.checkpoint)
            ready = envs.recv()[-1]
        # The reset's, perhaps one that found no slot stepping, and one that learnt what the wait costs.
        assert len(checkpoints) <= 3
