"""An error says what was expected, and what came."""

import sys

import gymnasium
import pettingzoo
import pytest

import gymwire
from gymwire import EnvError, InvalidRequest
from tests.like_local.envs import Levels


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("limit", [None, 5])
@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        ("no reset", r"reset\(\) must return \(observation, info\), but returned nothing"),
        ("old reset", r"reset\(\) must return \(observation, info\), but returned one int"),
        ("old step", r"step\(\) must return \(observation, reward, .*, but .*(4 values|got 4)"),
    ],
)
def test_a_wrong_result(client, mistake, text, checked, limit):
    env = client.make(
        "like/Mistaken-v0", mistake=mistake, disable_env_checker=not checked, max_episode_steps=limit
    )
    with pytest.raises(EnvError, match=text):
        env.reset()
        env.step(0)


def test_a_space_that_cannot_be_sampled(client):
    env = client.make("like/Mistaken-v0", mistake="space")
    env.reset()
    for attempt in (env.action_space.sample, lambda: env.rollout(env.snapshot(), count=1, max_steps=2)):
        with pytest.raises(EnvError, match="can be sampled, but Unsampled does not"):
            attempt()


def test_only_an_embedded_server_takes_code(client):
    for arguments, keywords in [([Levels], {}), (["CartPole-v1"], {"wrappers": [lambda env: env]})]:
        with pytest.raises(InvalidRequest, match="only an embedded server"):
            client.make(*arguments, **keywords)
    with pytest.raises(InvalidRequest, match="cannot make the server import"):
        client.make("tests.like_local.envs:Levels")


def test_an_embedded_server_takes_files_and_modules(tmp_path):
    (tmp_path / "own_envs.py").write_text(
        "import gymnasium\ngymnasium.register('Own-v0', 'gymnasium.envs.toy_text:FrozenLakeEnv')"
    )
    with gymwire.serve(workers=1, imports=[tmp_path / "own_envs.py"]) as server:
        client = gymwire.connect(server.address)
        for env_id in ("Own-v0", "tests.like_local.envs:like/Levels-v0", "tests.like_local.envs:Levels"):
            env = client.make(env_id)
            assert env.reset(seed=0)[0] in env.observation_space
        with pytest.raises(InvalidRequest, match="No module named 'no_such'"):
            client.make("no_such:Env-v0")
    assert "own_envs" not in sys.modules
    with pytest.raises(InvalidRequest, match=r"gone\.py: there is no such file"):
        gymwire.serve(imports=[tmp_path / "gone.py"])


def test_an_unknown_argument_is_a_type_error_too(client):
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'") as caught:
        client.make("CartPole-v1", frameskip=1)
    assert isinstance(caught.value, gymwire.InvalidRequest)


def test_a_games_wrong_results():
    class Game(pettingzoo.ParallelEnv):
        possible_agents = agents = ("a", "b")

        def observation_space(self, agent):
            return gymnasium.spaces.Discrete(1)

        action_space = observation_space

        def reset(self, seed=None, options=None):
            observations = dict.fromkeys(self.agents, 0)
            return observations if options else (observations, {})

        def step(self, actions):
            return {}, {}, {}, {}

    with gymwire.make_parallel(Game) as game:
        with pytest.raises(gymwire.EnvError, match=r"return \(observations, infos\), but returned one dict"):
            game.reset(options={"wrong": True})
        game.reset()
        with pytest.raises(gymwire.EnvError, match=r"truncations, infos.*but returned 4 values"):
            game.step({"a": 0, "b": 0})
