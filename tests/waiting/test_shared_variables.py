"""Variables that slots share, and that are no state of theirs."""

import asyncio
import tempfile
from collections import Counter

import gymnasium
import pytest

import gymwire


def counting_class(**members):
    class Counting(gymnasium.Env):
        observation_space = action_space = gymwire.Json()
        calls = Counter()  # noqa: RUF012

        async def reset(self, *, seed=None, options=None):
            self.workdir = tempfile.mkdtemp() if hasattr(self, "gymwire_directories") else ""
            return 0, {}

        async def step(self, action):
            await asyncio.sleep(0)
            self.calls["step"] += 1
            return 0 if self.workdir else self.calls["step"], 0.0, False, False, {}

    return type("Counting", (Counting,), members)


def fork_after_a_step(env_class):
    with gymwire.make(env_class) as env:
        env.reset()
        env.step(0)
        env.fork().close()


@pytest.mark.filterwarnings("ignore:.*cannot be recovered", "error:.*gymwire_shared lists")
def test_the_name_that_the_error_gives_can_be_listed():
    with pytest.raises(gymwire.SnapshotError, match="gymwire_shared") as caught:
        fork_after_a_step(counting_class(gymwire_directories=("workdir",)))
    label = str(caught.value).split("`")[1]
    assert label.endswith("Counting.calls")
    fork_after_a_step(counting_class(gymwire_directories=("workdir",), gymwire_shared=(label,)))


def test_the_refusal_names_gymwire_shared_without_folders_too():
    with pytest.raises(gymwire.SnapshotError, match=r"Counting\.calls.*gymwire_shared"):
        fork_after_a_step(counting_class())
