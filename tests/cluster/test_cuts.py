"""A cut connection neither loses a request nor repeats it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pettingzoo
import pytest

import gymwire
from tests.cluster.support import TALLY, Census, Pair
from tests.support.equality import assert_same

pytestmark = pytest.mark.slow

# Before the server has the request, in the middle of it, once it has it, and likewise for the reply.
MOMENTS = [(side, passing) for side in ("request", "reply") for passing in (0, 0.7, 1)]
at_any_moment = pytest.mark.parametrize("moment", MOMENTS, ids=lambda moment: "{}-{}".format(*moment))
# With no journal to fall back on, only the reopened connection can give the right result.
NO_FAILOVER = gymwire.PoolOptions(failover=False)


@at_any_moment
def test_a_cut_create_makes_one_pool(proxy, trio, moment):
    census = Census(trio[0])
    proxy.cut_next(*moment, marker=TALLY.encode())
    with Pair(proxy.address, TALLY, 3) as pair:
        assert (proxy.cuts, census()) == (1, [3])
        pair.step(3)
    assert census() == [0]


@at_any_moment
def test_each_operation_runs_once(proxy, moment, step_path):
    with Pair(proxy.address, TALLY, 4, pool=NO_FAILOVER) as pair:
        operations = [("reset",), ("step", pair.actions()), ("call", "add", 5), ("set_attr", "steps", 70)]
        for cuts, operation in enumerate(operations, 1):
            proxy.cut_next(*moment)
            pair.both(*operation)
            pair.step(2)
            assert proxy.cuts == cuts
        # Only the step went directly. The reset came before any step had opened that path.
        assert proxy.direct_cuts == (step_path == "direct")


@at_any_moment
@pytest.mark.parametrize("keep", ["client", "server"])
def test_snapshots_and_restores(proxy, moment, keep):
    with gymwire.make(TALLY, address=proxy.address, pool=NO_FAILOVER) as env:
        start = env.reset(seed=3)
        proxy.cut_next(*moment)
        snapshot = env.snapshot(keep)
        future = [env.step(2) for _ in range(3)]
        proxy.cut_next(*moment)
        assert_same(env.restore(snapshot), start)
        assert_same([env.step(2) for _ in range(3)], future)
        proxy.cut_next(*moment)
        assert_same(env.step_from(snapshot, 2)[0], future[0])
        assert_same(env.step(2), future[1])
    assert proxy.cuts == 3


@at_any_moment
def test_send_and_recv(proxy, moment):
    with Pair(proxy.address, TALLY, 4, pool=NO_FAILOVER) as pair:
        for _ in range(3):
            actions = pair.actions()
            proxy.cut_next(*moment)
            pair.remote.send(actions[2:], [2, 3])
            pair.remote.send(actions[:2], [0, 1])
            assert_same(pair.remote.recv(4), (*pair.local.step(actions), np.arange(4)))
            pair.step()
        assert proxy.cuts == 3


@at_any_moment
def test_the_asyncio_client(proxy, trio, moment):
    local, census = gymnasium.make(TALLY), Census(trio[0])

    async def play():
        proxy.cut_next(*moment, marker=TALLY.encode())
        async with await gymwire.aio.make(TALLY, address=proxy.address, pool=NO_FAILOVER) as env:
            proxy.cut_next(*moment)
            assert_same(await env.reset(seed=2), local.reset(seed=2))
            snapshot = await env.snapshot()
            proxy.cut_next(*moment)
            assert await env.call("add", 4) == 4
            proxy.cut_next(*moment)
            await env.restore(snapshot)
            proxy.cut_next(*moment)
            for action in range(3):
                assert_same(await env.step(action), local.step(action))
            assert (proxy.cuts, census()) == (5, [1])

    asyncio.run(play())


@at_any_moment
def test_a_seat_moves_once(proxy, moment):
    local = pettingzoo.make("aec", "classic/connect_four-v3")
    local.reset(seed=0)
    for column in (0, 1, 0, 1):
        local.step(column)

    def play(ticket, column):
        with gymwire.attach(ticket) as seat:
            seat.reset()
            for _ in range(2):
                proxy.cut_next(*moment)
                seat.step(column)
            return seat.last()[0]

    with gymwire.make_aec("classic/connect_four-v3", address=proxy.address) as game:
        game.reset(seed=0)
        tickets = [game.open_seat(agent) for agent in game.possible_agents]
        with ThreadPoolExecutor() as threads:
            first, second = threads.submit(play, tickets[0], 0), threads.submit(play, tickets[1], 1)
            assert_same(first.result(), local.last()[0])
            assert proxy.cuts >= 2
            game.close()
            # The second player was waiting for a fifth move.
            with pytest.raises(gymwire.EnvLost):
                second.result()


def test_cuts_in_a_row_keep_the_server_and_its_snapshots(proxy, trio):
    with gymwire.make(TALLY, address=proxy.address) as env:
        start = env.reset(seed=0)
        handle, census = env.snapshot("server"), Census(trio[0])
        for side in ("reply", "request", "reply", "request"):
            proxy.cut_next(side)
        assert env.step(1)[0][0] == 1
        assert (proxy.cuts, census()) == (4, [0])
        assert_same(env.restore(handle), start)


@pytest.mark.parametrize("side", ["request", "reply"])
def test_a_cut_inside_a_large_message(proxy, side):
    data = bytes(range(256)) * 20_000
    with gymwire.make(TALLY, address=proxy.address, pool=NO_FAILOVER) as env:
        env.reset()
        proxy.cut_next(side, 1, marker=data[:16])
        assert env.call("swallow", data) == data
        assert (env.total, proxy.cuts) == (len(data), 1)


def test_a_request_that_always_breaks_the_connection_gives_up(proxy):
    with gymwire.make(TALLY, address=proxy.address) as env:
        env.reset()
        for _ in range(200):
            proxy.cut_next("request", marker=b"poison")
        with pytest.raises(gymwire.Unavailable, match="times over one request"):
            env.call("swallow", b"poison")
