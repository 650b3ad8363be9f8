"""Spaces that change, and actions that do not count."""

import base64
import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import gymwire
from gymwire import EnvError, GymwireError, InvalidRequest, PoolOptions
from gymwire._remote import opening
from tests.faults.support import kill, local_vec
from tests.support.equality import assert_same

LEVELS, COUNTDOWN = "like/Levels-v0", "like/Countdown-v0"


@pytest.mark.parametrize("in_place", [False, True])
def test_spaces_follow_resets_steps_and_restores(client, in_place):
    env = client.make(LEVELS, in_place=in_place)
    env.reset(options={"size": 5})
    assert (env.observation_space, env.action_space) == (Box(0, 9, (5,)), Discrete(5))
    snapshot, kept = env.snapshot(), env.observation_space
    env.step(1)
    assert env.action_space == Discrete(6) and env.observation_space is kept
    assert env.step(5)[0].tolist() == [5] * 5
    assert env.fork().action_space == Discrete(6)
    env.reset()
    assert env.action_space == Discrete(2)
    env.step(1)
    assert env.action_space == Discrete(3)
    env.restore(snapshot)
    assert gymwire.attach(env.detach()).action_space == Discrete(5)


def test_changed_spaces_outlast_a_workers_death(server, client):
    envs = client.make_vec(LEVELS, 2)
    envs.reset(options={"size": 4})
    kill(server.workers())
    assert envs.step(np.array([3, 2]))[0].tolist() == [[3] * 4, [2] * 4]
    assert envs.observation_space == Box(0, 9, (2, 4))


def test_a_pool_shows_the_spaces_on_which_its_slots_agree(client):
    envs = client.make_vec(LEVELS, 4)
    envs.reset()
    envs.step(np.ones(4, int))
    assert envs.single_action_space == Discrete(3)
    envs.step(np.array([2, 2, 2, 1]))
    assert envs.single_action_space == Discrete(3)
    with pytest.raises(InvalidRequest, match="slot 0"):
        envs.step(np.array([3, 2, 2, 3]))
    assert envs.step(np.array([2, 2, 2, 3]))[0][:, 0].tolist() == [2, 2, 2, 3]


@pytest.mark.parametrize(
    ("shards", "error", "text"), [(1, EnvError, "does not fit"), (2, GymwireError, "no batch")]
)
def test_observations_of_different_shapes_are_an_error(client, shards, error, text):
    with pytest.raises(error, match=text):
        client.make_vec(LEVELS, 2, pool=PoolOptions(shards=shards)).reset(seed=[3, 4])


def test_a_games_spaces_follow(client):
    game, games = client.make_parallel("like/Growing-v0"), client.make_parallel_vec("like/Growing-v0", 3)
    game.reset(options={"size": 4})
    assert game.action_space("b") == Discrete(4)
    assert games.reset(options={"size": 4})[0]["a"] in games.observation_space("a")
    assert games.single_observation_space("a").shape == (4,)


def test_a_batched_space_keeps_its_generator_when_another_space_changes(client):
    games = client.make_parallel_vec("like/Growing-v0", 3, grows_actions=False)
    seeded = games.action_space("a")
    games.reset(options={"size": 4})
    assert games.observation_space("a").shape == (3, 4) and games.action_space("a") is seeded


def test_slots_from_an_iterator_and_a_ticket_from_a_newer_version_are_refused(client):
    envs = client.make_vec("CartPole-v1", 2)
    with pytest.raises(InvalidRequest, match="env_ids"):
        envs.reset(env_ids=iter([0]))
    prefix = opening._TICKET_PREFIX
    facts = json.loads(base64.urlsafe_b64decode(envs.detach().removeprefix(prefix)))
    newer = base64.urlsafe_b64encode(json.dumps({**facts, "options": {"warp": 9}}).encode()).decode()
    with pytest.raises(InvalidRequest, match="newer gymwire"):
        client.attach(prefix + newer)


@pytest.mark.parametrize("env_id", [COUNTDOWN, "CartPole-v1", "gymwire/TMaze-v0"])
@pytest.mark.parametrize("how", ["step", "send", "two servers"])
def test_a_finished_slots_action_is_not_checked(client, two_servers, env_id, how):
    envs = (two_servers if how == "two servers" else client).make_vec(env_id, 4, max_episode_steps=3)
    local = local_vec(env_id, 4, max_episode_steps=3)
    assert_same(envs.reset(seed=0), local.reset(seed=0))

    def step(actions):
        if how != "send":
            return envs.step(actions)
        envs.send(actions)
        return envs.recv(4)[:5]

    finished, ignored = np.zeros(4, bool), 0
    for _ in range(8):
        if not finished.all():
            with pytest.raises(InvalidRequest, match=f"slot {finished.argmin()}"):
                step(np.full(4, -1))
        actions, ignored = np.where(finished, -1, 1), ignored + finished.sum()
        results = step(actions)
        assert_same(results, local.step(actions))
        finished = results[2] | results[3]
    assert ignored >= 4


def test_actions_are_checked_against_a_space_that_has_shrunk_or_gained_a_key(client):
    envs = client.make_vec("like/Tools-v0", 2)
    envs.reset(options={"move": 2})
    with pytest.raises(InvalidRequest, match="slot 1"):
        envs.step({"move": np.array([0, 4])})
    envs.reset(options={"move": 2, "grab": 3})
    assert envs.step(envs.action_space.sample())[0].tolist() == [2, 2]
