"""Snapshot, restore and fork, on every kind of object and by every method."""

import copy
import pickle

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import gymwire
from tests.snapshots.envs import BY_METHOD
from tests.snapshots.support import advance, frozen, play, started
from tests.support.equality import assert_same

STACKED = ["NormalizeObservation", ("FrameStackObservation", {"stack_size": 3})]
SINGLES = [*BY_METHOD.values(), "gymwire/GoRight-v0", "gymwire/FlickeringCartPole-v0"]
SHORT = {"max_episode_steps": 6}
OBJECTS = {
    **{name: ("make", name, SHORT) for name in SINGLES},
    **{f"vector of {name}": ("make_vec", name, {"num_envs": 3, **SHORT}) for name in SINGLES},
    **{f"wrapped {name}": ("make", name, {"wrappers": STACKED}) for name in BY_METHOD.values()},
    "native vector": ("make_vec", "CartPole-v1", {"num_envs": 3, "vectorization_mode": "vector_entry_point"}),
    "parallel": ("make_parallel", "mpe/simple_spread-v4", {"max_cycles": 5}),
    "parallel built-in": ("make_parallel", "gymwire/Signaling-v0", {"hidden": "random"}),
    "parallel vector": ("make_parallel_vec", "mpe/simple_spread-v4", {"num_envs": 2, "max_cycles": 5}),
    "parallel vector of a built-in": (
        "make_parallel_vec",
        "gymwire/Signaling-v0",
        {"num_envs": 3, "hidden": "random"},
    ),
    "turns": ("make_aec", "mpe/simple_spread-v4", {"max_cycles": 3}),
    "turns built-in": ("make_aec", "gymwire/SignalingTurns-v0", {}),
}


@pytest.fixture(params=OBJECTS)
def make(request, client):
    maker, name, arguments = OBJECTS[request.param]
    return lambda: getattr(client, maker)(name, **arguments)


@pytest.mark.slow
def test_every_way_back_gives_the_future_of_an_environment_that_was_never_saved(make):
    with started(make(), 1) as untouched, started(make(), 1) as env, make() as fresh:
        future = play(untouched, 16)
        portable, handle = env.snapshot(), env.snapshot(keep="server")
        with copy.deepcopy(env) as twin:
            assert play(env, 16) == future
            assert play(twin, 16) == future
        for target, snapshot in ((env, handle), (env, handle), (fresh, pickle.loads(pickle.dumps(portable)))):
            target.restore(snapshot)
            assert play(target, 16) == future


def test_a_seed_keeps_the_present_and_chooses_the_future(make):
    with started(make(), 1) as env:
        snapshot = env.snapshot(keep="server")
        present = frozen(env.restore(snapshot))
        futures = []
        for seed in (None, 0, 50, 0):
            assert frozen(env.restore(snapshot, seed=seed)) == present
            futures.append(play(env, 24))
        assert futures[0] != futures[1] != futures[2]
        assert futures[3] == futures[1]
        env.restore(snapshot)
        with env.fork(seed=50) as twin:
            assert play(twin, 24) == futures[2]


@pytest.mark.parametrize(
    ("name", "method", "payload"),
    [
        *(
            (name, method, "opaque" if method in ("adapter", "copy") else "data")
            for method, name in BY_METHOD.items()
        ),
        ("gymwire/MaskedCartPole-v0", "clone_state", "data"),
        ("gymwire/FlickeringCartPole-v0", "clone_state", "data"),
        ("gymwire/TMaze-v0", "clone_state", "data"),
    ],
)
def test_the_method_is_chosen_and_data_loads_under_any_key(client, tight, name, method, payload):
    with started(client.make(name)) as env, tight.make(name) as elsewhere:
        snapshot = env.snapshot()
        assert (snapshot.describe()["method"], snapshot.describe()["payload"]) == (method, payload)
        if payload == "data":
            elsewhere.restore(snapshot)
            assert play(elsewhere, 15) == play(env, 15)


@pytest.mark.parametrize("name", [*SINGLES, "FrozenLake-v1"])
def test_the_observation_and_the_picture_are_those_of_the_restored_moment(client, name):
    with started(client.make(name, render_mode="ansi"), 0) as env, started(client.make(name), 0) as blind:
        observation, *_, info = env.step(1)
        blind.step(1)
        picture, snapshot = env.render(), env.snapshot()
        for source in (snapshot, blind.snapshot()):
            env.reset(seed=8)
            assert env.render() != picture
            assert_same(env.restore(source), (observation, info))
            assert env.render() == picture


def test_pixels_show_the_restored_moment(client):
    with started(client.make("CartPole-v1", render_mode="rgb_array")) as env:
        snapshot, picture = env.snapshot(), env.render()
        play(env, 5)
        assert not np.array_equal(env.render(), picture)
        env.restore(snapshot)
        assert_same(env.render(), picture)


@pytest.mark.parametrize("name", SINGLES)
def test_some_slots_are_restored_and_the_others_go_on(client, name):
    with started(client.make_vec(name, 4)) as envs, envs.fork() as control, client.make(name) as one:
        chosen, whole = envs.snapshot([3, 0]), envs.snapshot()
        for pool in (envs, control):
            play(pool, 2)
        envs.restore(chosen, [2, 1])
        control.restore([whole[0], whole[3]], [1, 2])
        with envs.fork([2, 0]) as part:
            actions = np.ones(4, np.int64)
            stepped = envs.step(actions)
            assert_same(stepped, control.step(actions))
            assert_same(part.step(actions[:2])[0], stepped[0][[2, 0]])
        one.restore(whole[3])
        assert np.array_equal(one.step(1)[0], stepped[0][2])
        one.restore(whole[0])
        for time in range(2):
            one.step(np.random.default_rng(time).integers(np.full(4, one.action_space.n))[0])
        assert np.array_equal(one.step(1)[0], stepped[0][0])


@pytest.mark.parametrize("name", SINGLES)
def test_one_snapshot_fills_a_pool_and_slot_i_gets_seed_plus_i(client, name):
    with started(client.make(name)) as env, client.make_vec(name, 3) as envs:
        snapshot = env.snapshot()
        for seed in (None, 7):
            envs.restore(snapshot, seed=seed)
            seen = np.array([envs.step(np.ones(3, np.int64))[0] for _ in range(4)] + [envs.reset()[0]])
            for slot in range(3):
                env.restore(snapshot, seed=seed and seed + slot)
                assert np.array_equal(seen[:, slot], [env.step(1)[0] for _ in range(4)] + [env.reset()[0]])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", [*BY_METHOD.values(), "gymwire/GoRight-v0"])
def test_a_pending_autoreset_is_part_of_the_state(client, name, mode):
    arguments, actions = {"autoreset_mode": mode, "max_episode_steps": 2}, np.ones(2, np.int64)
    with started(client.make_vec(name, 2, **arguments), 1) as envs:
        observations, _, _, truncated, _ = envs.step(actions)
        assert truncated.all()
        with started(client.make_vec(name, 2, **arguments), 0) as other:
            assert_same(other.restore(envs.snapshot())[0], observations)
            if mode is AutoresetMode.DISABLED:
                with pytest.raises(gymwire.InvalidRequest, match="episode is over"):
                    other.step(actions)
                assert_same(other.reset(), envs.reset())
            assert play(other, 2) == play(envs, 2)


@pytest.mark.parametrize("name", SINGLES)
def test_a_fork_from_before_the_first_reset_needs_one_too(client, name):
    with client.make(name) as env, env.fork() as twin:
        with pytest.raises(gymwire.InvalidRequest, match="not reset yet"):
            twin.step(0)
        assert play(started(twin), 5) == play(started(env), 5)


@pytest.mark.parametrize("name", BY_METHOD.values())
def test_calls_and_assignments_are_carried_and_undone(client, name):
    with client.make(name) as env, client.make(name) as other:
        env.reset()
        before = env.snapshot()
        env.set_attr("stride", 500)
        env.call("jump", distance=9)
        env.step(2)
        other.restore(env.snapshot())
        assert other.get_attr("stride") == 500
        assert play(other) == play(env)
        env.restore(before)
        assert env.get_attr("stride") == 1


def test_a_companion_carries_what_was_set_on_its_cartpole(client):
    with started(client.make("gymwire/MaskedCartPole-v0")) as env:
        before = env.snapshot()
        env.set_attr("gravity", 1.6)
        with env.fork() as twin:
            assert play(twin) == play(env)
        env.restore(before)
        assert env.get_attr("gravity") == 9.8


@pytest.mark.parametrize("name", BY_METHOD.values())
def test_a_failed_slot_cannot_be_saved_but_can_be_restored(client, name):
    with started(client.make(name)) as env, env.fork() as control:
        snapshot = env.snapshot()
        env.set_attr("stride", 13)
        with pytest.raises(gymwire.EnvError, match="unlucky"):
            env.step(0)
        with pytest.raises(gymwire.SnapshotError, match="no state to save"):
            env.snapshot()
        env.restore(snapshot)
        assert play(env) == play(control)


@pytest.mark.parametrize("name", ["saved/Dice-v0", "saved/LockedDice-v0"])
def test_global_generators_are_saved_even_before_their_first_use(client, name):
    with started(client.make(name), 0) as env, started(client.make(name), 0) as neighbour:
        for _ in range(2):
            snapshot = env.snapshot()
            future = play(env, 5)
            assert play(neighbour, 5) != future
            seeded = []
            for seed in (3, 4, 3):
                env.restore(snapshot, seed=seed)
                seeded.append(play(env, 5))
            assert seeded[0] == seeded[2] != seeded[1]
            env.restore(snapshot)
            assert play(env, 5) == future


def test_a_class_may_declare_a_use_of_global_generators_that_is_too_rare_to_notice(client):
    with started(client.make("saved/RareDice-v0", length=999), 138) as env, env.fork() as twin:
        assert play(env, 6) == play(twin, 6)


@pytest.mark.filterwarnings("ignore:.*cannot be sent")
def test_a_reused_buffer_and_an_info_that_cannot_travel_survive(client):
    with client.make("test/Moody-v0", unsendable=True) as env:
        env.reset(seed=0)
        observation, *_, info = env.step(1)
        snapshot, future = env.snapshot(), play(env)
        assert frozen(env.restore(snapshot)) == frozen((observation, info))
        assert play(env) == future


def test_agents_that_come_and_go_are_restored(client):
    with client.make_parallel("test/Comings-v0") as game, client.make_parallel("test/Comings-v0") as other:
        started(game, 3)
        other.restore(game.snapshot())
        assert other.agents == game.agents == [("late", 1), "steady"]
        assert play(other, 9) == play(game, 9)


@pytest.mark.parametrize("name", SINGLES)
def test_step_from_is_a_restore_a_step_and_a_snapshot(client, name):
    with started(client.make(name)) as env, env.fork() as control:
        root = env.snapshot(keep="server")
        expected = control.step(1)
        env.step_from(root, 0)
        result, child = env.step_from(root, 1)
        assert_same(result, expected)
        with pytest.raises(gymwire.InvalidRequest):
            env.step_from(root, 99)
        assert advance(env, 0) == (following := advance(control, 0))
        env.restore(child)
        assert advance(env, 0) == following


def test_chess_goes_on_in_a_process_that_has_never_listed_its_moves(client):
    alone = gymwire.PoolOptions(process_per_slot=True)
    with started(client.make_aec("classic/chess-v6"), 6) as game:
        snapshot, future = game.snapshot(), play(game, 4)
    with client.make_aec("classic/chess-v6", pool=alone) as other:
        other.restore(snapshot)
        assert play(other, 4) == future


def test_step_from_in_a_game_of_turns(client):
    with started(client.make_aec("classic/tictactoe-v3"), 0) as game, game.fork() as control:
        root = game.snapshot(keep="server")
        game.step_from(root, 0)
        game.step_from(root, 4)
        control.step(4)
        assert game.agent_selection == control.agent_selection == "player_2"
        assert_same(game.last(), control.last())
