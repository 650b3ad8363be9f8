import enum
import threading
from collections import OrderedDict

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import gymwire
from gymwire.v1 import environments_pb2, values_pb2
from gymwire.wire.actions import check_batch, split_batch
from gymwire.wire.batches import join_values, stack
from gymwire.wire.infos import encode_infos, merge_infos
from gymwire.wire.tensors import DTYPES, Compressor, to_plain_numbers
from gymwire.wire.values import ENCODER, Encoder, decode, encode
from tests.support.equality import assert_same
from tests.support.versions import GYMNASIUM

INTEGERS = [dtype for dtype in DTYPES.values() if dtype.kind in "iu"]
# Gymnasium cannot sample long doubles.
BOX_DTYPES = [dtype for dtype in DTYPES.values() if dtype.kind in "biuf" and dtype.itemsize <= 8]
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, max_side=3)


def travel(value):
    return decode(values_pb2.Value.FromString(encode(value).SerializeToString()))


@st.composite
def boxes(draw):
    dtype, shape = draw(st.sampled_from(BOX_DTYPES)), draw(SHAPES)
    high = 1 if dtype.kind == "b" else draw(st.sampled_from([np.inf] * (dtype.kind != "u") + [1, 100]))
    low = draw(st.sampled_from([0] + [-np.inf, -3] * (dtype.kind in "if")))
    if draw(st.booleans()) and dtype.kind != "b" and high == 100:
        high = (np.arange(np.prod(shape, dtype=int)).reshape(shape) + 1).astype(dtype)
    return spaces.Box(low, high, shape, dtype.type)


DISCRETE_DTYPE = {"dtype": st.sampled_from(INTEGERS)} if GYMNASIUM >= (1, 3) else {}
DISCRETE = st.builds(spaces.Discrete, st.integers(1, 9), start=st.integers(0, 5), **DISCRETE_DTYPE)
STACKABLE = st.one_of(
    boxes(),
    DISCRETE,
    st.builds(
        lambda counts, dtype: spaces.MultiDiscrete(counts, dtype, start=counts % 3),
        arrays.arrays(np.int64, arrays.array_shapes(max_dims=2, max_side=3), elements=st.integers(1, 9)),
        st.sampled_from(INTEGERS),
    ),
    st.builds(spaces.MultiBinary, st.integers(1, 4) | st.lists(st.integers(1, 3), min_size=1, max_size=2)),
)
LEAVES = st.one_of(
    STACKABLE,
    st.builds(
        spaces.Text, st.integers(1, 5), min_length=st.integers(0, 1), charset=st.sampled_from(["zyxé", "ab"])
    ),
    st.builds(spaces.Graph, DISCRETE | st.builds(lambda: spaces.Box(0, 1, (2,))), st.none() | DISCRETE),
    st.builds(spaces.Sequence, STACKABLE, stack=st.just(True)),
)


def containers(children):
    several = st.lists(children, min_size=1, max_size=3)
    named = st.lists(
        st.tuples(st.text("zab", max_size=2), children), min_size=1, max_size=3, unique_by=lambda p: p[0]
    )
    return st.one_of(
        several.map(spaces.Tuple),
        several.map(spaces.OneOf),
        named.map(spaces.Dict),
        children.map(spaces.Sequence),
    )


SPACES = st.recursive(LEAVES, containers, max_leaves=6)
TENSORS = arrays.arrays(
    st.sampled_from([dtype for dtype in DTYPES.values() if dtype not in (np.longdouble, np.clongdouble)]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)
KEYS = (
    st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.tuples(st.integers(), st.text())
)
VALUES = st.recursive(
    KEYS
    | st.floats()
    | st.integers(-(2**200), 2**200)
    | TENSORS
    | TENSORS.filter(lambda t: t.size).map(lambda t: t.flat[0]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(KEYS, inner, max_size=3)
    ),
    max_leaves=8,
)


@given(SPACES, st.integers(0, 2**20))
def test_spaces_and_their_samples_round_trip(space, seed):
    twin = travel(space)
    assert twin == space
    assert repr(twin) == repr(space)
    space.seed(seed)
    twin.seed(seed)
    sample = space.sample()
    assert_same(twin.sample(), sample)
    assert_same(travel(sample), sample)


@given(SPACES, st.integers(1, 3), st.integers(1, 3))
def test_shards_join_and_split_as_gymnasium_batches(space, left, right):
    space.seed(0)
    count = left + right
    samples = [space.sample() for _ in range(count)]
    expected = concatenate(space, samples, create_empty_array(space, count))
    assert_same(
        join_values([encode(stack(space, samples[:left])), encode(stack(space, samples[left:]))], tuple),
        expected,
    )
    batch = travel(expected)
    check_batch(space, batch, count, str)
    assert_same(split_batch(space, batch, count), list(iterate(batch_space(space, count), expected)))


@given(VALUES)
def test_values_keep_their_types(value):
    assert_same(travel(value), value)


@given(TENSORS.filter(lambda tensor: tensor.dtype.kind != "f" or not np.isnan(tensor).any()))
def test_plain_numbers_lose_nothing(tensor):
    message = encode(tensor)
    to_plain_numbers(message)
    assert_same(decode(message), tensor)


NUMBERS = st.sampled_from([1, 2.5, True, np.float32(0.5), np.int8(3)])
INFOS = st.fixed_dictionaries(
    {},
    optional={
        "number": NUMBERS,
        "flag": st.sampled_from([np.True_, False]),
        "vector": st.sampled_from([np.arange(2), np.ones(2, np.float32) / 3]),
        "final_obs": st.sampled_from([1, np.arange(2), {"a": 1}]),
        "nested": st.fixed_dictionaries({}, optional={"b": NUMBERS, "a": st.text(max_size=2)}),
    },
)


@given(st.lists(INFOS, min_size=2, max_size=6), st.data())
def test_info_columns_merge_as_sync_vector_env_does(infos, data):
    oracle, expected, merged = VectorEnv(), {}, {}
    oracle.num_envs = len(infos)
    for row, info in enumerate(infos):
        expected = oracle._add_info(expected, info, row)
    cut = data.draw(st.integers(1, len(infos) - 1))
    for rows in (range(cut), range(cut, len(infos))):
        columns = environments_pb2.Columns()
        encode_infos(columns.infos, infos[rows.start : rows.stop], ENCODER)
        merge_infos(merged, columns.infos, rows, len(infos))
    assert_same(merged, expected)


def test_infos_that_gymnasium_cannot_batch_keep_every_value():
    columns, merged = environments_pb2.Columns(), {}
    encode_infos(columns.infos, [{"x": 1}, {"x": "two"}], ENCODER)
    merge_infos(merged, columns.infos, range(2), 2)
    assert merged["x"].tolist() == [1, "two"]


def test_differences_that_equality_hides_are_kept():
    assert not travel(spaces.Box(-np.inf, 3, (2,), np.int32)).is_bounded()
    assert (travel(spaces.MultiBinary(3)).n, travel(spaces.MultiBinary([3])).n) == (3, (3,))
    assert travel(spaces.Box(0, 1, (2,), np.longdouble)).dtype == np.longdouble
    unsorted = spaces.Dict(OrderedDict(b=spaces.Discrete(2), a=spaces.Discrete(3)))
    assert list(travel(unsorted).spaces) == ["b", "a"]


@pytest.mark.parametrize(
    "value",
    [
        np.array(["a", "bcd"]),
        np.array([None, [1], "x"], object),
        np.arange(6).reshape(2, 3).T,
        np.longdouble(1) / 3,
        -0.0,
    ],
)
def test_unusual_values(value):
    assert_same(travel(value), value)


def test_subclasses_and_byte_orders_arrive_as_their_plain_forms():
    assert_same(travel(enum.IntEnum("Move", "LEFT").LEFT), 1)
    assert_same(travel(np.arange(3, dtype=">i4")), np.arange(3, dtype="<i4"))


def test_generators_go_on_where_they_were():
    generator = np.random.default_rng(5)
    generator.random()
    assert travel(generator).random() == generator.random()


def test_what_cannot_travel_is_an_error_but_in_an_info_a_marker():
    loop = []
    loop.append(loop)
    for value in (threading.Lock(), loop, "\ud800", np.zeros(1, "datetime64[s]")):
        with pytest.raises(gymwire.InvalidRequest):
            encode(value)
    message, replaced = values_pb2.Value(), []
    Encoder(on_replaced=lambda *named: replaced.append(named)).info(message, {"a": {"b": {1}, "c": 2}})
    assert decode(message) == {"a": {"b": gymwire.Untransferable("set"), "c": 2}}
    assert replaced == [("a.b", "set")]


def test_frames_are_compressed_and_noise_is_not():
    encoder = Encoder(Compressor())
    for array, compressed in (
        (np.zeros(100_000, np.uint8), True),
        (np.random.default_rng(0).integers(256, size=100_001, dtype=np.uint8), False),
    ):
        encoder.value(message := values_pb2.Value(), array)
        assert bool(message.tensor.zstd) is compressed
        assert_same(decode(message), array)
        assert decode(message).flags.writeable


@pytest.mark.parametrize(
    ("element", "dtype", "narrowed"),
    [
        (-128, "i8", True),
        (3, "f4", True),
        (2**64 - 1, "u8", True),
        (128, "i8", False),
        (-0.0, "f8", False),
        (np.nan, "f4", False),
    ],
)
def test_small_whole_numbers_take_a_byte_each_and_lose_nothing(element, dtype, narrowed):
    array = np.ones((50, 40), dtype).T
    array[3, 4] = element
    Encoder(Compressor()).value(message := values_pb2.Value(), array)
    assert bool(message.tensor.narrow) is narrowed
    assert_same(decode(message), array)
    assert_same(join_values([message, message], tuple), np.concatenate([array, array]))
