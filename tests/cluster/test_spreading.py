"""One pool on several servers gives what it gives on one."""

import asyncio
import socket
from contextlib import ExitStack

import gymnasium
import numpy as np
import pytest

import gymwire
from tests.cluster.support import GAME, TALLY, Census, Pair, addresses, pair
from tests.support.equality import assert_same
from tests.support.proxy import Proxy

pytestmark = pytest.mark.slow


@pytest.fixture
def twins(trio):
    """Makes the same pool on three servers and on one."""
    with ExitStack() as stack:
        yield lambda *arguments, make=gymwire.make_vec, **keywords: [
            stack.enter_context(make(*arguments, address=address, **keywords))
            for address in (addresses(*trio), trio[0].address)
        ]


def alike(pools, act):
    spread, single = map(act, pools)
    assert_same(spread, single)
    return spread


def refusal(kind, act):
    def refused(envs):
        with pytest.raises(kind) as caught:
            act(envs)
        return getattr(caught.value, "slots", None), getattr(caught.value, "results", None)

    return refused


@pytest.mark.parametrize("env_id", ["CartPole-v1", "gymwire/TMaze-v0", TALLY, GAME])
def test_a_spread_pool_equals_a_local_one(trio, env_id):
    census = Census(*trio)
    with pair(addresses(*trio), env_id, 7) as both:
        assert sorted(census()) == [2, 2, 3]
        both.step(40)
    assert census() == [0, 0, 0]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_autoreset_and_reset_masks(twins, mode):
    pools, actions = twins(TALLY, 7, autoreset_mode=mode), np.arange(7)
    alike(pools, refusal(gymwire.InvalidRequest, lambda envs: envs.step(actions)))
    alike(pools, lambda envs: envs.reset(seed=[5, 4, 3, 2, 1, 0, 2**70]))
    for _ in range(15):
        if (done := alike(pools, lambda envs: envs.step(actions))[2]).any() and mode == "Disabled":
            alike(pools, refusal(gymwire.InvalidRequest, lambda envs: envs.step(actions)))
            alike(pools, lambda envs, done=done: envs.reset(options={"reset_mask": done}))
    alike(pools, lambda envs: envs.reset(seed=9, options={"reset_mask": actions % 5 == 1}))
    alike(pools, lambda envs: envs.get_attr("resets"))


def test_env_ids_and_attributes(twins):
    pools, ids = twins(TALLY, 6), [5, 0, 3]
    alike(pools, lambda envs: envs.reset(seed=0))
    alike(pools, lambda envs: envs.set_attr("total", list(range(6))))
    assert alike(pools, lambda envs: envs.call("add", 10)) == tuple(range(10, 16))
    alike(pools, lambda envs: (envs.send([1, 2, 3], ids), envs.recv(3)))
    alike(pools, lambda envs: envs.restore(envs.snapshot(ids), [1, 4, 2], seed=3))
    alike(pools, lambda envs: envs.restore(envs.snapshot(keep="server")[::-1]))
    alike(pools, lambda envs: envs.rollout(envs.snapshot(keep="server"), np.ones((6, 4), int)).lengths)

    def forked(envs):
        with envs.fork(ids) as twin:
            return twin.step([1, 1, 1])

    alike(pools, forked)


def test_errors_name_the_slot_and_carry_the_other_results(twins):
    pools = twins(TALLY, 6)
    alike(pools, lambda envs: envs.reset(seed=0))
    alike(pools, refusal(gymwire.InvalidRequest, lambda envs: envs.step([0, 0, 0, 0, 0, 77])))
    assert alike(pools, refusal(gymwire.EnvError, lambda envs: envs.step([1, 9, 1, 1, 1, 9])))[0] == [1, 5]
    alike(pools, refusal(gymwire.InvalidRequest, lambda envs: envs.step([1] * 6)))
    assert alike(pools, lambda envs: envs.get_attr("steps")) == (1, 0, 1, 1, 1, 0)
    alike(pools, lambda envs: envs.reset(options={"reset_mask": np.arange(6) % 4 == 1}))
    alike(pools, lambda envs: envs.step([1] * 6))


def test_a_restore_that_one_server_refuses_changes_none(trio):
    with Pair(addresses(*trio), TALLY, 6) as both, Pair(trio[0].address, "CartPole-v1", 1) as other:
        early = both.remote.snapshot()
        both.step(3)
        with pytest.raises(gymwire.SnapshotError):
            both.remote.restore([*early[:5], other.remote.snapshot()])
        both.step(10)


def test_arguments_for_each_slot(twins):
    pools = twins(TALLY, 6, env_kwargs=[{"nap": slot / 1000} for slot in range(6)])
    assert alike(pools, lambda envs: envs.get_attr("nap")) == tuple(slot / 1000 for slot in range(6))
    with pytest.raises(gymwire.InvalidRequest, match="same spaces"):
        twins(TALLY, 3, env_kwargs=[{"width": width} for width in (3, 4, 5)])


def test_games_whose_agents_come_and_go(twins):
    pools = twins("gymwire/Signaling-v0", 5, make=gymwire.make_parallel_vec, hidden="random")
    alike(pools, lambda games: games.reset(seed=0))
    for _ in range(6):
        actions = {agent: pools[0].action_space(agent).sample() for agent in pools[0].possible_agents}
        alike(pools, lambda games, actions=actions: (games.step(actions), games.alive))


def test_a_native_vector_class_stays_whole(trio):
    census, local = Census(*trio), gymnasium.make_vec("CartPole-v1", 9)
    with gymwire.make_vec(
        "CartPole-v1", 9, address=addresses(*trio), vectorization_mode="vector_entry_point"
    ) as envs:
        assert sorted(census()) == [0, 0, 9]
        assert_same(envs.reset(seed=1), local.reset(seed=1))


def test_asyncio_spreads_too(trio):
    census, local = Census(*trio), gymnasium.make_vec(TALLY, 6)

    async def play():
        async with await gymwire.aio.make_vec(TALLY, 6, address=addresses(*trio)) as envs:
            assert census() == [2, 2, 2]
            assert_same(await envs.reset(seed=0), local.reset(seed=0))
            assert_same(await envs.step(np.arange(6)), local.step(np.arange(6)))

    asyncio.run(play())


def test_shares_follow_free_capacity(trio):
    census = Census(*trio[1:])
    with (
        gymwire.make_vec("gymwire/TMaze-v0", 100_000, address=trio[1].address),
        gymwire.make_vec("gymwire/TMaze-v0", 30, address=addresses(*trio[1:])),
    ):
        assert census() == [100_010, 20]


def test_a_single_environment_goes_to_the_least_loaded_server(trio):
    census = Census(*trio)
    with gymwire.connect(addresses(*trio)) as client, ExitStack() as stack:
        for server in trio[:2]:
            stack.enter_context(gymwire.make_vec("gymwire/TMaze-v0", 1000, address=server.address))
        made = [client.make(TALLY) for _ in range(3)]
        assert census() == [1000, 1000, len(made)]


def test_a_full_server_and_a_dead_one_are_passed_over(trio, small):
    census = Census(small, trio[0])
    with gymwire.make_vec("CartPole-v1", 6, address=small.address), Proxy() as dead:
        with Pair(addresses(dead, small, trio[0]), "CartPole-v1", 4):
            assert census() == [6, 4]
        with pytest.raises(gymwire.AtCapacity, match="max_slots"):
            gymwire.make("CartPole-v1", address=addresses(dead, small))


def test_a_name_with_several_records_and_a_new_replica(trio, monkeypatch):
    hosts, real, census = ["127.0.0.2", "127.0.0.3"], socket.getaddrinfo, Census(*trio)

    def look_up(host, *arguments, **keywords):
        own = hosts if host == "envs.test" else [host]
        return [record for each in own for record in real(each, *arguments, **keywords)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with (
        Proxy(trio[0].address, host=hosts[0]) as first,
        Proxy(trio[1].address, host=hosts[1], port=first.port),
        Proxy(trio[2].address, host="127.0.0.4", port=first.port),
        Pair(client := gymwire.connect(f"envs.test:{first.port}"), TALLY, 6) as both,
    ):
        assert census() == [3, 3, 0]
        hosts.append("127.0.0.4")
        with client.make_vec(TALLY, 6):
            assert census() == [5, 5, 2]
        both.step(5)
        hosts[:] = ["127.0.0.4"]
        first.close()
        both.step(5)
        assert census()[1:] == [3, 3]


def test_one_server_under_two_addresses_counts_once(trio, proxy):
    census = Census(*trio[:2])
    with gymwire.make_vec(TALLY, 6, address=addresses(proxy, *trio[:2])):
        assert census() == [3, 3]


@pytest.mark.parametrize(("odd", "difference"), [("stranger", "snapshot key"), ("small", "tests 2.0")])
def test_a_server_that_differs_is_noticed_when_the_pool_is_made(request, trio, odd, difference):
    odd = request.getfixturevalue(odd)
    census = Census(odd, *trio[:2])
    with pytest.warns(UserWarning, match=f"{odd.address} is passed over.*{difference}"):
        envs = gymwire.make_vec(TALLY, 6, address=addresses(odd, *trio[:2]))
    with envs:
        assert census() == [0, 3, 3]


def test_mixed_servers_can_be_asked_for(trio, stranger):
    census = Census(trio[0], stranger)
    with Pair(addresses(trio[0], stranger), TALLY, 4, pool=gymwire.PoolOptions(mixed_servers=True)) as both:
        assert census() == [2, 2]
        both.step(5)


def test_a_load_balancer_leads_back_to_the_pool(trio):
    census, options = Census(*trio), gymwire.PoolOptions(failover=False)
    with Proxy(*addresses(*trio)) as balancer, Pair(balancer.address, TALLY, 4, pool=options) as both:
        handle = both.remote.snapshot(keep="server")
        for side in ("request", "reply") * 3:
            balancer.cut_next(side)
            both.step(2)
        assert (balancer.cuts, sorted(census())) == (6, [0, 0, 4])
        assert handle.export().portable
        both.remote = gymwire.attach(both.remote.detach())
        both.step(2)


def test_a_load_balancer_is_asked_again_for_a_server_with_room(trio, small):
    census = Census(small, trio[0])
    with Proxy(small.address, trio[0].address, small.address) as balancer:
        for _ in range(3):
            with gymwire.make_vec("CartPole-v1", 8, address=balancer.address):
                assert census() == [0, 8]


def test_a_step_that_only_some_servers_refuse_gives_the_results_of_the_others(trio):
    with gymwire.make_vec(
        "CartPole-v1", 2, address=addresses(*trio[:2]), autoreset_mode="Disabled", max_episode_steps=1
    ) as envs:
        envs.reset(seed=0)
        fresh, stepped = envs.snapshot(), envs.step([0, 0])
        envs.restore([fresh[0], envs.snapshot()[1]])
        with pytest.raises(gymwire.EnvError, match=r"slot 1.*over") as caught:
            envs.step([0, 0])
        assert (caught.value.slots, caught.value.results[-1].tolist()) == ([1], [0])
        assert_same(caught.value.results[0], stepped[0][:1])
        # Slot 0 has just finished, and the client knows it.
        envs.reset(options={"reset_mask": np.array([False, True])})
        with pytest.raises(gymwire.InvalidRequest, match="slot 0"):
            envs.step([0, 0])
