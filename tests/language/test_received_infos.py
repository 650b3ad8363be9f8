"""With `recv`, the slot that happens to come first does not decide how the others' infos are cast."""

import gymnasium
import pytest

import gymwire


@pytest.mark.parametrize("thread_per_slot", [False, True])
def test_no_value_is_cut(thread_per_slot):
    class Scored(gymnasium.Env):
        observation_space = action_space = gymwire.Json()

        def reset(self, *, seed=None, options=None):
            return "", {}

        def step(self, action):
            assert action != "raise"
            return "", 0.0, False, False, {"score": action, "judge": {"score": action}}

    pool = gymwire.PoolOptions(thread_per_slot=thread_per_slot, shards=1)
    with gymwire.make_vec(Scored, 3, pool=pool) as envs:
        envs.reset()
        assert envs.step([0, 0.75, 1])[4]["score"].tolist() == [0, 0, 1]
        for scores in ([0, 0.75, 1], [True, 3, 0], [0.5, None, "2"]):
            envs.send(scores)
            infos = envs.recv(3)[4]
            assert infos["score"].tolist() == infos["judge"]["score"].tolist() == scores
        envs.send([0, "raise", 0.75])
        with pytest.raises(gymwire.EnvError) as caught:
            envs.recv(3)
        assert caught.value.results[4]["score"].tolist() == [0, 0.75]
