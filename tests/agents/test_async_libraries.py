"""What async libraries note about their tasks is no state of an environment."""

import tempfile

import gymnasium
import pytest

import gymwire

pytestmark = pytest.mark.agents


def test_anyio_does_not_stop_a_fork(_quiet):
    import anyio

    class Patient(gymnasium.Env):
        gymwire_directories = ("workdir",)
        observation_space = action_space = gymwire.Json()

        async def reset(self, *, seed=None, options=None):
            self.workdir, self.count = tempfile.mkdtemp(), 0
            return 0, {}

        async def step(self, action):
            with anyio.fail_after(5):
                await anyio.sleep(0)
            self.count += 1
            return self.count, 0.0, False, False, {}

    with gymwire.make(Patient) as env:
        env.reset()
        env.step(0)
        assert env.fork().step(0)[0] == 2
