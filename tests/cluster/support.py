"""Remote environments beside local ones, and what servers hold."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import ale_py  # noqa: F401
import grpc
import gymnasium
import mpe2  # noqa: F401
import numpy as np
import pettingzoo

import gymwire
import gymwire_envs  # noqa: F401
import tests.cluster.envs  # noqa: F401
from gymwire.v1 import service_pb2 as pb
from gymwire.v1.service_pb2_grpc import GymwireServiceStub
from tests.support.equality import assert_same
from tests.support.servers import ROOT, ServerProcess

TALLY, RESTLESS, GAME = "cluster/Tally-v0", "cluster/Restless-v0", "mpe/simple_spread-v4"


def start(**settings):
    return ServerProcess(**{"workers": 1, "imports": "tests.cluster.envs", **settings})


@contextmanager
def started(*settings):
    """One server for each dict of settings, started at once."""
    with ExitStack() as stack, ThreadPoolExecutor(len(settings)) as threads:
        yield list(threads.map(lambda own: stack.enter_context(start(**own)), settings))


def addresses(*servers):
    return [server.address for server in servers]


@contextmanager
def program(source, *arguments):
    """A client in a process of its own."""
    command = [sys.executable, "-c", f"import gymwire, os, sys, time\n{source}", *arguments]
    with subprocess.Popen(
        command, cwd=ROOT, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        try:
            yield child
        finally:
            child.kill()


class Census:
    """Counts the slots of the pools that servers have gained since it was made."""

    def __init__(self, *servers):
        self._servers = servers
        self._before = {pool.label for server in servers for pool in _pools(server)}

    def __call__(self):
        return [
            sum(pool.num_slots for pool in _pools(server) if pool.label not in self._before)
            for server in self._servers
        ]


def slots_on(server):
    return sum(pool.num_slots for pool in _pools(server))


def _pools(server):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        return GymwireServiceStub(channel).ListPools(pb.ListPoolsRequest(), timeout=30).pools


class Pair:
    """Does everything to a remote vector environment and to a local one, and compares the results."""

    def __init__(self, client, env_id, count, *, pool=None, seed=1, **arguments):
        client = client if isinstance(client, gymwire.Client) else gymwire.Client(client)
        self.remote, self.local = self._make(client, env_id, count, pool, arguments)
        self.random = np.random.default_rng(seed)
        self.longest_pause = 0.0
        if seed is not None:
            self.both("reset", seed=seed)

    def _make(self, client, env_id, count, pool, arguments):
        local = gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make(env_id, **arguments)] * count)
        return client.make_vec(env_id, count, pool=pool, **arguments), local

    def both(self, name, *arguments, **keywords):
        began = time.monotonic()
        result = getattr(self.remote, name)(*arguments, **keywords)
        self.longest_pause = max(self.longest_pause, time.monotonic() - began)
        self._compare(result, getattr(self.local, name)(*arguments, **keywords))
        return result

    def _compare(self, remote, local):
        assert_same(remote, local)

    def actions(self):
        space = self.local.single_action_space
        if isinstance(space, gymnasium.spaces.Discrete):
            return self.random.integers(min(space.n, 9), size=self.local.num_envs)
        return self.random.uniform(-1, 1, self.local.action_space.shape).astype(space.dtype)

    def step(self, times=1):
        for _ in range(times):
            self.both("step", self.actions())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remote.close()
        self.local.close()


class GamePair(Pair):
    """The same for a pool of parallel games whose agents all finish together."""

    def _make(self, client, env_id, count, pool, arguments):
        local = _LocalGames([pettingzoo.make("parallel", env_id, **arguments) for _ in range(count)])
        return client.make_parallel_vec(env_id, count, pool=pool, **arguments), local

    def _compare(self, remote, local):
        if isinstance(local, list):
            assert_same(list(remote[:-1]), local)
        else:
            assert_same(remote, local)

    def actions(self):
        games = self.local.games
        return {
            agent: self.random.integers(games[0].action_space(agent).n, size=len(games))
            for agent in games[0].possible_agents
        }


def pair(client, env_id, count, **arguments):
    return (GamePair if env_id == GAME else Pair)(client, env_id, count, **arguments)


class _LocalGames:
    def __init__(self, games):
        self.games = games

    def reset(self, seed):
        return self._stack([game.reset(seed=seed + slot)[:1] for slot, game in enumerate(self.games)])

    def step(self, actions):
        rows = []
        for slot, game in enumerate(self.games):
            if game.agents:
                rows.append(game.step({agent: actions[agent][slot] for agent in game.agents})[:4])
            else:
                first = game.reset()[0]
                rows.append([first, *(dict.fromkeys(first, blank) for blank in (0.0, False, False))])
        return self._stack(rows)

    def _stack(self, rows):
        agents = self.games[0].possible_agents
        return [
            {agent: np.array([row[agent] for row in table]) for agent in agents}
            for table in zip(*rows, strict=True)
        ]

    def set_attr(self, name, value):
        for game in self.games:
            setattr(game.unwrapped, name, value)

    def call(self, name):
        return tuple(getattr(game, name)() for game in self.games)

    def close(self):
        for game in self.games:
            game.close()
