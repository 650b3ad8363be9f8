"""Results that travel as MessagePack arrive as the general codec would give them, with the same digest."""

import enum
from collections import OrderedDict

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from gymwire import GymwireError, Json
from gymwire.wire.tensors import EncodeError
from gymwire.wire.timesteps import Timestep
from gymwire.wire.values import MAX_DEPTH
from gymwire_server.worker.digest import Hasher, feed
from tests.support.equality import assert_same
from tests.wire.test_packed import many_slots, one_slot, writer_for
from tests.wire.text_envs import Entry


class Word(str):
    pass


class Level(enum.IntEnum):
    HIGH = 3


def nested(depth):
    return [nested(depth - 1)] if depth else "core"


def trees(leaves, keys):
    return st.recursive(
        leaves,
        lambda part: st.lists(part, max_size=3) | st.dictionaries(keys, part, max_size=3),
        max_leaves=8,
    )


SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text()
ODD = [
    *(2**64, -(2**63) - 1, (1, "a"), b"a", Word("a"), Level.HIGH, OrderedDict(a=1), Entry("a", 0.5)),
    *(np.float64(1), np.str_("a"), np.True_, np.arange(2), {1: "a"}, {Word("a"): 1}, nested(MAX_DEPTH - 2)),
]
PLAIN = trees(SCALARS, st.text(max_size=2))
MIXED = trees(SCALARS | st.sampled_from(ODD[:-1]), st.text(max_size=2))
INFOS = st.dictionaries(st.sampled_from("abc"), st.text(max_size=2) | st.floats() | st.none(), max_size=2)
TIMESTEPS = st.builds(Timestep, PLAIN | MIXED, st.floats(), st.booleans(), st.booleans(), INFOS)


def is_packed_and_equal(timestep):
    is_packed, result = one_slot(writer_for(Json()), timestep, may_pack=True)
    assert_same(result, one_slot(writer_for(Json()), timestep, may_pack=False)[1])
    return is_packed


@given(st.text() | st.lists(PLAIN, max_size=3), st.floats() | st.integers(-9, 9), st.booleans(), PLAIN)
def test_plain_results_are_packed(observation, reward, flag, extra):
    assert is_packed_and_equal(Timestep(observation, reward, flag, not flag, {"z": extra, "a": -0.0}))


@given(TIMESTEPS)
def test_one_slot(timestep):
    is_packed_and_equal(timestep)


@pytest.mark.parametrize("odd", ODD, ids=repr)
def test_what_it_would_change_is_left_to_the_general_codec(odd):
    assert not is_packed_and_equal(Timestep({"text": "a", "odd": [odd]}, 0.0, False, False, {}))
    assert not is_packed_and_equal(Timestep("a", 0.0, False, False, {"odd": odd}))


@pytest.mark.parametrize("observation", ["\ud800", {"\ud800": 1}, nested(MAX_DEPTH + 1)], ids=ascii)
def test_what_the_general_codec_refuses_is_refused(observation):
    timestep = Timestep(observation, 0.0, False, False, {})
    with pytest.raises(EncodeError):
        one_slot(writer_for(Json()), timestep, may_pack=True)
    with pytest.raises(EncodeError):
        many_slots([writer_for(Json())], [[timestep]], may_pack=True)


@given(st.lists(st.lists(TIMESTEPS, min_size=1, max_size=3), min_size=1, max_size=3))
def test_shards(shards):
    writers = [writer_for(Json()) for _ in shards]
    assert_same(many_slots(writers, shards, may_pack=True)[1], many_slots(writers, shards, may_pack=False)[1])


def test_each_shard_is_packed_or_not_by_its_own_observations():
    shards = [
        [Timestep(seen, np.float32(1), False, True, {"mask": np.ones(2)})] for seen in ("a", ("b",), "c")
    ]
    packed, (parts, _) = many_slots([writer_for(Json())] * 3, shards, may_pack=True)
    assert (packed, parts[0]) == ([True, False, True], ("a", ("b",), "c"))


def test_shards_whose_spaces_have_diverged_make_no_batch():
    shards = [[Timestep(seen, 0.0, False, False, {})] for seen in ("a", 1)]
    with pytest.raises(GymwireError, match="make no batch"):
        many_slots([writer_for(Json()), writer_for(spaces.Discrete(2))], shards, may_pack=True)


def as_first_released(value):
    """What snapshot files hold the hash of."""
    if isinstance(value, dict | list | tuple):
        return b"".join(map(as_first_released, value.items() if isinstance(value, dict) else value))
    return value.encode(errors="replace") if isinstance(value, str) else repr(value).encode()


ANY_TEXT = st.text(st.sampled_from("a1é🙂\ud83d\ude42"), max_size=2)


@given(trees(SCALARS | ANY_TEXT | st.integers(), ANY_TEXT | st.integers(0, 2) | st.just(Word("a"))))
def test_digests_of_plain_values_never_change(value):
    feed(hasher := Hasher(), value)
    assert hasher.intdigest() == Hasher(as_first_released(value)).intdigest()
