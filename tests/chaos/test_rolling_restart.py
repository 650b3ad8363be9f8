"""A run goes on unchanged while every server is restarted, and then one is killed."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.cluster.support import GAME, addresses, pair, slots_on, start, started

SLOTS = 48
# Far longer than the test, so that a server that exits has been emptied.
SETTINGS = {"drain_seconds": 3600}


def step_until(both, done):
    deadline = time.monotonic() + 120
    while not done():
        assert time.monotonic() < deadline
        both.step()


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Ant-v5", GAME])
def test_a_rolling_restart_and_a_kill(env_id, capsys):
    with started(*[SETTINGS] * 3) as servers, ExitStack() as stack, ThreadPoolExecutor() as threads:
        both = stack.enter_context(pair(addresses(*servers), env_id, SLOTS))
        both.step(20)
        both.longest_pause = 0.0
        for index, old in enumerate(servers):
            old.process.send_signal(signal.SIGTERM)
            step_until(both, lambda old=old: old.process.poll() is not None)
            assert old.process.returncode == 0
            starting = threads.submit(start, port=old.port, **SETTINGS)
            step_until(both, starting.done)
            servers[index] = stack.enter_context(starting.result())
        restart_pause, both.longest_pause = both.longest_pause, 0.0

        slots = [slots_on(server) for server in servers]
        assert sum(slots) == SLOTS
        servers.pop(slots.index(max(slots))).kill()
        both.step(50)
        assert sum(map(slots_on, servers)) == SLOTS
    with capsys.disabled():
        print(
            f"\n{env_id}: the longest step took {restart_pause:.2f} s in the rolling restart, "
            f"and {both.longest_pause:.2f} s after the kill"
        )
