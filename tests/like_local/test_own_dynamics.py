"""The batched interface, with dynamics that are not gymwire's."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete

import gymwire
from gymwire import EnvError, InvalidRequest
from gymwire_envs import Dynamics, Field, register_batched
from tests.examples.running import EXAMPLES, number_after, run
from tests.faults.support import local_vec
from tests.support.equality import assert_same


class Walk(Dynamics):
    observation_space, action_space = (
        Box(-np.inf, np.inf, (2,), np.float64),
        MultiDiscrete([3, 3], start=[-1, -1]),
    )

    def __init__(self, flaw="", rows_per_call=None):
        self.flaw, self.rows_per_call, self.calls = flaw, rows_per_call, 0
        self.fields = {"place": Field(np.float64, shape=(2,)), "moves": Field(np.int32)}

    def read_options(self, options):
        return {"place": options["place"]} if options else {}

    def refusal(self, state, actions, ignored):
        illegal = np.flatnonzero(actions[:, 0] == 0)
        return (illegal[0], "it must move") if self.flaw == "clock" and len(illegal) else None

    def start(self, state):
        assert self.rows_per_call in (None, len(state["moves"]))
        state["place"], state["moves"][:] = self.uniform(state, 2), 0

    def advance(self, state, actions):
        assert self.rows_per_call in (None, len(actions))
        self.calls += 1
        flaws = {"global": np.random.random(), "self": self.calls, "clock": self.calls, "rows": len(actions)}
        noise = flaws.get(self.flaw, 0)
        state["place"] += actions + self.uniform(state) + noise
        state["moves"] += 1
        if self.flaw == "late" and state["moves"].max() > 13:
            raise ZeroDivisionError("too far")
        ended = state["place"][:, 0] > (99 if self.flaw == "late" else 3)
        return state["place"] if self.flaw == "shape" else state["place"][:, 1], ended

    def observe(self, state):
        return state["place"] + self.uniform(state) if self.flaw == "noisy" else state["place"]

    def infos(self, state):
        return {"moves": state["moves"]}


register_batched("own/Walk-v0", Walk, max_episode_steps=20)


@pytest.fixture(scope="module")
def embedded():
    with gymwire.serve(workers=1) as server:
        yield gymwire.connect(server.address)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("rows_per_call", [None, 4])
def test_a_batch_gives_what_single_environments_do(embedded, mode, rows_per_call):
    envs = embedded.make_vec("own/Walk-v0", 5, autoreset_mode=mode, rows_per_call=rows_per_call)
    local = local_vec(
        "own/Walk-v0", 5, vector_kwargs={"autoreset_mode": gymnasium.vector.AutoresetMode(mode)}
    )
    assert_same(envs.reset(seed=0)[0], local.reset(seed=0)[0])
    local.action_space.seed(0)
    for _ in range(60):
        actions = local.action_space.sample()
        (*ours, our_info), (*theirs, their_info) = envs.step(actions), local.step(actions)
        assert_same(ours, theirs)
        assert our_info["moves"].tolist() == their_info["moves"].tolist()
    assert envs.get_attr("moves") == tuple(our_info["moves"])


@pytest.mark.parametrize("wrappers", [[], ["FlattenObservation"]], ids=["batched", "slot by slot"])
def test_restores_and_rollouts_are_exact(embedded, wrappers):
    envs, actions = embedded.make_vec("own/Walk-v0", 3, wrappers=wrappers), np.full((3, 2), -1)
    envs.reset(seed=0)
    snapshot = envs.snapshot()
    expected = [envs.step(actions) for _ in range(4)]
    envs.restore(snapshot)
    assert_same([envs.step(actions) for _ in range(4)], expected)
    rewards = envs.rollout(snapshot[1], np.full((2, 4, 2), -1)).rewards
    assert rewards[0].tolist() == [step[1][1] for step in expected]
    with pytest.raises(InvalidRequest, match="slot 0"):
        envs.step(actions - 1)


@pytest.mark.parametrize("flaw", ["global", "self", "clock", "rows"])
def test_dynamics_with_hidden_state_are_refused(embedded, flaw):
    with pytest.raises(InvalidRequest, match="different results in two batches"):
        embedded.make_vec("own/Walk-v0", 2, flaw=flaw)


def test_observations_that_draw_are_refused(embedded):
    with pytest.raises(InvalidRequest, match=r"observe\(\) or infos\(\) changed the state"):
        embedded.make_vec("own/Walk-v0", 2, flaw="noisy")


def test_options_set_a_field_with_a_shape(embedded):
    envs = embedded.make_vec("own/Walk-v0", 2, rows_per_call=4)
    assert envs.reset(options={"place": [1.0, 2.0]})[0].tolist() == [[1, 2], [1, 2]]


def test_errors_are_named_and_a_reset_mends_them(embedded):
    with pytest.raises(InvalidRequest, match=r"rewards must have the shape \(19,\).*got \(19, 2\)"):
        embedded.make_vec("own/Walk-v0", 2, flaw="shape")
    envs = embedded.make_vec("own/Walk-v0", 2, flaw="late")
    envs.reset(seed=0)
    with pytest.raises(EnvError, match="too far") as caught:
        for _ in range(14):
            envs.step(np.zeros((2, 2), int))
    assert caught.value.slots == [0, 1]
    envs.reset(seed=0)
    assert envs.step(np.zeros((2, 2), int))[4]["moves"].tolist() == [1, 1]


def test_the_example_plays_what_it_planned(tmp_path):
    printed = run(EXAMPLES / "batched_pendulum.py", tmp_path)
    assert (
        number_after("played:", printed)
        == number_after("best plan:", printed)
        > number_after("mean plan:", printed)
    )


class Bounded(Walk):
    def __init__(self):
        super().__init__()
        self.fields["moves"] = Field(np.int32, high=14)

    def advance(self, state, actions):
        rewards, ended = super().advance(state, actions)
        return rewards, np.zeros_like(ended)


def test_a_state_outside_its_own_bounds_is_not_saved(embedded):
    register_batched("own/Bounded-v0", Bounded)
    envs = embedded.make_vec("own/Bounded-v0", 2)
    envs.reset(seed=0)
    for _ in range(15):
        envs.step(np.zeros((2, 2), int))
    with pytest.raises(gymwire.SnapshotError, match=r"refuse to restore: moves must be from .* to 14"):
        envs.snapshot()
    assert envs.get_attr("dynamics.flaw") == ("", "")


def test_a_rollout_blames_the_sequence_that_was_still_running(embedded):
    envs = embedded.make_vec("own/Walk-v0", 1, flaw="late")
    envs.reset(seed=0)
    with pytest.raises(EnvError, match="too far") as raised:
        envs.rollout(envs.snapshot(), [[[1, 1]] * 2, [[1, 1]] * 15])
    assert raised.value.slots == [1]


class Returning(Walk):
    def start(self, state):
        state["place"][:] = self.uniform(state, 0).sum()
        return state


def test_a_start_that_returns_its_state_is_named():
    register_batched("own/Returning-v0", Returning)
    with pytest.raises(ValueError, match=r"start\(\) must change"):
        gymnasium.make("own/Returning-v0").reset()
