from contextlib import suppress

import gymnasium
import numpy as np
import psutil

import gymwire_envs  # noqa: F401
from tests.support.equality import assert_same
from tests.support.servers import ServerProcess, eventually, is_running


def start_server(**settings):
    return ServerProcess(imports="tests.faults.envs", allow_files="fuses", **{"workers": 1, **settings})


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    eventually(lambda: not any(map(is_running, processes)))


def local_vec(env_id, count, **arguments):
    return gymnasium.make_vec(env_id, count, "sync", **arguments)


class Twins:
    """A remote environment and a local one, which must give the same at every step."""

    def __init__(self, remote, local, seed=1):
        self.remote, self.local = remote, local
        local.action_space.seed(seed)
        assert_same(remote.reset(seed=seed), local.reset(seed=seed))

    def step(self, action):
        expected = self.local.step(action)
        assert_same(self.remote.step(action), expected)
        if np.ndim(expected[2]) == 0 and (expected[2] or expected[3]):
            assert_same(self.remote.reset(), self.local.reset())

    def run(self, steps):
        for _ in range(steps):
            self.step(self.local.action_space.sample())
        return self


def bystander(client):
    return Twins(client.make("CartPole-v1"), gymnasium.make("CartPole-v1")).run(5)
