import numpy as np
import pytest

from gymwire import EnvError
from gymwire.wire import failure_files
from tests.failures.envs import RAISE
from tests.support.servers import ServerProcess

ENVS = "tests.failures.envs"
DID_NOT_HAPPEN, REPEATED, DIFFERED = 0, 3, 4


def start_server(*flags, **settings):
    return ServerProcess(*flags, **{"imports": ENVS, "workers": 2, **settings})


def error_of(function, *arguments, **keywords):
    with pytest.raises(EnvError) as caught:
        function(*arguments, **keywords)
    return caught.value


def fall(env, steps=5, action=RAISE):
    """Takes some steps in one environment, and then one that fails."""
    env.reset(seed=3)
    for step in range(steps):
        if env.step(step % 2)[2]:
            env.reset()
    return error_of(env.step, action)


def walk_on(pool, steps):
    generator = np.random.default_rng(0)
    for _ in range(steps):
        pool.step(generator.integers(2, size=pool.num_envs))


def fall_in(pool, *slots):
    actions = np.ones(pool.num_envs, np.int64)
    actions[list(slots)] = RAISE
    return error_of(pool.step, actions)


def assert_repeats(result, error, slot=None):
    """The messages of these tests' errors hold the environment's state, so an equal one proves the replay exact."""
    failure = next(own for own in error.failures if slot in (None, own.slot))
    assert result.status == REPEATED, result
    assert "The failure repeated" in result.out
    assert f"{failure.type}: {failure.message}\n" in result.err


def read(path):
    """The file's envelope, and its record."""
    return failure_files.unpack(path.read_bytes(), 1 << 30)
