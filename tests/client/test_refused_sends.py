"""A step from `send` that the server refuses costs no other slot its step."""

import numpy as np
import pytest

from gymwire import InvalidRequest, PoolOptions
from gymwire._envs import sending
from tests.support.equality import assert_same


def pool_with_slot_1_not_reset(client, shards):
    envs = client.make_vec("CartPole-v1", 4, pool=PoolOptions(shards=shards))
    envs.reset(seed=[0, 2, 3], env_ids=[0, 2, 3])
    return envs


@pytest.mark.parametrize("shards", [1, 2])
def test_only_the_slot_at_fault_is_refused(client, shards):
    envs, twin = pool_with_slot_1_not_reset(client, shards), pool_with_slot_1_not_reset(client, shards)
    actions = np.array([1, 0, 0, 1])
    envs.send(actions)
    actions[:] = 0
    with pytest.raises(InvalidRequest, match="slot 1 did not step") as caught:
        envs.recv(4)
    assert caught.value.refused_slots == [1]
    twin.send([1, 0, 1], [0, 2, 3])
    assert_same(envs.recv(3), twin.recv(3))
    with pytest.raises(InvalidRequest, match="0 slots have been sent"):
        envs.recv()


def test_a_large_shard_is_refused_whole_and_all_its_slots_are_named(client, monkeypatch):
    monkeypatch.setattr(sending, "_MAX_SLOTS_TO_RETRY", 3)
    envs = pool_with_slot_1_not_reset(client, shards=1)
    envs.send([0] * 4)
    with pytest.raises(InvalidRequest, match="slots 0, 1, 2, 3 did not step") as caught:
        envs.recv()
    assert caught.value.refused_slots == [0, 1, 2, 3]


def test_so_it_is_in_a_pool_of_games(client):
    games = client.make_parallel_vec("classic/rps-v2", 3, pool=PoolOptions(shards=1))
    games.reset(env_ids=[0, 2])
    games.send({"player_0": np.array([0, 0, 1]), "player_1": np.array([1, 0, 0])})
    with pytest.raises(InvalidRequest, match="slot 1 did not step"):
        games.recv()
    _, rewards, *_, env_ids = games.recv(2)
    assert env_ids.tolist() == [0, 2] and rewards["player_0"].tolist() == [-1, 1]
