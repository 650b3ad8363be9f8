import re
import warnings

import ale_py
import gymnasium
import numpy as np
import pytest

import gymwire
from gymwire import Snapshot, SnapshotError
from gymwire.wire.values import ENCODER
from tests.snapshots.envs import BY_METHOD
from tests.snapshots.support import frozen, play, rewritten, started
from tests.support.servers import ServerProcess

gymnasium.register_envs(ale_py)
PONG = "ALE/Pong-v5"


@pytest.mark.parametrize(
    ("env_id", "default", "other"),
    [
        ("Pendulum-v1", {"g": 10}, {"g": 9.0}),
        ("LunarLander-v3", {"gravity": -10.0, "continuous": False}, {"gravity": -9.0, "continuous": False}),
        ("search/Grid-v0", {"names": ["here", "there"]}, {"names": ["here"] * 2}),
        ("gymwire/GoRight-v0", {"num_lights": 2, "max_episode_steps": None}, {"num_lights": 3}),
        ("classic/connect_four-v3", {"screen_scaling": 9}, {"screen_scaling": 3}),
    ],
)
def test_arguments_may_spell_out_a_default(client, env_id, default, other):
    make = client.make_aec if env_id.startswith("classic") else client.make
    bare, spelled = make(env_id), make(env_id, **default)
    for source, target in ((bare, spelled), (spelled, bare)):
        state = started(source).snapshot()
        target.restore(state)
        assert target.snapshot() == state
        assert play(target, 8) == play(source, 8)
    with pytest.raises(SnapshotError, match=f"they differ in {next(iter(other))} [^)]*there, [^)]*here.$"):
        make(env_id, **other).restore(state)


def test_the_type_of_a_number_counts_only_where_the_target_keeps_its_own(client):
    client.make("Pendulum-v1", g=9).restore(started(client.make("Pendulum-v1", g=np.float64(9))).snapshot())
    state = started(client.make("saved/Cloning-v0", length=12.0)).snapshot()
    with pytest.raises(SnapshotError, match=r"length \(12\.0 there, not given here"):
        client.make("saved/Cloning-v0").restore(state)


def test_a_wrappers_arguments_may_spell_out_a_default(client):
    source = started(client.make("CartPole-v1", wrappers=["NormalizeReward"]))
    target = client.make("CartPole-v1", wrappers=[("NormalizeReward", {"gamma": 0.99})])
    target.restore(source.snapshot())
    assert play(target) == play(source)


def test_a_state_cannot_claim_other_arguments_than_it_was_saved_with(client):
    state = started(client.make("Pendulum-v1", g=3.0)).snapshot()
    claimed = rewritten(state, lambda block: ENCODER.value(block.origin.spec.arguments["g"], 10.0))
    with pytest.raises(SnapshotError, match="the snapshot is of"):
        client.make("Pendulum-v1").restore(Snapshot.from_bytes(claimed))


def steps_left(env):
    return next((count for count in range(1, 9) if env.step(0)[3]), None)


@pytest.mark.parametrize("env_id", [*BY_METHOD.values(), "gymwire/GoRight-v0"])
def test_the_target_keeps_its_own_step_limit(client, env_id):
    source = client.make(env_id, max_episode_steps=4)
    source.reset(seed=0)
    assert steps_left(source) == 4
    state = started(source).snapshot()
    expected = frozen(source.step(0)[:3])
    for limit, left in [(7, 3), (-1, None), (2, 1)]:
        target = client.make(env_id, max_episode_steps=limit)
        target.restore(state)
        assert frozen(target.step(0)[:3]) == expected
        assert steps_left(target.fork()) == steps_left(target) == left


@pytest.mark.parametrize("env_id", ["saved/Walk-v0", "saved/Cloning-v0"])
def test_a_state_with_no_limit_starts_the_count_at_its_restore(client, env_id):
    state = started(client.make(env_id)).snapshot()
    target = client.make(env_id, max_episode_steps=5)
    target.restore(state)
    assert steps_left(target) == 5
    wrapped = started(client.make(env_id, wrappers=["NormalizeReward"])).snapshot()
    with pytest.raises(SnapshotError, match="Give both a limit"):
        client.make(env_id, wrappers=["NormalizeReward"], max_episode_steps=5).restore(wrapped)


def test_a_replay_that_was_cut_to_one_episode_takes_another_limit(client):
    source = client.make("LunarLander-v3", max_episode_steps=5)
    source.reset(seed=0)
    play(source, 302)
    state = source.snapshot()
    assert state.describe()["operations"] < 20
    target = client.make("LunarLander-v3", max_episode_steps=8)
    target.restore(state)
    assert frozen(target.step(0)) == frozen(source.step(0))
    assert steps_left(target.fork()) == steps_left(target) == steps_left(source) + 3


@pytest.mark.parametrize(("explored", "shown"), [("ram", "rgb"), ("rgb", "grayscale"), ("grayscale", "ram")])
def test_atari_is_explored_in_one_form_and_restored_in_another(client, explored, shown):
    source, local = client.make(PONG, obs_type=explored), gymnasium.make(PONG, obs_type=shown)
    target = client.make(PONG, obs_type=shown)
    for env in (source, local):
        env.reset(seed=0)
        observation = [env.step(step % 6)[0] for step in range(40)][-1]
    assert np.array_equal(target.restore(source.snapshot())[0], observation)
    assert target.observation_space == local.observation_space
    assert play(target.fork(), 20) == play(target, 20) == play(local, 20)


def test_wrappers_that_hold_observations_rule_that_out(client):
    stacked = [("FrameStackObservation", {"stack_size": 2})]
    state = started(client.make(PONG, obs_type="ram", wrappers=stacked)).snapshot()
    with pytest.raises(SnapshotError, match="another obs_type, and a wrapper"):
        client.make(PONG, wrappers=stacked).restore(state)


def test_any_adapter_can_name_neutral_arguments(client):
    source, target = started(client.make("search/Scaled-v0")), client.make("search/Scaled-v0", scale=3)
    state = source.snapshot()
    assert np.array_equal(target.restore(state)[0], 3 * source.restore(state)[0])
    assert np.array_equal(target.step(1)[0], 3 * source.step(1)[0])


SOURCE = """
import gymnasium

BONUS = {"goal": [1]}

def prize(position):
    return float(position + BONUS["goal"][0])

class Path(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(99)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position += 1
        return self.position, prize(self.position), False, False, {}

gymnasium.register("Path-v0", Path)
"""


@pytest.mark.slow
def test_a_snapshot_of_a_class_that_has_since_changed_warns(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def restoring_warns(source, state=None):
        (tmp_path / "paths.py").write_text(source)
        with (
            ServerProcess(cwd=tmp_path, imports="paths", workers=1) as server,
            gymwire.make("Path-v0", address=server.address) as env,
            warnings.catch_warnings(record=True) as seen,
        ):
            warnings.simplefilter("always")
            state = state or started(env).snapshot()
            env.restore(state)
        return state, any(re.search("source of Path has changed", str(each.message)) for each in seen)

    state, has_warned = restoring_warns(SOURCE)
    assert not has_warned
    assert not restoring_warns(f"# A comment moves every line.\n{SOURCE}", state)[1]
    for old, new in [("+= 1", "+= 2"), ("position + BONUS", "position - BONUS"), ("[1]", "[2]")]:
        assert restoring_warns(SOURCE.replace(old, new), state)[1]
