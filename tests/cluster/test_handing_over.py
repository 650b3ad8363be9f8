"""Clients, snapshots and live environments pass between processes."""

import asyncio
import pickle

import gymnasium
import numpy as np
import pytest

import gymwire
from tests.cluster.support import GAME, TALLY, Census, Pair, addresses, pair, program
from tests.support.equality import assert_same
from tests.support.servers import eventually

pytestmark = pytest.mark.slow

RECEIVER = """
import pickle
client, snapshot, ticket = pickle.loads(bytes.fromhex(input()))
envs = gymwire.attach(ticket)
stepped = envs.step([1] * 6)
with client.make_vec("cluster/Tally-v0", 6) as own:
    own.restore(snapshot)
    print(pickle.dumps((stepped, own.step([1] * 6), envs.detach())).hex())
"""


def test_a_client_a_snapshot_and_a_ticket_go_to_another_process_and_back(trio):
    census, client = Census(*trio), gymwire.connect(addresses(*trio))
    with program(RECEIVER) as child, Pair(client, TALLY, 6) as both:
        both.step(5)
        parcel = pickle.dumps((client, both.remote.snapshot(keep="server"), both.remote.detach()))
        with pytest.raises(gymwire.InvalidRequest, match="detached"):
            both.step()
        both.remote.close()
        *results, ticket = pickle.loads(bytes.fromhex(child.communicate(parcel.hex())[0]))
        assert_same(results, [both.local.step([1] * 6)] * 2)
        both.remote = gymwire.attach(ticket)
        both.step(5)
    assert census() == [0, 0, 0]


def test_a_live_environment_cannot_be_pickled(trio):
    with gymwire.make(TALLY, address=trio[0].address) as env:
        with pytest.raises(gymwire.InvalidRequest, match="detach"):
            pickle.dumps(env)
        assert env.reset()[0][0] == 0


def test_attaching_shuts_out_the_last_holder(trio):
    census = Census(*trio)
    with Pair(addresses(*trio), TALLY, 3) as both:
        ticket = both.remote.detach()
        old, silent = gymwire.attach(ticket), gymwire.attach(ticket)
        both.remote = gymwire.attach(ticket)
        with pytest.raises(gymwire.InvalidRequest, match="taken this pool over"):
            old.step([1] * 3)
        silent.close()
        both.step(5)
    # It must not take the pool's end for a lost lease, and rebuild it.
    with pytest.raises(gymwire.InvalidRequest, match="taken this pool over"):
        old.step([1] * 3)
    assert census() == [0, 0, 0]


@pytest.mark.parametrize("env_id", [TALLY, GAME])
def test_an_attached_pool_survives_the_loss_of_its_server(proxy, trio, env_id):
    with pair(proxy.address, env_id, 2) as both:
        both.step(3)
        both.remote = gymwire.attach(both.remote.detach())
        both.step(3)
        proxy.lead_to(trio[1].address)
        both.step(3)


def test_a_turn_based_game_goes_on_where_it_was(trio):
    game = gymwire.make_aec("classic/connect_four-v3", address=trio[0].address)
    game.reset(seed=0), game.step(3)
    before = game.last()
    with gymwire.attach(game.detach()) as attached:
        assert attached.agent_selection == "player_1"
        assert_same(attached.last(), before)


def test_a_ticket_passes_from_a_blocking_client_to_an_asyncio_one(trio):
    env, local = gymwire.make(TALLY, address=trio[0].address), gymnasium.make(TALLY)
    env.reset(seed=0), local.reset(seed=0)

    async def play(ticket):
        async with await gymwire.aio.attach(ticket) as attached:
            assert_same(await attached.step(1), local.step(1))

    asyncio.run(play(env.detach()))


def test_a_ticket_ends_with_its_lease_or_its_server(small, proxy, trio):
    census = Census(small)
    tickets = [gymwire.make(TALLY, address=server.address).detach() for server in (small, proxy)]
    proxy.lead_to(trio[1].address)
    eventually(lambda: census() == [0])
    for ticket in tickets:
        with pytest.raises(gymwire.EnvLost, match="expired"):
            gymwire.attach(ticket)
    for broken in (tickets[0][:-20], "", None, "gymwire1.e30="):
        with pytest.raises(gymwire.InvalidRequest, match="not a whole ticket"):
            gymwire.attach(broken)


def test_a_pool_with_lost_slots_can_be_attached(proxy, trio):
    options = gymwire.PoolOptions(failover=False)
    with gymwire.make_vec(TALLY, 2, address=addresses(trio[1], proxy), pool=options) as envs:
        envs.reset(seed=0)
        proxy.lead_to(trio[2].address)
        with pytest.raises(gymwire.EnvLost):
            envs.step([1, 1])
        ticket = envs.detach()
    with gymwire.attach(ticket) as envs:
        envs.reset(options={"reset_mask": np.array([False, True])})
        assert envs.get_attr("steps") == (1, 0)
        envs.step([1, 1])


def test_detach_does_not_drop_the_results_of_a_send(trio):
    with Pair(trio[0].address, TALLY, 2) as both:
        both.remote.send(actions := both.actions())
        with pytest.raises(gymwire.InvalidRequest, match="recv"):
            both.remote.detach()
        assert_same(both.remote.recv(2)[:-1], both.local.step(actions))
        both.remote = gymwire.attach(both.remote.detach())
        both.step()
