"""Old versions of gym, and a simulator that cannot be installed beside gymwire, equal runs made in their Pythons."""

import hashlib
import json
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

from gymwire import InvalidRequest, PoolOptions
from tests.examples.running import run_blocks
from tests.faults.support import kill
from tests.guest.support import GUESTS, INSIDE

pytestmark = pytest.mark.guests
CASES = [
    *[(guest, "CartPole-v1", {}) for guest in GUESTS],
    *[(guest, "Pendulum-v1", {"g": 9.0}) for guest in ("gym21", "gym26")],
    *[(guest, "Taxi-v3", {}) for guest in ("gym21", "gym26")],
    ("gym21", "procgen:procgen-bigfish-v0", {"rand_seed": 5}),
]


def digest(observation):
    array = np.asarray(observation)
    return hashlib.sha256(array.dtype.str.encode() + array.tobytes()).hexdigest()


def play(env, actions, is_over):
    trace = []
    for action in actions:
        if is_over:
            trace.append(digest(env.reset()[0]))
        observation, reward, terminated, truncated, info = env.step(action)
        assert "TimeLimit.truncated" not in info
        trace.append([digest(observation), float(reward), bool(terminated), bool(truncated)])
        is_over = terminated or truncated
    return trace, is_over


@pytest.mark.parametrize(("guest", "env_id", "arguments"), CASES)
def test_steps_forks_and_recovery_equal_a_run_made_there(server, client, guest, env_id, arguments):
    env = client.make(env_id, pool=PoolOptions(python=GUESTS[guest]), **arguments)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(450)]
    job = json.dumps([env_id, arguments, 3, [action.tolist() for action in actions]])
    printed = subprocess.check_output([GUESTS[guest], INSIDE / "run_there.py", job], text=True)
    expected = json.loads(printed.splitlines()[-1])

    first = digest(env.reset(seed=3)[0])
    early, is_over = play(env, actions[:210], False)
    with env.fork() as fork:
        assert [first, *early, *play(fork, actions[210:], is_over)[0]] == expected
    kill(psutil.Process(server.pid).children())
    assert [first, *early, *play(env, actions[210:], is_over)[0]] == expected
    assert any(step[2] or step[3] for step in expected if isinstance(step, list))


def test_a_simulator_that_seeds_itself_from_the_system_is_forked(client):
    pool = PoolOptions(python=GUESTS["gym21"])
    envs = client.make_vec("procgen:procgen-coinrun-v0", 2, pool=pool, render_mode="rgb_array")
    first, second = envs.reset()[0]
    assert not np.array_equal(first, second)
    fork = envs.fork()
    for _ in range(20):
        assert np.array_equal(envs.step(np.full(2, 7))[0], fork.step(np.full(2, 7))[0])
    assert envs.render()[0].shape == (512, 512, 3)


@pytest.mark.parametrize("guest", ["gym21", "gym26"])
def test_the_client_sees_an_ordinary_environment(client, guest):
    pool = PoolOptions(python=GUESTS[guest])
    env = client.make("Taxi-v3", pool=pool, render_mode="ansi", max_episode_steps=300)
    assert (env.spec.id, env.spec.max_episode_steps, env.spec.reward_threshold) == ("Taxi-v3", 300, 8)
    assert env.observation_space == gymnasium.spaces.Discrete(500) and "ansi" in env.metadata["render_modes"]
    env.reset(seed=0)
    assert "+---------+" in env.render()
    assert [env.step(0)[3] for _ in range(300)] == [False] * 299 + [True]
    with pytest.raises(InvalidRequest, match=r"gym 0\.2.* says"):
        client.make("CartPol-v1", pool=pool)


def test_the_page_runs(tmp_path):
    (tmp_path / "old").symlink_to(Path(GUESTS["gym21"]).parents[1])
    run_blocks("docs/another-python.md", "python guests", tmp_path)
