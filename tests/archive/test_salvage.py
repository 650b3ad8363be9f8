import pytest

import gymwire


@pytest.fixture
def many(client):
    envs = client.make_vec("CartPole-v1", 70)
    envs.reset(seed=0)
    return envs.snapshot()


def test_all_but_the_damaged_key_is_copied(tmp_path, many):
    path = tmp_path / "damaged"
    with gymwire.Archive(path) as archive:
        archive.put(list(range(70)), many, [f"the note of {key}." for key in range(70)])
    damaged = path.read_bytes().replace(b"the note of 3.", b"the nose of 3.")
    path.write_bytes(damaged)
    with gymwire.Archive(path) as archive:
        with pytest.raises(gymwire.ArchiveError, match="damaged"):
            list(archive)
        assert archive.salvage(tmp_path / "new") == 1
    assert path.read_bytes() == damaged
    with gymwire.Archive(tmp_path / "new") as new:
        keys = sorted(new)
        assert keys == [0, 1, 2, *range(4, 70)]
        assert new.read_with_notes(keys) == (many[keys], [f"the note of {key}." for key in keys])


def test_a_function_that_changes_a_note_in_place_does_not_erase_it(tmp_path, many):
    with gymwire.Archive(tmp_path / "archive") as archive:
        archive.put(["a"], many[0], [{"visits": 1}])
        with pytest.raises(TypeError, match="must return the new note"):
            archive.notes.change(["a"], lambda note: note.update(visits=2))
        with pytest.raises(TypeError, match="must return the new note"):
            archive.put(["a"], many[1], [{}], merge=lambda old, new: new.update(old))
        assert archive.read_with_notes(["a"]) == (many[0], [{"visits": 1}])
    with pytest.raises(gymwire.SnapshotError, match="an archive of many states"):
        gymwire.Snapshot.load(tmp_path / "archive")
