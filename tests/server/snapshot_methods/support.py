"""Plays any kind of environment from a seed, and records all that it returns."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import ale_py  # noqa: F401
import cloudpickle
import gymnasium as gym
import minigrid  # noqa: F401
import mpe2  # noqa: F401
import numpy as np
import pettingzoo
import xxhash

from gymwire_server.snapshot_methods import Method, State, choose_method, generator_digest, obstacle_to

Factory = Callable[[], Any]


def frozen(value: Any) -> Any:
    """A form of `value` that compares bit for bit, types included."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype.str, value.shape, xxhash.xxh3_64_intdigest(value.tobytes())
    if isinstance(value, dict):
        return [(key, frozen(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [frozen(item) for item in value]
    return repr(value)


def _draw(space: gym.Space, rng: np.random.Generator, mask: Any = None) -> Any:
    if mask is not None and np.any(mask):
        return int(rng.choice(np.flatnonzero(mask)))
    if isinstance(space, gym.spaces.Discrete):
        return int(rng.integers(space.n))
    if isinstance(space, gym.spaces.MultiDiscrete):
        return rng.integers(space.nvec)
    return rng.uniform(space.low, space.high).astype(space.dtype)


def _advance(env: Any, rng: np.random.Generator) -> tuple[Any, bool]:
    if isinstance(env, pettingzoo.AECEnv):
        observation, _, terminated, truncated, _ = result = env.last()
        result = frozen((env.agent_selection, result))
        mask = observation.get("action_mask") if isinstance(observation, dict) else None
        env.step(None if terminated or truncated else _draw(env.action_space(env.agent_selection), rng, mask))
        return result, not env.agents
    if isinstance(env, pettingzoo.ParallelEnv):
        result = env.step({agent: _draw(env.action_space(agent), rng) for agent in env.agents})
        return frozen(result), not env.agents
    result = env.step(_draw(env.action_space, rng))
    return frozen(result), isinstance(env, gym.Env) and bool(result[2] or result[3])


def play(env: Any, steps: int, seed: int = 0, ended: bool = False) -> list[Any]:
    """Take random steps, with an unseeded reset after each end."""
    rng = np.random.default_rng(seed)
    trace = []
    for _ in range(steps):
        if ended:
            trace.append(frozen(env.reset()))
        result, ended = _advance(env, rng)
        trace.append((result, ended))
    return trace


def method_for(factory: Factory) -> Method:
    return choose_method(factory())


def obstacle(env: Any) -> str:
    return obstacle_to(choose_method(env), env)


def build(factory: Factory, method: Method) -> Any:
    env = factory()
    method.attach(env)
    return env


def started(factory: Factory, steps: int = 5) -> tuple[Method, Any]:
    """The method, and an environment in the middle of an episode."""
    method = method_for(factory)
    env = build(factory, method)
    env.reset(seed=1)
    if steps and play(env, steps)[-1][1]:
        env.reset()
    return method, env


def restored(factory: Factory, method: Method, state: State) -> Any:
    env = build(factory, method)
    method.stage(env, state)()
    return env


def record(factory: Factory, lead: int, steps: int) -> tuple[Method, list[Any]]:
    """Snapshots after a reset, mid-episode, on a final step and later, each with what followed."""
    method = method_for(factory)
    env = build(factory, method)
    env.reset(seed=1)
    rng = np.random.default_rng(1)
    moments, ended = [], False
    for point in ("reset", "middle", "end", "later"):
        for _ in range({"reset": 0, "middle": 3, "end": lead, "later": 7}[point]):
            if ended:
                env.reset()
            _, ended = _advance(env, rng)
            if ended and point == "end":
                break
        state, digest = method.capture(env), generator_digest(env)
        future = play(env, steps, ended=ended)
        moments.append((point, state, ended, digest, future))
        ended = future[-1][1]
    return method, moments


def mismatches(factory: Factory, method: Method, moments: list[Any], steps: int) -> list[str]:
    """The moments whose future differs, in a never-reset instance and then in the same, used one."""
    env = build(factory, method)
    failed = []
    for point, state, ended, digest, future in reversed(moments):
        method.stage(env, state)()
        if generator_digest(env) != digest or play(env, steps, ended=ended) != future:
            failed.append(point)
    return failed


def in_another_process(function: Callable[[], Any]) -> Any:
    program = (
        "import pickle, sys; out = sys.stdout.buffer; sys.stdout = sys.stderr;"
        "pickle.dump(pickle.load(sys.stdin.buffer)(), out)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program],
        input=cloudpickle.dumps(function),
        capture_output=True,
        cwd=Path(__file__).parents[3],
        check=False,
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)
