"""Plays every kind of remote object, and records what it gives."""

import numpy as np
import xxhash
from gymnasium import Env, spaces
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv

from gymwire.v1 import snapshots_pb2
from gymwire.wire import snapshots
from tests.support.servers import ServerProcess


def start_server(**settings):
    return ServerProcess(**{"workers": 1, "imports": "tests.support.envs,tests.snapshots.envs", **settings})


def frozen(value):
    """A form of the value that compares bit for bit, types included."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return frozen(value.tolist())
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype.str, value.shape, xxhash.xxh3_64_intdigest(value.tobytes())
    if isinstance(value, dict):
        return [(key, frozen(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [frozen(item) for item in value]
    return repr(value)


def draw(space, rng, observation=None):
    if isinstance(observation, dict) and np.any(observation.get("action_mask")):
        return int(rng.choice(np.flatnonzero(observation["action_mask"])))
    if isinstance(space, spaces.Discrete):
        return int(rng.integers(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return rng.integers(space.nvec)
    return rng.uniform(space.low, space.high).astype(space.dtype)


def advance(env, time, over=False):
    """One step that depends only on `time`, after an unseeded reset if `over`. Gives (result, over)."""
    rng = np.random.default_rng(time)
    start = frozen(env.reset()) if over else None
    if isinstance(env, AECEnv):
        observation, _, terminated, truncated, _ = env.last()
        space = env.action_space(env.agent_selection)
        env.step(None if terminated or truncated else draw(space, rng, observation))
        result, over = (env.agent_selection, env.rewards, env.agents and env.last()), not env.agents
    elif isinstance(env, ParallelEnv):
        result = env.step({agent: draw(env.action_space(agent), rng) for agent in env.agents})
        over = not env.agents
    elif isinstance(env, Env | VectorEnv):
        result = env.step(draw(env.action_space, rng))
        over = isinstance(env, Env) and bool(result[2] or result[3])
    else:
        actions = {agent: draw(env.action_space(agent), rng) for agent in env.possible_agents}
        result, over = (env.step(actions), env.alive), False
    return (start, frozen(result)), over


def play(env, steps=30, over=False):
    trace = []
    for time in range(steps):
        result, over = advance(env, time, over)
        trace.append(result)
    return trace


def started(env, steps=3):
    """The same environment, in the middle of an episode."""
    env.reset(seed=1)
    over = False
    for time in range(steps):
        _, over = advance(env, time, over)
    if over:
        env.reset()
    return env


def rewritten(snapshot, change):
    """The file of a snapshot whose first block was changed, with a checksum that holds."""
    message = snapshots.unpack(snapshot.to_bytes())
    change(message.blocks[0])
    return snapshots.pack(message.SerializeToString())


def with_envelope(file, **fields):
    envelope = snapshots_pb2.SnapshotFile.FromString(file[len(snapshots.MAGIC) :])
    for name, value in fields.items():
        setattr(envelope, name, value)
    return snapshots.MAGIC + envelope.SerializeToString()
