import numpy as np
import psutil

from tests.faults.support import kill


def future(envs, steps=12):
    return [envs.step(np.full(envs.num_envs, step % 2))[0].tolist() for step in range(steps)]


def started(envs, steps=5):
    envs.reset(seed=0)
    future(envs, steps)
    return envs


def kill_workers(server):
    kill(psutil.Process(server.pid).children())
