"""Environments with `Json` spaces on a server."""

import gymnasium
import numpy as np
import pytest

import gymwire
from gymwire import InvalidRequest, Json, Snapshot
from gymwire.v1 import environments_pb2
from gymwire.wire import snapshots
from gymwire.wire.values import encode
from tests.support.equality import assert_same
from tests.support.raw_stream import RawStream, create
from tests.support.servers import ServerProcess
from tests.wire.text_envs import BAD_SUM, SEARCH, TOOLS

DESK, MEETING = "text/Desk-v0", "text/Meeting-v0"
FAULT = r"breaks the schema at \$\.arguments\.terms\[1\]: 'two' is not of type 'integer'"
MODEL_OUTPUTS = [
    "",
    "Sure!\n\n```py\nprint('é 你好 🙂')\n```\t\\boxed{4}\0",
    "/etc/passwd",
    "long " * 200_000,
]


@pytest.fixture(scope="module")
def server():
    with ServerProcess(workers=2, imports="tests.wire.text_envs") as process:
        yield process


@pytest.fixture(params=["direct", "grpc"])
def either(request, server):
    with gymwire.connect(server.address, transport=request.param) as connected:
        yield connected


@pytest.mark.parametrize("arguments", [{}, {"schema": None}, {"nested": True}])
def test_a_pool_equals_a_local_one(either, arguments):
    remote, local = either.make_vec(DESK, 3, **arguments), gymnasium.make_vec(DESK, 3, "sync", **arguments)
    assert (remote.action_space, remote.observation_space) == (local.action_space, local.observation_space)
    assert_same(remote.reset(seed=0), local.reset(seed=0))
    for envs in (remote, local):
        envs.action_space.seed(1)
    for _ in range(8):
        assert_same(remote.step(remote.action_space.sample()), local.step(local.action_space.sample()))


@pytest.mark.filterwarnings("ignore:.*share an object")
def test_results_keep_their_types_whether_or_not_they_are_packed(either):
    """Each observation holds the action. MessagePack cannot hold the last three."""
    plain = {"z": [-0.0, 1, 1.0, True, None, 2**64 - 1], "a": {"é": ""}}
    actions = [plain, "text", (1, 2), 2**64, np.float32(1)]
    env, local_env = either.make(DESK, schema=None), gymnasium.make(DESK, schema=None)
    pool, local_pool = either.make_vec(DESK, 4, schema=None), gymnasium.make_vec(DESK, 4, "sync", schema=None)
    for each in (env, local_env, pool, local_pool):
        each.reset(seed=0)
    for action in actions:
        assert_same(env.step(action), local_env.step(action))
        batch = (plain, plain, plain, action)
        assert_same(pool.step(batch), local_pool.step(batch))


def test_a_single_environment_refuses_a_bad_call(either):
    env = either.make(DESK)
    assert repr(env.action_space) == repr(Json(TOOLS))
    env.reset(seed=0)
    with pytest.raises(InvalidRequest, match=FAULT):
        env.step(BAD_SUM)
    assert env.step(SEARCH)[0] == {"steps": 1, "last": SEARCH}


@pytest.mark.parametrize("batch", [list, tuple])
@pytest.mark.parametrize("nested", [False, True])
def test_no_slot_steps_if_one_call_is_bad(either, batch, nested):
    def actions(*calls):
        return {"turn": (np.zeros(3, int), batch(calls))} if nested else batch(calls)

    envs = either.make_vec(DESK, 3, nested=nested)
    envs.reset(seed=0)
    for step in (envs.step, envs.send):
        with pytest.raises(InvalidRequest, match=f"slot 2.* {FAULT}"):
            step(actions(SEARCH, SEARCH, BAD_SUM))
    with pytest.raises(InvalidRequest, match="a batch of 3 actions"):
        envs.step(actions(SEARCH))
    assert [seen["steps"] for seen in envs.step(actions(SEARCH, SEARCH, SEARCH))[0]] == [1, 1, 1]


def test_the_server_itself_refuses_a_batch_whole(server):
    """The Python client checks a batch before it sends it, but another client may not."""
    with RawStream(server.address) as stream:
        pool = create(stream, DESK, 3)
        with pytest.raises(InvalidRequest, match=f"slot 2 {FAULT}"):
            stream.ask(step={"pool_id": pool, "actions": encode([SEARCH, SEARCH, BAD_SUM])})
        steps = stream.ask(call={"pool_id": pool, "name": "steps", "mode": "MODE_GET"}).values
        assert [count.int_value for count in steps] == [0, 0, 0]


def test_a_parallel_game_refuses_a_bad_call(either):
    game, games = either.make_parallel(MEETING), either.make_parallel_vec(MEETING, 2)
    game.reset(seed=0)
    games.reset(seed=0)
    with pytest.raises(InvalidRequest, match=f"'bo'.* {FAULT}"):
        game.step({"ada": SEARCH, "bo": BAD_SUM})
    with pytest.raises(InvalidRequest, match=f"'bo' in slot 1 {FAULT}"):
        games.step({"ada": [SEARCH, SEARCH], "bo": [SEARCH, BAD_SUM]})
    seen = [1, {"ada": SEARCH, "bo": SEARCH}]
    assert game.step({"ada": SEARCH, "bo": SEARCH})[0]["ada"] == seen
    assert games.step({"ada": [SEARCH, SEARCH], "bo": (SEARCH, SEARCH)})[0]["ada"] == (seen, seen)


def test_a_turn_based_game_refuses_a_bad_call(either):
    game = either.make_aec(MEETING)
    game.reset(seed=0)
    with pytest.raises(InvalidRequest, match=f"'ada'.* {FAULT}"):
        game.step(BAD_SUM)
    assert game.agent_selection == "ada"
    game.step(SEARCH)
    assert game.agent_selection == "bo"


def test_the_schema_may_change_and_a_restore_brings_the_old_one_back(client):
    env = client.make(DESK)
    env.reset(seed=0)
    before = env.snapshot()
    env.call("offer", {"type": "integer"})
    env.step(3)
    assert env.action_space == Json({"type": "integer"})
    env.restore(before)
    assert env.action_space == Json(TOOLS)
    with pytest.raises(InvalidRequest, match="breaks the schema"):
        env.step(3)


@pytest.mark.parametrize("schema", [TOOLS, {"type": "string"}])
def test_its_snapshots_are_copies(client, schema):
    env = client.make(DESK, schema=schema)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    saved = env.snapshot().to_bytes()
    assert snapshots.unpack(saved).blocks[0].origin.method == environments_pb2.SNAPSHOT_METHOD_COPY
    action, fork = env.action_space.sample(), env.fork()
    expected = env.step(action)
    env.restore(Snapshot.from_bytes(saved))
    assert env.step(action) == fork.step(action) == expected


def test_rollouts_take_calls_or_draw_them(client):
    env = client.make(DESK)
    env.reset(seed=0)
    start = env.snapshot()
    planned = env.rollout(start, [[SEARCH, SEARCH], [SEARCH]], observations=True)
    assert planned.lengths.tolist() == [2, 1] and planned.observations[0][1] == {"steps": 2, "last": SEARCH}
    drawn = env.rollout(start, count=2, max_steps=3, policy_seed=0)
    assert all(call in env.action_space for calls in drawn.actions for call in calls)
    with pytest.raises(InvalidRequest, match=FAULT):
        env.rollout(start, [[BAD_SUM]])


@pytest.mark.parametrize("classic", [False, True], ids=["Json", "Text"])
def test_model_output_reaches_the_environment_as_it_does_locally(either, classic):
    """Gymnasium does not hold an action to a Text space's length or characters, so neither does the server."""
    remote = either.make_vec("text/Chat-v0", len(MODEL_OUTPUTS), classic=classic)
    local = gymnasium.make_vec("text/Chat-v0", len(MODEL_OUTPUTS), "sync", classic=classic)
    assert_same(remote.reset(seed=0), local.reset(seed=0))
    assert remote.step(MODEL_OUTPUTS)[0] == tuple(MODEL_OUTPUTS)
    assert local.step(MODEL_OUTPUTS)[0] == tuple(MODEL_OUTPUTS)
