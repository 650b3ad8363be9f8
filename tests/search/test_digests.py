import pickle
from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gymwire
from gymwire import Snapshot
from gymwire_server.snapshot_methods.graph import Writer
from tests.search.envs import DRAWING
from tests.search.support import start_server
from tests.snapshots.envs import BY_METHOD
from tests.snapshots.support import frozen, play, started
from tests.support.versions import TAXI

GRID = "search/Grid-v0"
COPY = gymwire.PoolOptions(snapshot_method="copy")
SINGLES = [
    "CartPole-v1",
    TAXI,
    "gymwire/GoRight-v0",
    "ALE/Breakout-v5",
    "Ant-v5",
    "search/OwnGenerator-v0",
]


def after(env, actions):
    env.reset(seed=0)
    for action in actions:
        env.step(action)
    return env.snapshot(keep="server")


@pytest.mark.parametrize("env_id", [*SINGLES, "saved/Cloning-v0", "saved/Walk-v0", "classic/chess-v6"])
def test_the_same_run_gives_equal_states_on_any_server(client, other, env_id):
    here, there = (
        each.make_aec(env_id) if "chess" in env_id else each.make(env_id) for each in (client, other)
    )
    there.reset(seed=7)
    play(there, 5)
    handle, file = started(here).snapshot(keep="server"), started(there).snapshot()
    assert handle == file == pickle.loads(pickle.dumps(file))
    assert len({handle, file}) == 1
    assert not handle.portable
    play(here, 1)
    assert here.snapshot() != handle
    there.restore(handle)
    assert there.snapshot().digest == handle.digest


@pytest.mark.parametrize("env_id", [*BY_METHOD.values(), "LunarLander-v3", "saved/Dice-v0"])
def test_a_fork_stays_equal_to_its_parent(client, env_id):
    env = started(client.make(env_id))
    fork, seen = env.fork(), set()
    for _ in range(3):
        assert env.snapshot() == fork.snapshot()
        seen.add(env.snapshot())
        assert play(env, 2) == play(fork, 2)
    assert len(seen) == 3


def test_paths_that_meet_give_equal_states(client):
    env, game = client.make(GRID), client.make_aec("classic/connect_four-v3")
    assert after(env, [0, 2]) == after(env, [2, 0]) == after(env, [0, 1, 2, 0]) != after(env, [0, 0])
    assert after(env, []) == after(env, [0, 1])
    assert after(game, [0, 1, 2]) == after(game, [2, 1, 0]) != after(game, [1, 0, 2])


def test_a_game_that_has_been_played_to_its_end_starts_like_a_new_one(client):
    game = client.make_aec("classic/connect_four-v3")
    first = after(game, [3])
    after(game, [0, 1] * 3 + [0, None, None])
    assert after(game, [3]) == first


@pytest.mark.parametrize("kind", ["tuple", "door"])
def test_states_that_only_identity_tells_apart_never_stand_in_for_each_other(client, kind, tmp_path):
    envs = client.make_vec("search/Picking-v0", 2, kind=kind, pool=COPY)
    envs.reset(seed=0)
    _, children = envs.step_from(envs.snapshot([0]), [0, 1])
    assert (children[0] == children[1]) == (kind == "tuple")
    with gymwire.Archive(tmp_path / "archive") as archive:
        archive.put([0, 1], children)
        for states in (children, archive.read([0, 1])):
            assert envs.step_from(states, [0, 0])[0][1].tolist() == [1, 0]


def test_the_steps_that_are_left_count(client):
    env = client.make(GRID, max_episode_steps=9)
    assert after(env, [0, 2]) == after(env, [2, 0]) != after(env, [0, 1, 2, 0])


def test_one_list_held_twice_differs_from_two_equal_lists(client):
    env = client.make("search/Aliased-v0")
    shared, separate = after(env, [0]), after(env, [1])
    assert shared != separate == after(env, [2])
    assert [env.step_from(state, 0)[0][1] for state in (shared, separate)] == [1, 0]


@pytest.mark.parametrize("kind", DRAWING, ids=lambda kind: kind.__name__)
def test_slots_that_will_draw_other_numbers_differ_before_they_have_drawn(client, kind):
    envs = client.make_vec(f"search/{kind.__name__}-v0", 2, pool=COPY)
    envs.reset(seed=[0, 0])
    first, second = envs.snapshot(keep="server")
    assert first != second
    envs.reset()
    rewards = envs.step([0, 0])[1]
    assert rewards[0] != rewards[1]


def test_a_restore_with_one_seed_makes_them_equal(client):
    envs = client.make_vec("search/ViaModule-v0", 2)
    envs.reset(seed=[0, 0])
    envs.restore(envs.snapshot(), seed=[5, 5])
    assert len(set(envs.snapshot())) == 1


@pytest.mark.parametrize("env_id", ["search/Stretching-v0", "search/Growing-v0", "search/Replacing-v0"])
def test_a_space_that_changes_in_place_is_still_restored(client, env_id):
    env = client.make(env_id, pool=COPY)
    early = after(env, [0])
    expected = play(env, 3)
    late = env.snapshot()
    for target in (env, client.make(env_id, pool=COPY)):
        target.restore(early)
        assert play(target, 3) == expected
        assert target.snapshot() == late


def test_a_large_handle_is_exported_for_its_digests(client):
    envs = client.make_vec("gymwire/GoRight-v0", 5000)
    envs.reset(seed=0)
    handle = envs.snapshot(keep="server")
    assert handle[4999] == envs.snapshot([4999], "server") != handle[0]


def test_a_snapshot_equals_nothing_else(client):
    state = after(client.make(GRID), [])
    assert state != state.digest
    assert np.random.default_rng(0).choice([state, state]) == state
    assert state != state + state == Snapshot.join([state, state])


def test_the_server_stores_equal_states_once():
    with start_server(max_snapshot_bytes=200_000) as server, gymwire.connect(server.address) as client:
        envs = client.make_vec("saved/Bulky-v0", 4, size=30_000)
        envs.reset(seed=0)
        root = envs.snapshot([0], "server")
        kept = [envs.step_from(root, [0, 1, 1, 0])[1] for _ in range(20)]
        assert envs.snapshot(keep="server") == kept[0]
        envs.reset(seed=9)
        with pytest.raises(gymwire.AtCapacity):
            envs.snapshot(keep="server")
        with pytest.raises(gymwire.AtCapacity, match="the step happened") as raised:
            envs.step_from(envs.snapshot(), [0] * 4)
        assert isinstance(raised.value, gymwire.SnapshotError)
        assert raised.value.results[4]["time"].tolist() == [1] * 4
        last = kept[-1][1]
        del kept, root
        expected = frozen(envs.restore(last)[0])
        envs.reset(seed=9)
        assert len(envs.snapshot(keep="server")) == 4
        assert frozen(envs.restore(last)[0]) == expected


def digest(graph):
    digests = Writer([], {}, lambda _: None).digest(graph)
    return digests and digests.content


Point = namedtuple("Point", "x y")


@dataclass
class Box:
    content: object


atoms = (
    st.none() | st.booleans() | st.integers(-1, 1) | st.sampled_from([0.0, -0.0, 1.0, "", "list", b"", ...])
)
graphs = st.recursive(
    atoms | st.sampled_from(["int8", "uint8", "float32"]).map(lambda dtype: np.zeros(2, dtype)),
    lambda inner: st.one_of(
        st.lists(inner, max_size=2),
        st.lists(inner, max_size=2).map(tuple),
        st.lists(inner, max_size=2).map(deque),
        st.dictionaries(st.sampled_from("ab"), inner),
        st.dictionaries(st.sampled_from("ab"), inner).map(OrderedDict),
        st.builds(Point, inner, inner),
        st.builds(Box, inner),
    ),
    max_leaves=4,
)


@given(st.lists(graphs, min_size=2, max_size=20))
def test_graphs_have_the_same_digest_exactly_if_they_read_the_same(some):
    copies = [pickle.loads(pickle.dumps(graph)) for graph in some]
    pairs = {(repr(graph), digest(graph)) for graph in some + copies}
    assert len(pairs) == len({text for text, _ in pairs}) == len({own for _, own in pairs})


def test_cycles_end_and_a_graph_that_would_take_too_long_is_given_up():
    ring = [1]
    ring.append(Box(ring))
    assert digest(ring) == digest(pickle.loads(pickle.dumps(ring))) != digest([1, Box([1])])
    doubling = ()
    for _ in range(60):
        doubling = (doubling, doubling)
    assert digest(doubling) is None
