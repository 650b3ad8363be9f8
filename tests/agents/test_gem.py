"""GEM's environments, served by id."""

import pytest

import gymwire
from tests.agents.local_runs import steps_and_resets, tracked_guess
from tests.support.equality import assert_same

pytestmark = pytest.mark.agents


def boxed(*answers):
    return [f"I think so: \\boxed{{{answer}}}" for answer in answers]


GUESSES = boxed(25, 12, 40, 3, 33, 18, 47, 9, "no number", 21, 30)


def assert_equals_local(env, local, actions):
    expected = [local.reset(seed=4), *steps_and_resets(local, actions)]
    assert len(expected) > len(actions) + 1
    head = [env.reset(seed=4), *steps_and_resets(env, actions[:2])]
    snapshot = env.snapshot()
    assert snapshot.describe()["method"] == "copy"
    with env.fork() as fork:
        assert_same(head + steps_and_resets(fork, actions[2:]), expected)
    assert_same(head + steps_and_resets(env, actions[2:]), expected)
    env.restore(snapshot)
    assert_same(head + steps_and_resets(env, actions[2:]), expected)


@pytest.mark.parametrize(
    ("name", "arguments", "actions"),
    [
        ("game:GuessTheNumber-v0-hard", {}, GUESSES),
        ("game:Game2048-v0-easy", {"max_turns": 6}, boxed("up", "left", "down", "right") * 4),
    ],
)
def test_a_game_equals_its_local_run_and_so_do_forks_and_restores(deployed, name, arguments, actions):
    import gem

    with deployed.make(f"gem/{name}", **arguments) as env:
        assert env.action_space == env.observation_space == gymwire.Json({"type": "string"})
        assert_equals_local(env, gem.make(name, **arguments), actions)


def test_gems_own_wrappers_are_saved_too(deployed):
    with deployed.make("TrackedGuess-v0") as env:
        assert_equals_local(env, tracked_guess(), GUESSES)
        env.reset(seed=0)
        env.step(boxed(51)[0])
        assert env.get_attr("turn_count") == 1


def test_each_slot_of_a_pool_has_its_own_global_random(deployed):
    import gem

    name = "game:Game2048-v0-easy"
    moves = boxed("up", "left", "down", "right")
    with deployed.make_vec(f"gem/{name}", 3) as envs:
        envs.reset(seed=7)
        infos = [envs.step([move] * 3)[4] for move in moves]
    for slot in range(3):
        local = gem.make(name)
        local.reset(seed=7 + slot)
        assert [info["suffix"][slot] for info in infos] == [local.step(move)[4]["suffix"] for move in moves]


@pytest.mark.parametrize(
    ("env_id", "hazard"),
    [
        ("gem/code:CodeContest", "runs its actions as programs"),
        ("gem/math:GSM8K", "downloads a dataset"),
        ("gem/rg:leg_counting", "evaluate an answer as Python"),
    ],
)
def test_what_is_not_a_game_needs_a_preset(deployed, env_id, hazard):
    assert env_id in deployed.list_environments("gem/")
    with pytest.raises(gymwire.Denied, match=f"{hazard}.*presets"):
        deployed.make(env_id)


def test_a_preset_serves_it(deployed):
    import gem

    local = gem.make("rg:leg_counting")
    with deployed.make("legs") as env:
        assert_same(env.reset(seed=4), local.reset(seed=4))
        assert_same(env.step(boxed(local.data["answer"])[0]), local.step(boxed(local.data["answer"])[0]))


def test_a_preset_may_keep_the_id_as_its_name(deployed):
    with deployed.make("gem/rg:chain_sum") as env:
        assert env.reset(seed=4)[0]


def test_a_near_id_is_suggested(deployed):
    with pytest.raises(gymwire.InvalidRequest, match="Did you mean gem/game:GuessTheNumber-v0-"):
        deployed.make("gem/game:GuessTheNumber-v0")
