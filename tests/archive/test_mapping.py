"""Keys, notes and conditional writes."""

import collections
import enum
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gymwire
from gymwire._archive.keys import encode_key
from tests.archive.support import row_counts
from tests.cli.support import run_process

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
FEW = st.sampled_from([0, 1, -0.0, 1.0, True, False, 0.5, "", b"", "1", None, 2**53 + 1, float(2**53)])
KEYS = st.recursive(SCALARS | FEW, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=4)


def higher(old, new):
    return new["score"] > old["score"]


@given(st.lists(KEYS, max_size=8))
def test_keys_are_one_exactly_if_they_are_equal(keys):
    for key in keys:
        assert repr(encode_key(key).decode()) == repr(key)
        for other in keys:
            assert (encode_key(key).identity == encode_key(other).identity) == (key == other)


def test_every_kind_of_key(archive, states):
    keys = [
        "é\ud800",
        "x" * 255,
        b"\0" * 70_000,
        -(10**400),
        0.5,
        float("inf"),
        True,
        None,
        (),
        ((1, 2.0), "a"),
    ]
    archive.put(keys, states[: len(keys)])
    assert sorted(map(ascii, archive)) == sorted(map(ascii, keys))
    assert archive.read(keys) == states[: len(keys)]
    Point, Colour = collections.namedtuple("Point", "x y"), enum.IntEnum("Colour", "RED")
    for same in (1, 1.0, np.uint8(1), np.True_, np.float16(1), np.float64(1), Colour.RED):
        assert archive[same] == states[6]
        assert archive[Point(same, 2), np.str_("a")] == states[9]
    archive[1.0] = states[0]
    assert len(archive) == len(keys) and any(key is True for key in archive)


@pytest.mark.parametrize("key", [[1], {1}, frozenset(), 1j, np.zeros(2), (1, object()), np.timedelta64(1)])
def test_other_keys_are_refused(archive, states, key):
    with pytest.raises(TypeError, match="a key of an archive must be"):
        archive[key] = states[0]


def test_mistakes_write_nothing(archive, states):
    one, two = states[0], states[:2]
    mistakes = [
        (ValueError, "NaN", lambda: archive.put([float("nan")], one)),
        (TypeError, r"write \[key\]", lambda: archive.put((1, 2), two)),
        (TypeError, r"write \[key\]", lambda: archive.read("ab")),
        (gymwire.SnapshotError, "2 slots for 1 keys", lambda: archive.put([1], two)),
        (gymwire.SnapshotError, "one slot under each key", lambda: archive.update({1: two})),
        (gymwire.SnapshotError, "got a bytes", lambda: archive.put([1], b"state")),
        (TypeError, "plain data", lambda: archive.put([1, 2], two, [0, object()])),
        (TypeError, "one note for each key", lambda: archive.put([1], one, {"score": 1})),
        (ValueError, "each of 2 keys", lambda: archive.put([1, 2], two, [0])),
        (ValueError, "need `notes`", lambda: archive.put([1], one, replace=higher)),
        (TypeError, "replace must be", lambda: archive.put([1], one, replace="never")),
        (ZeroDivisionError, "", lambda: archive.put([1, 1], two, [0, 0], merge=lambda old, new: 1 / 0)),
        (ValueError, "at least one key", lambda: archive.read([])),
        (ValueError, "that has 0", lambda: archive.sample(1)),
    ]
    for kind, words, mistake in mistakes:
        with pytest.raises(kind, match=words or None):
            mistake()
    assert archive.put([], []) == archive.sample(0) == [] and not row_counts(archive.path)


def test_it_follows_a_dict_through_random_changes(archive, states):
    rng, model = np.random.default_rng(0), {}
    for _ in range(60):
        keys, slots = rng.integers(20, size=5), rng.integers(10, size=5)
        if rng.random() < 0.6:
            archive.put(keys, states[slots])
            model.update(zip(keys.tolist(), states[slots], strict=True))
        else:
            assert archive.delete(keys) == sum(model.pop(key, None) is not None for key in keys)
        assert sorted(archive.sample(len(model), distinct=True)) == sorted(archive) == sorted(model)
        assert archive.describe()["states"] == len(set(model.values()))
    assert dict(archive) == model
    archive.verify()
    while model:
        key, state = archive.popitem()
        assert model.pop(key) == state
    assert not row_counts(archive.path)


def test_the_methods_of_a_mapping(archive, states):
    archive.update({"a": states[0]}, b=states[1])
    assert archive.setdefault("a", states[2]) == states[0] and archive.setdefault("c", states[2]) == states[2]
    assert archive.get("d") is None and "d" not in archive and archive.pop("c") == states[2]
    for use in (archive.__getitem__, archive.__delitem__, archive.notes.__getitem__):
        with pytest.raises(KeyError, match="'c'"):
            use("c")
    archive.clear()
    assert len(archive) == 0 and list(archive) == [] and not row_counts(archive.path)


def test_iteration_survives_changes_and_gives_each_lasting_key_once(archive, states):
    archive.put(range(2500), [states[0]] * 2500)
    seen = []
    for key in archive:
        seen.append(key)
        if len(seen) == 10:
            archive.delete(range(1, 2500, 2))
    assert sorted(key for key in seen if key % 2 == 0) == list(range(0, 2500, 2))


def test_notes(archive, states):
    note = {"score": np.float32(1.5), "path": np.arange(3), "cell": (1, b"x"), "big": 2**80}
    archive.put(["a"], states[0], [note])
    archive["a"] = archive["b"] = states[1]
    assert repr(dict(archive.notes.items())) == repr({"a": note, "b": None})
    archive.notes["a"] = archive.notes["b"] = 0
    assert archive.notes.change(["a", "b", "a"], lambda count: count + 1) == [1, 1, 2]
    with pytest.raises(KeyError):
        archive.notes.update({"a": 7, "missing": 7})
    with pytest.raises(gymwire.ArchiveError, match="must not use that archive"):
        archive.notes.change(["a"], lambda count: len(archive))
    assert list(archive.notes.values()) == [2, 1]
    assert archive.read_with_notes(["b", "a"]) == (states[[1, 1]], [1, 2])


def test_conditional_writes(archive, states):
    def add_visits(old, new):
        return new | {"visits": old["visits"] + new["visits"]}

    notes = [{"score": score, "visits": 1} for score in (5, 3, 6, 0)]
    written = archive.put(list("aaab"), states[:4], notes, replace=higher, merge=add_visits)
    assert written == [True, False, True, True]
    assert archive.put(list("acc"), states[4:7], replace=False) == [False, True, False]
    assert archive.read(list("abc")) == states[[2, 3, 5]] and archive.describe()["states"] == 3
    assert archive.notes["a"] == {"score": 6, "visits": 2}


def test_the_condition_is_checked_again_under_the_lock(archive, states):
    archive.put(["a"], states[0], [{"score": 0}])
    rivals = [states[1]]

    def higher_with_a_rival(old, new):
        if rivals:
            archive.put(["a"], rivals.pop(), [{"score": 9}])
        return higher(old, new)

    assert archive.put(["a"], states[2], [{"score": 1}], replace=higher_with_a_rival) == [False]
    assert archive["a"] == states[1]


def test_samples_are_even_and_repeat_by_seed(archive, states):
    archive.put(range(8), states[:8])
    archive.delete([0, 3, 4, 7])
    counts = collections.Counter(archive.sample(2000, 0))
    assert set(counts) == {1, 2, 5, 6} and min(counts.values()) > 420
    assert archive.sample(20, 1) == archive.sample(20, np.random.default_rng(1))
    with pytest.raises(ValueError, match="that has 4"):
        archive.sample(5, distinct=True)


def test_read_only_closed_and_pickled(tmp_path, states, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "odd ?#%é.archive"
    with pytest.raises(FileNotFoundError):
        gymwire.Archive(name, read_only=True)
    with gymwire.Archive(name) as archive:
        archive["a"] = states[0]
    with pytest.raises(gymwire.ArchiveError, match="is closed"):
        len(archive)
    with gymwire.Archive(name, read_only=True) as archive:
        pickled = pickle.dumps(archive)
    monkeypatch.chdir("/")
    with pickle.loads(pickled) as copy:
        assert copy["a"] == states[0]
        for write in (copy.clear, lambda: copy.put(["a"], states[1]), lambda: copy.notes.update({"a": 1})):
            with pytest.raises(gymwire.ArchiveError, match="read_only"):
                write()
    assert [file.name for file in tmp_path.iterdir()] == [name]


@pytest.mark.slow
def test_the_command_describes_an_archive(archive, states):
    archive.put(range(3), states[[0, 1, 1]])
    shown = run_process("snapshot", archive.path).out
    assert "3 keys, 2 distinct states" in shown and "saved/Cloning-v0" in shown
    found = json.loads(run_process("snapshot", archive.path, "--json").out)
    assert found == {"kind": "archive", **archive.describe()}
    assert found["bytes"] == archive.path.stat().st_size
