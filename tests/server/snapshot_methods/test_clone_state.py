"""Classes that save themselves, and the untrusted data that they get back."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from gymwire_server.snapshot_methods import State, StateError, reseed
from gymwire_server.snapshot_methods.clone import noting_settings
from tests.server.snapshot_methods.support import method_for, mismatches, play, record, restored, started


class Drift(gym.Env):
    gymwire_snapshot = True

    def __init__(self):
        self.action_space = gym.spaces.Discrete(2)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.speed = 1.0
        self.position = np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.random(2)
        return self.position.copy(), {}

    def step(self, action):
        self.position += self.speed * self.np_random.normal(action, size=2)
        return self.position.copy(), 0.0, False, False, {}

    def clone_state(self):
        return {"position": self.position}

    def restore_state(self, state):
        self.position = state["position"]
        if self.position.shape != (2,):
            raise ValueError("expected two coordinates")


def drift(cls=Drift):
    return gym.make(EnvSpec("Drift-v0", cls, max_episode_steps=9))


def stacked():
    return gym.wrappers.FrameStackObservation(drift(), 3)


@pytest.mark.parametrize(("build", "data_only"), [(drift, True), (stacked, False)])
def test_wrappers_and_the_generator_are_covered(build, data_only):
    method, moments = record(build, lead=20, steps=20)
    assert method.name == "clone_state"
    assert all((state.opaque is None) == data_only for _, state, *_ in moments)
    assert mismatches(build, method, moments, 20) == []


def test_the_method_names_alone_are_no_opt_in():
    class Silent(Drift):
        gymwire_snapshot = False

    assert method_for(Silent).name == "copy"


def test_the_target_may_have_nothing_to_clone_yet():
    class Late(Drift):
        def __init__(self):
            super().__init__()
            del self.position

    method, source = started(Late)
    assert play(restored(Late, method, method.capture(source)), 3) == play(source, 3)


def test_targets_share_nothing_with_the_state():
    method, source = started(drift)
    source.action_space.seed(1)
    state = method.capture(source)
    expected = play(source, 5), source.action_space.sample()
    for _ in range(2):
        target = restored(drift, method, state)
        assert (play(target, 5), target.action_space.sample()) == expected


def test_a_setting_that_clone_state_omits_is_carried_and_undone():
    method, source = started(drift)
    before = method.capture(source)
    with noting_settings(source):
        source.set_wrapper_attr("speed", 3.0)
    source.set_wrapper_attr("note", "set on the outermost wrapper")
    target = restored(drift, method, method.capture(source))
    assert target.note == source.note
    assert play(target, 3) == play(source, 3)
    method.stage(target, before)()
    assert target.unwrapped.speed == 1.0
    assert not hasattr(target, "note")


def test_state_that_is_not_plain_is_refused_by_name():
    class Careless(Drift):
        def clone_state(self):
            return {"seen": {1, 2}}

    method, env = started(Careless)
    with pytest.raises(StateError, match=r"clone_state\(\)\['seen'\] holds a set"):
        method.capture(env)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data.pop("generators"),
        lambda data: data["simulator"].update(position=np.zeros(3)),
        lambda data: data["wrappers"].pop(),
        lambda data: data["wrappers"][0][1].update(env=None),
        lambda data: data["wrappers"][0][1].update(_elapsed_steps="many"),
        lambda data: data["wrappers"][0][1].clear(),
        lambda data: data["generators"]["states"].update(step=data["generators"]["states"]["_np_random"]),
        lambda data: data["generators"]["states"]["_np_random"]["state"].update(bit_generator="seed"),
        lambda data: data["generators"]["states"]["_np_random"].update(
            state={"bit_generator": "MT19937", "state": {"key": np.ones(624, np.uint32), "pos": -9}}
        ),
    ],
)
def test_bad_data_is_refused_and_changes_nothing(spoil):
    method, env = started(drift)
    data = copy.deepcopy(method.capture(env).data)
    spoil(data)
    with pytest.raises(StateError):
        method.stage(env, State(data))
    assert play(env, 12) == play(started(drift)[1], 12)


def test_a_class_may_reseed_itself():
    class Keyed(Drift):
        def reseed(self, seed):
            self.key = seed

    env = drift(Keyed)
    reseed(env, 12)
    assert env.unwrapped.key == 12
