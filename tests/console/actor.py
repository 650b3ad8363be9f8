"""Steps a pool until it is told otherwise: `python -m tests.console.actor ADDRESS ID SLOTS`.

It ends when its standard input does. Before that, a line there makes its last slot take action 2.
"""

import select
import subprocess
import sys
from contextlib import contextmanager, suppress

import numpy as np

import gymwire
from tests.support.servers import ROOT


@contextmanager
def stepping(address, env_id, slots):
    command = [sys.executable, "-m", __name__, address, env_id, str(slots)]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as actor:
        assert actor.stdout.readline() == b"ready\n"
        yield actor


def main(address, env_id, slots):
    with gymwire.make_vec(env_id, int(slots), address=address, autoreset_mode="SameStep") as envs:
        envs.reset(seed=0)
        print("ready", flush=True)
        chance = np.random.default_rng(0)
        while not select.select([sys.stdin], [], [], 0.02)[0]:
            envs.step(chance.integers(2, size=envs.num_envs))
        if sys.stdin.readline():
            with suppress(gymwire.EnvError):
                envs.step([0] * (envs.num_envs - 1) + [2])


if __name__ == "__main__":
    main(*sys.argv[1:])
