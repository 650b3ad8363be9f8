import copy

import ale_py
import gymnasium
import minigrid  # noqa: F401
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

import gymwire
import gymwire_envs  # noqa: F401
import tests.support.envs  # noqa: F401
from tests.support.equality import assert_same
from tests.support.versions import TAXI

gymnasium.register_envs(ale_py)
BUILT_INS = [
    f"gymwire/{name}-v0"
    for name in (
        "TMaze",
        "GridMaze",
        "GoRight",
        "GoRight10",
        "DoubleGoRight",
        "SignalingSolo",
        "MaskedCartPole",
        "FlickeringCartPole",
    )
]


def run_side_by_side(remote, local, steps):
    assert_same(remote.reset(seed=0), local.reset(seed=0))
    local.action_space.seed(1)
    for step in range(steps):
        action = local.action_space.sample()
        result = local.step(action)
        assert_same(remote.step(action), result, f"step {step}")
        if result[2] or result[3]:
            assert_same(remote.reset(), local.reset())


@pytest.mark.parametrize(
    "env_id",
    [
        "CartPole-v1",
        "Pendulum-v1",
        "FrozenLake-v1",
        "Blackjack-v1",
        TAXI,
        "LunarLander-v3",
        "Ant-v5",
        pytest.param("ALE/Breakout-v5", marks=pytest.mark.slow),
        "MiniGrid-DoorKey-5x5-v0",
        "test/Moody-v0",
    ],
)
def test_a_thousand_steps(client, env_id):
    run_side_by_side(client.make(env_id), gymnasium.make(env_id), 1000)


@pytest.mark.slow
def test_atari_with_preprocessing_on_the_server(client):
    wrappers = ["AtariPreprocessing", ("FrameStackObservation", {"stack_size": 4})]
    remote = client.make("ALE/Breakout-v5", frameskip=1, wrappers=wrappers)
    local = FrameStackObservation(AtariPreprocessing(gymnasium.make("ALE/Breakout-v5", frameskip=1)), 4)
    assert remote.observation_space == local.observation_space
    run_side_by_side(remote, local, 1000)


@pytest.mark.parametrize("env_id", BUILT_INS)
def test_built_ins(client, env_id):
    run_side_by_side(
        client.make(env_id, max_episode_steps=40), gymnasium.make(env_id, max_episode_steps=40), 100
    )


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("env_id", "shards"),
    [
        ("CartPole-v1", 1),
        ("CartPole-v1", 2),
        ("test/Moody-v0", 1),
        ("test/Moody-v0", 3),
        ("Blackjack-v1", 2),
        ("MiniGrid-Empty-5x5-v0", 2),
        *((env_id, 2) for env_id in BUILT_INS),
    ],
)
def test_pools_equal_sync_vector_env(client, env_id, shards, mode):
    remote = client.make_vec(
        env_id, 5, autoreset_mode=mode, max_episode_steps=12, pool=gymwire.PoolOptions(shards=shards)
    )
    local = gymnasium.make_vec(env_id, 5, "sync", {"autoreset_mode": mode}, max_episode_steps=12)
    assert remote.action_space == local.action_space
    assert remote.metadata["autoreset_mode"] is mode
    seeds = [3, 0, 2**100, 1, 7]
    assert_same(remote.reset(seed=seeds), local.reset(seed=seeds))
    local.action_space.seed(0)
    for step in range(60):
        actions = local.action_space.sample()
        result = local.step(actions)
        assert_same(remote.step(actions), result, f"step {step}")
        mask = (result[2] | result[3]) if mode is AutoresetMode.DISABLED else np.arange(5) == step % 20
        if mask.any():
            seed = step if step % 2 else None
            assert_same(
                remote.reset(seed=seed, options={"reset_mask": mask}),
                local.reset(seed=seed, options={"reset_mask": mask}),
            )


def test_a_native_vector_class_equals_its_local_self(client):
    remote = client.make_vec("CartPole-v1", 64, vectorization_mode="vector_entry_point")
    local = gymnasium.make_vec("CartPole-v1", 64, "vector_entry_point")
    assert_same(remote.reset(seed=4), local.reset(seed=4))
    for _ in range(60):
        actions = local.action_space.sample()
        assert_same(remote.step(actions), local.step(actions))
    assert remote.get_attr("gravity") == 9.8
    with pytest.raises(gymwire.InvalidRequest, match="whole"):
        remote.snapshot([0])


def test_a_built_in_seeded_at_construction_does_not_depend_on_the_split(client):
    pools = [
        client.make_vec("gymwire/TMaze-v0", 9, seed=5, pool=gymwire.PoolOptions(shards=shards))
        for shards in (1, 4)
    ]
    singles = np.stack([gymnasium.make("gymwire/TMaze-v0", seed=5 + slot).reset()[0] for slot in range(9)])
    for pool in pools:
        assert_same(pool.reset()[0], singles)


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "MiniGrid-Empty-5x5-v0", *BUILT_INS]
)
def test_check_env_passes(client, env_id):
    check_env(client.make(env_id))


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (spaces.Box(-1, 1, (2,), np.float32), np.array([0.1, 7.0])),
        (spaces.Box(-1, 1, (2,), np.float32), [0.5, 1]),
        (spaces.Discrete(3), np.int8(2)),
        (spaces.Discrete(3), 2),
        (spaces.Dict(b=spaces.Text(3), a=spaces.MultiBinary(2)), {"b": "x", "a": np.ones(2, np.float32)}),
    ],
)
def test_actions_options_and_arguments_arrive_as_given(client, space, action):
    options = {"z": (1, np.float16(2)), 3: [None, b"x", 2**70]}
    env = client.make("test/Echo-v0", action_space=space, extra=options, env_kwargs={"pool": 1})
    assert_same(env.reset(options=options)[1]["options"], options)
    assert_same(env.step(action)[4]["action"], action)
    assert_same(env.get_attr("arguments"), {"extra": options, "pool": 1})


@pytest.mark.slow
def test_large_messages_pass_with_default_settings(client):
    observations, actions = (
        spaces.Box(0, 255, (5_000_000,), np.uint8),
        spaces.Box(0, 1, (1_250_000,), np.float32),
    )
    pool = client.make_vec("test/Echo-v0", 4, observation_space=observations)
    observations.seed(3)
    batch = pool.reset(seed=0)[0]
    assert batch.nbytes == 20_000_000
    assert_same(batch[3], observations.sample())
    env, action = client.make("test/Echo-v0", action_space=actions), actions.sample()
    env.reset()
    assert action.nbytes == 5_000_000
    assert_same(env.step(action)[4]["action"], action)


def test_a_custom_space_is_a_stand_in_that_runs_on_the_server(client):
    env_id = "MiniGrid-Fetch-5x5-N2-v0"
    pool, local = client.make_vec(env_id, 2), gymnasium.make(env_id).observation_space["mission"]
    mission = pool.single_observation_space["mission"]
    assert isinstance(mission, gymwire.CustomSpace)
    assert "MissionSpace" in repr(mission)
    mission.seed(1)
    local.seed(1)
    assert [copy.deepcopy(mission).sample(), mission.sample(), mission.sample()] == [
        first := local.sample(),
        first,
        local.sample(),
    ]
    assert first in mission
    assert "dance" not in mission
    assert object() not in mission
    observations = pool.reset(seed=0)[0]
    assert isinstance(observations["mission"], tuple)
    assert observations in pool.observation_space


def test_slots_have_their_own_global_generators(client):
    pool = client.make_vec("test/GlobalDice-v0", 3, pool=gymwire.PoolOptions(shards=1))
    remote = [pool.reset(seed=4)[0], *(pool.step(np.zeros(3, int))[0] for _ in range(3))]
    for slot in range(3):
        local = gymnasium.make("test/GlobalDice-v0")
        assert_same(
            [row[slot] for row in remote],
            [local.reset(seed=4 + slot)[0], *(local.step(0)[0] for _ in range(3))],
        )
