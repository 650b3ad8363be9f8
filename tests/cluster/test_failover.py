"""A lost server's slots are rebuilt exactly, or reported as lost.

Most of these tests lose a server by pointing a proxy at another, which a client cannot tell from a restart.
"""

import asyncio
import threading

import gymnasium
import numpy as np
import pytest

import gymwire
from tests.cluster.support import GAME, RESTLESS, TALLY, Census, Pair, addresses, pair, start
from tests.support.equality import assert_same
from tests.support.proxy import Proxy
from tests.support.servers import eventually

pytestmark = pytest.mark.slow


def test_a_killed_server_is_replaced_by_another_or_by_its_restart(trio):
    with (
        start() as doomed,
        Pair(addresses(doomed, trio[0]), TALLY, 6) as spread,
        Pair(gymwire.connect(doomed.address, timeout=60), "CartPole-v1", 2) as alone,
    ):
        spread.step(10), alone.step(10)
        census = Census(trio[0])
        doomed.kill()
        spread.step(10)
        assert census() == [3]
        with start(port=doomed.port):
            alone.step(30)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymwire/TMaze-v0", "LunarLander-v3", GAME])
def test_every_snapshot_method_survives_two_losses(proxy, trio, env_id):
    with pair(proxy.address, env_id, 3) as both:
        for server in trio[1:]:
            both.step(20)
            proxy.lead_to(server.address)
        both.step(20)


def test_the_journal_holds_calls_restores_and_failed_steps(proxy, trio):
    with (
        gymwire.make_vec(TALLY, 4, address=proxy.address) as envs,
        gymwire.make_vec(TALLY, 4, address=trio[0].address) as undisturbed,
    ):
        for each in (envs, undisturbed):
            each.reset(seed=0), each.step([1, 2, 3, 4])
            saved = each.snapshot()
            each.set_attr("total", [10, 20, 30, 40]), each.call("add", 5)
            each.restore(saved[3], [0], seed=7)
            with pytest.raises(gymwire.EnvError):
                each.step([1, 1, 9, 1])
            each.reset(options={"reset_mask": np.arange(4) == 2})
        proxy.lead_to(trio[1].address)
        for _ in range(5):
            assert_same(envs.step([1] * 4), undisturbed.step([1] * 4))
        assert_same(envs.restore(saved), undisturbed.restore(saved))


def test_a_pool_that_was_never_reset_moves_too(proxy, trio):
    with Pair(proxy.address, TALLY, 2, seed=None) as both:
        proxy.lead_to(trio[1].address)
        both.both("reset", seed=0)
        both.step(3)


def test_unseeded_resets_are_rebuilt(proxy, trio):
    with gymwire.make_vec(TALLY, 2, address=proxy.address) as envs:
        for slot in range(2):
            envs.reset(options={"reset_mask": np.arange(2) == slot})
        with envs.fork() as twin:
            assert_same(envs.step([1, 2]), twin.step([1, 2]))
            expected = twin.step([3, 4])
        proxy.lead_to(trio[1].address)
        assert_same(envs.step([3, 4]), expected)


def test_steps_that_were_sent_go_to_the_new_server(proxy, trio):
    with Pair(proxy.address, TALLY, 4) as both:
        proxy.stall()
        both.remote.send(actions := both.actions())
        proxy.lead_to(trio[1].address)
        proxy.flow()
        assert_same(both.remote.recv(4)[:-1], both.local.step(actions))
        both.step(3)


@pytest.mark.parametrize("side", ["request", "reply"])
def test_a_server_that_is_lost_in_mid_step(proxy, trio, side):
    with Pair(proxy.address, TALLY, 2) as both:
        for server in (*trio[1:], *trio):
            proxy.cut_next(side, then=server.address)
            both.step(2)
        assert proxy.cuts == 5


def test_a_second_loss_during_the_replay(proxy, trio):
    with Pair(proxy.address, TALLY, 2) as both:
        both.both("call", "swallow", b"landmark")
        both.step(3)
        proxy.cut_next("request", 1, marker=b"landmark", then=trio[2].address)
        proxy.lead_to(trio[1].address)
        both.step(3)
        assert proxy.cuts == 2


def test_a_request_that_ends_one_server_after_another_is_given_up(proxy, trio):
    with Pair(proxy.address, TALLY, 2) as both:
        for server in (*trio[1:], *trio):
            proxy.cut_next("request", marker=b"poison", then=server.address)
        with pytest.raises(gymwire.Unavailable, match="3 servers in a row"):
            both.remote.call("swallow", b"poison")
        assert proxy.cuts == 3
        both.step(3)


def test_a_checkpoint_larger_than_a_chunk(proxy, trio):
    with Pair(proxy.address, TALLY, 2, ballast=1_500_000) as both:
        both.step(3)
        proxy.lead_to(trio[1].address)
        both.step(3)


def test_an_idle_client_fails_over_by_itself(proxy, trio):
    census = Census(trio[1])
    with Pair(proxy.address, TALLY, 2) as both:
        both.step(3)
        proxy.lead_to(trio[1].address)
        eventually(lambda: census() == [2])
        both.step(3)


def test_a_silent_server_is_left_for_another(proxy, trio):
    census = Census(trio[1])
    with Pair(gymwire.connect(addresses(proxy, trio[1]), timeout=2), TALLY, 4) as both:
        proxy.stall()
        both.step(3)
        assert census() == [4]


def test_a_call_waits_for_a_server_to_come_back(proxy, trio):
    with Pair(proxy.address, TALLY, 2) as both:
        proxy.lead_to()
        threading.Timer(0.5, proxy.lead_to, [trio[1].address]).start()
        both.step(3)


def test_failover_under_asyncio(proxy, trio):
    local = gymnasium.make(TALLY)

    async def play():
        async with await gymwire.aio.make(TALLY, address=proxy.address) as env:
            assert_same(await env.reset(seed=0), local.reset(seed=0))
            for server in trio:
                proxy.lead_to(server.address)
                assert_same(await env.step(1), local.step(1))

    asyncio.run(play())


def test_failover_behind_a_load_balancer(trio):
    census = Census(*trio)
    with Proxy(*addresses(*trio)) as balancer, Proxy() as dead, Pair(balancer.address, TALLY, 4) as both:
        both.step(3)
        others = [server for server, slots in zip(trio, census(), strict=True) if not slots]
        balancer.lead_to(*addresses(dead, *others))
        both.step(3)
        assert sorted(census()) == [0, 4, 4]


def test_a_handle_dies_with_its_server_but_what_was_restored_from_it_does_not(proxy, trio):
    with gymwire.make(TALLY, address=proxy.address) as env:
        env.reset(seed=0)
        handle, expected = env.snapshot("server"), env.step(1)
        env.restore(handle)
        assert env.steps == 0
        proxy.lead_to(trio[1].address)
        assert_same(env.step(1), expected)
        with pytest.raises(gymwire.SnapshotError, match="expired"):
            env.restore(handle)


@pytest.mark.parametrize("options", [{"failover": False}, {"recovery": False}])
def test_with_no_journal_the_slots_are_lost_and_a_reset_brings_them_back(proxy, trio, options):
    address = addresses(trio[1], proxy)
    with gymwire.make_vec(TALLY, 4, address=address, pool=gymwire.PoolOptions(**options)) as envs:
        envs.reset(seed=0), envs.step([1] * 4)
        proxy.lead_to(trio[2].address)
        with pytest.raises(gymwire.EnvLost) as caught:
            envs.step([1] * 4)
        assert (caught.value.slots, caught.value.results[-1].tolist()) == ([2, 3], [0, 1])
        envs.reset(options={"reset_mask": np.arange(4) >= 2})
        assert envs.get_attr("resets")[2:] == (1, 1)
        assert envs.step([1] * 4)[0][2:, 0].tolist() == [1, 1]


def test_a_replay_that_differs_is_a_loss(proxy, trio):
    with gymwire.make(RESTLESS, address=proxy.address) as env:
        env.reset(seed=0), env.step(1)
        with pytest.warns(UserWarning, match="not deterministic"), pytest.raises(gymwire.EnvLost):
            proxy.lead_to(trio[1].address)
            env.step(1)
        # Slots that are lost stay so through another move, and are safe again after their reset.
        proxy.lead_to(trio[2].address)
        with pytest.raises(gymwire.EnvLost):
            env.step(1)
        env.reset()
        env.call("add", 7)
        proxy.lead_to(trio[0].address)
        assert env.step(1)[0][:2].tolist() == [1, 8]


def test_a_loss_can_be_a_truncation(proxy, trio):
    options = gymwire.PoolOptions(failover=False, on_lost="truncate")
    with gymwire.make_vec("CartPole-v1", 4, address=addresses(trio[1], proxy), pool=options) as envs:
        envs.reset(seed=0)
        proxy.lead_to(trio[2].address)
        observations, _, terminated, truncated, infos = envs.step([1] * 4)
        assert truncated.tolist() == infos["env_lost"].tolist() == [False, False, True, True]
        assert observations in envs.observation_space and not terminated.any()
        assert "env_lost" not in envs.step([1] * 4)[4]


@pytest.mark.parametrize(("odd", "difference"), [("stranger", "snapshot key"), ("small", "tests 2.0")])
def test_state_never_crosses_to_a_server_that_differs(request, proxy, odd, difference):
    odd = request.getfixturevalue(odd)
    with gymwire.connect(proxy.address, timeout=1).make(TALLY) as env:
        env.reset(seed=0), env.step(1)
        with pytest.warns(UserWarning, match=difference), pytest.raises(gymwire.EnvLost):
            proxy.lead_to(odd.address)
            env.step(1)
        assert env.reset()[0][0] == 0


def test_a_truncation_does_not_slip_into_another_version(proxy, small):
    options = gymwire.PoolOptions(on_lost="truncate")
    with gymwire.connect(proxy.address, timeout=1).make(TALLY, pool=options) as env:
        env.reset(seed=0)
        proxy.lead_to(small.address)
        with pytest.raises(gymwire.Unavailable, match=r"tests 2\.0"):
            env.step(1)


def test_state_crosses_when_asked(proxy, stranger):
    with Pair(proxy.address, "gymwire/TMaze-v0", 2, pool=gymwire.PoolOptions(mixed_servers=True)) as both:
        both.step(3)
        with pytest.warns(UserWarning, match="snapshot key"):
            proxy.lead_to(stranger.address)
            both.step(20)


def test_a_game_with_seats_is_lost_with_its_server(proxy, trio):
    with gymwire.make_aec("classic/connect_four-v3", address=proxy.address) as game:
        game.reset(seed=0)
        with gymwire.attach(game.open_seat("player_0")) as seat:
            seat.reset()
            proxy.lead_to(trio[1].address)
            for act in (lambda: seat.step(0), seat.reset, game.wait):
                with pytest.raises(gymwire.EnvLost, match="shared game"):
                    act()


def test_a_refused_step_from_leaves_no_stale_journal(proxy, trio):
    with gymwire.make_parallel(GAME, address=proxy.address) as game:
        game.reset(seed=0)
        start = game.snapshot()
        game.step(dict.fromkeys(game.agents, 1))
        with pytest.raises(gymwire.InvalidRequest, match="no action"):
            game.step_from(start, {})
        before = game.wait()
        proxy.lead_to(trio[1].address)
        assert_same(game.wait(), before)


def test_a_replay_stays_within_the_new_servers_limits_or_fails(proxy):
    with (
        start(max_unread_bytes=200_000, allow_methods="steps") as strict,
        Pair(proxy.address, TALLY, 1, width=1500) as both,
        gymwire.make(TALLY, address=proxy.address) as changed,
    ):
        both.step(60)
        changed.reset(seed=0), changed.call("add", 7)
        with pytest.warns(UserWarning, match="rebuilt.*add"), pytest.raises(gymwire.EnvLost):
            proxy.lead_to(strict.address)
            changed.step(1)
        both.step(3)


def test_an_unseeded_reset_of_a_later_server_alone_is_rebuilt(proxy, trio):
    with gymwire.make_vec(TALLY, 2, address=addresses(trio[1], proxy)) as envs:
        first = envs.reset(options={"reset_mask": np.array([False, True])})[0]
        proxy.lead_to(trio[2].address)
        assert_same(envs.reset(options={"reset_mask": np.array([True, False])})[0][1], first[1])
