from unittest import mock

from tests.support.servers import ServerProcess
from tests.waiting import envs


def own_server(**settings):
    return ServerProcess(**{"workers": 1, "imports": "tests.waiting.envs", "allow_files": "*", **settings})


def local(seed, steps, task=""):
    """The observations of a local episode. Commands that wait give the same ones as any other."""
    env = envs.Blocking()
    with mock.patch.object(envs, "time"):
        return [env.reset(seed=seed, options={"task": task})[0], *(env.step("go")[0] for _ in range(steps))]


def local_rows(seeds, step):
    return tuple(local(seed, step)[-1] for seed in seeds)
