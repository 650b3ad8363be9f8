"""The fixed layout gives exactly what the general codec does, however results change between steps."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import event, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gymwire.v1 import environments_pb2 as pb
from gymwire.wire.packed import join_shards, unpack_timestep
from gymwire.wire.timesteps import Timestep, decode_timestep
from gymwire.wire.values import ENCODER
from gymwire_server.worker.apis.gymnasium_env import GymnasiumWriter
from gymwire_server.worker.digest import Hasher
from tests.support.equality import assert_same

SPACES = [
    spaces.Box(-1, 1, (3,)),
    spaces.Box(0, 255, (2, 2), np.uint8),
    spaces.Box(0, 1, (), np.float64),
    spaces.Discrete(5),
    spaces.Dict(b=spaces.MultiBinary(2), a=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1, 2))])),
    spaces.Tuple([spaces.Text(3), spaces.Discrete(2)]),
]
DTYPES = st.sampled_from(["bool", "int8", "int64", "uint16", "float16", "float32", "float64", "complex64"])
KEYS = st.sampled_from(["a", "b", "c", "d", "é", "_a", "final_obs", 1])
# Each draws the kind of a value: a strategy for values of one type, dtype and shape.
FIXED = st.one_of(
    st.sampled_from([st.floats(), st.integers(-(2**63), 2**63 - 1), st.booleans()]),
    DTYPES.map(lambda name: arrays.from_dtype(np.dtype(name))),
    st.builds(arrays.arrays, DTYPES, st.sampled_from([(1,), (2,), (1, 2), (2, 1), (), (0,)])),
)
ODD = st.sampled_from(
    [
        st.none(),
        st.text(max_size=2),
        st.just(2**70),
        st.fixed_dictionaries({"x": st.floats()}),
        st.tuples(st.floats(), st.booleans()),
        st.lists(st.integers(0, 3), max_size=2),
        st.just(np.arange(4, dtype=">i4")),
        st.just(np.arange(6).reshape(2, 3).T),
    ]
)
INFO_KINDS = st.dictionaries(KEYS, st.one_of(FIXED, FIXED, FIXED, ODD), max_size=3)
REWARDS = st.one_of(st.floats(), st.integers(-9, 9), arrays.from_dtype(np.dtype("float32")))
FLAGS = st.sampled_from([True, False, np.True_, np.False_])


def writer_for(space):
    env = gymnasium.Env()
    env.observation_space = space
    return GymnasiumWriter(env, ENCODER)


def draw_timestep(data, space, kinds):
    info = {key: data.draw(kind) for key, kind in kinds.items()}
    return Timestep(space.sample(), data.draw(REWARDS), data.draw(FLAGS), data.draw(FLAGS), info)


def over_the_wire(message):
    return type(message).FromString(message.SerializeToString())


def one_slot(writer, timestep, may_pack):
    message, hasher = pb.SlotResult(), Hasher()
    writer.write_slot(message, 0, timestep, hasher, may_pack)
    message = over_the_wire(message)
    if message.HasField("packed"):
        return True, (unpack_timestep(message.packed), hasher.intdigest())
    return False, (tuple(decode_timestep(message.timestep)), hasher.intdigest())


def many_slots(writers, shards, may_pack):
    batches, digests = [], []
    for writer, timesteps in zip(writers, shards, strict=True):
        message, hasher = pb.Batch(count=len(timesteps)), Hasher()
        writer.write_batch(message, timesteps, hasher, may_pack)
        batches.append(over_the_wire(message))
        digests.append(hasher.intdigest())
    packed = [batch.columns.HasField("packed") for batch in batches]
    columns = join_shards(batches)
    parts = (columns.observations, columns.rewards, columns.terminated, columns.truncated, columns.infos)
    return packed, (parts, digests)


def leaves(value):
    if isinstance(value, dict | tuple | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [value] if isinstance(value, np.ndarray) else []


def assert_independent(result):
    found = leaves(result)
    assert all(array.flags.writeable for array in found)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(found, 2))


@given(st.data(), st.sampled_from(SPACES))
def test_one_slot(data, space):
    space.seed(0)
    writer = writer_for(space)
    for _ in range(4):
        timestep = draw_timestep(data, space, data.draw(INFO_KINDS))
        is_packed, result = one_slot(writer, timestep, may_pack=True)
        event(f"packed: {is_packed}")
        assert_same(result, one_slot(writer, timestep, may_pack=False)[1])
        assert_independent(result)


@pytest.mark.filterwarnings("ignore")
@given(st.data(), st.sampled_from(SPACES), st.lists(st.integers(1, 3), min_size=1, max_size=3))
def test_shards(data, space, sizes):
    space.seed(0)
    writers = [writer_for(space) for _ in sizes]

    def usually(kinds):
        return data.draw(INFO_KINDS) if data.draw(st.integers(0, 7)) == 7 else kinds

    for _ in range(3):
        # Infos change at every step, and now and then from shard to shard, or from row to row.
        kinds, shards = data.draw(INFO_KINDS), []
        for size in sizes:
            own = usually(kinds)
            shards.append([draw_timestep(data, space, usually(own)) for _ in range(size)])
        packed, result = many_slots(writers, shards, may_pack=True)
        event(f"packed: {sorted(set(packed))}")
        assert_same(result, many_slots(writers, shards, may_pack=False)[1])
        assert_independent(result)


def test_each_change_of_an_info_gets_its_own_layout():
    """Steps that differ in just one respect, each after each other. All must be packed."""
    space = SPACES[0]
    values = [
        1,
        1.0,
        True,
        np.int64(1),
        np.float64(1),
        np.float32(1),
        np.ones(1),
        np.ones(2),
        np.ones((2, 1)),
    ]
    infos = [{}, {"b": 1}, {"a": 1, "b": 1.0}, {"b": 1.0, "a": 1}, *({"a": value} for value in values)]
    writers = [writer_for(space) for _ in range(2)]
    for first, second in itertools.product(infos, repeat=2):
        shards = [[Timestep(space.sample(), 1.0, False, True, info)] * 2 for info in (first, second)]
        packed, result = many_slots(writers, shards, may_pack=True)
        assert packed == [True, True]
        assert_same(result, many_slots(writers, shards, may_pack=False)[1])
        is_packed, (timestep, _) = one_slot(writers[0], shards[1][0], may_pack=True)
        assert is_packed
        assert_same(timestep, tuple(shards[1][0]))


def test_an_info_that_contains_itself_is_left_to_the_general_codec():
    info = {}
    info["again"] = info
    timestep = Timestep(0, 0.0, False, False, info)
    assert not one_slot(writer_for(SPACES[3]), timestep, may_pack=True)[0]


@pytest.mark.parametrize("value", [[1.0], (1.0,) * 1000, dict.fromkeys(map(str, range(1000)), 1)])
def test_lists_and_large_structures_get_no_layout(value):
    """Their sizes tend to vary, and each size would be compiled and cached on both sides."""
    timestep = Timestep(0, 0.0, False, False, {"trace": value})
    assert not one_slot(writer_for(SPACES[3]), timestep, may_pack=True)[0]
