"""What a file holds, what it is trusted with, and what becomes of a bad one."""

import hashlib
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import gymwire
from gymwire.v1.service_pb2 import StreamRequest
from gymwire.v1.snapshots_pb2 import Snapshot
from gymwire.wire import failure_files
from gymwire.wire.snapshots import read_columns
from gymwire.wire.tensors import compress, decompress
from gymwire.wire.values import ENCODER, decode
from gymwire_server.failure_records import seal
from gymwire_server.signing import Signer
from tests.failures import envs
from tests.failures.envs import RAISE
from tests.failures.support import (
    ENVS,
    REPEATED,
    assert_repeats,
    error_of,
    fall,
    fall_in,
    read,
    start_server,
)
from tests.support.servers import SNAPSHOT_KEY

FIXTURE = Path(__file__).with_name("fixtures") / "format1.failure"
OTHER_KEY = {"GYMWIRE_SNAPSHOT_KEY": "another key"}


def rewrite(path, envelope, record):
    """Writes a well-formed file, as someone could who lacks the key."""
    body = record.SerializeToString()
    envelope.zstd, envelope.size = compress(body), len(body)
    path.write_bytes(failure_files.pack(envelope.SerializeToString()))


@pytest.fixture
def plain(client, path):
    """A saved failure that needs no key."""
    error = fall(client.make("PlainWalk-v0"))
    error.save(path)
    return error


def test_the_first_format_still_replays(command):
    result = command("replay", FIXTURE, "--import", ENVS, GYMWIRE_SNAPSHOT_KEY=SNAPSHOT_KEY)
    assert result.status == REPEATED, result
    assert "the results of 3 operations matched" in result.out


@pytest.mark.parametrize("name", ["CopiedWalk", "DiaryWalk"])
def test_a_file_has_nothing_of_other_slots(client, path, name):
    words = [f"slot-{slot}-only" for slot in range(4)]
    pool = client.make_vec(f"{name}-v0", 4, env_kwargs=[{"note": word} for word in words])
    pool.reset(seed=1)
    pool.reset(seed=[7001, 7002, 7003, 7004], options=[{"title": word} for word in words])
    pool.set_attr("note", words)
    pool.step(np.array([0, 0, 0, 1]))
    fall_in(pool, 3).save(path)
    _, record = read(path)
    (block,) = Snapshot.FromString(record.checkpoint).blocks
    content = record.SerializeToString() + decompress(block.state.opaque.zstd)
    assert [word.encode() in content for word in words] == [False, False, False, True]
    for entry in record.entries:
        request = StreamRequest.FromString(entry.request)
        assert [decode(seed) for seed in request.reset.seeds] in ([], [7004])
    assert decode(request.step.actions).tolist() == [RAISE]


def test_a_file_has_one_row_of_a_batch(client, path):
    pool = client.make_vec("BatchedWalk-v0", 6)
    observations, _ = pool.reset(seed=1)
    for _ in range(9):
        pool.step(np.zeros(6, np.int64))
    fall_in(pool, 4).save(path, slot=4)
    (block,) = Snapshot.FromString(read(path)[1].checkpoint).blocks
    assert read_columns(block)["position"].tolist() == observations[4].tolist()


@pytest.mark.slow
def test_a_preset_keeps_its_secrets_and_replays_with_the_servers_settings(command, path, tmp_path):
    config = tmp_path / "gymwire.toml"
    config.write_text(
        f'imports = ["{ENVS}"]\nsnapshot_key = "{SNAPSHOT_KEY}"\ntoken = "a-token"\n'
        '[presets.walk]\nid = "PlainWalk-v0"\narguments = {note = "a-secret", length = 2}\n'
        'wrappers = ["RecordEpisodeStatistics"]\n'
    )
    with (
        start_server("--config", config, workers=1) as server,
        gymwire.connect(server.address, token="a-token") as client,
    ):
        env = client.make("walk")
        pool_id = env._inner._pool.parts[0].pool.id
        error = fall(env)
    error.save(path)
    content = path.read_bytes() + read(path)[1].SerializeToString() + pickle.dumps(error)
    for secret in ("a-secret", "a-token", SNAPSHOT_KEY, pool_id):
        assert secret.encode() not in content
    command("replay", path, GYMWIRE_SNAPSHOT_KEY=SNAPSHOT_KEY).assert_one_line(
        "'walk'", "--import", "--config"
    )
    assert_repeats(command("replay", path, "--config", config), error)


def test_opaque_state_opens_only_with_its_key(client, command, path, tmp_path):
    error = fall(client.make("CopiedWalk-v0"))
    error.save(path)
    refused = command("replay", path, "--import", ENVS, **OTHER_KEY)
    refused.assert_one_line(
        read(path)[0].key_id, "snapshot.key", "--snapshot-key-file", "GYMWIRE_SNAPSHOT_KEY"
    )
    (tmp_path / "key").write_text(f"{SNAPSHOT_KEY}\n")
    assert_repeats(
        command("replay", path, "--import", ENVS, "--snapshot-key-file", tmp_path / "key", **OTHER_KEY), error
    )


@pytest.mark.parametrize("name", ["PlainWalk", "Walk"])
def test_data_and_replays_need_no_key(client, replay, name):
    error = error_of(client.make(f"{name}-v0", note="new").reset, seed=1, options={"action": RAISE})
    assert_repeats(replay(error, **OTHER_KEY), error)
    error = fall(client.make(f"{name}-v0", note="new"))
    assert_repeats(replay(error, **OTHER_KEY), error)


def test_other_versions_stop_only_an_opaque_state(client, command, path):
    def replay_as_if_from_an_older_server(name):
        fall(client.make(f"{name}-v0", note="older")).save(path)
        _, record = read(path)
        checkpoint = Snapshot.FromString(record.checkpoint)
        record.origin.versions["gymnasium"] = checkpoint.blocks[0].origin.versions["gymnasium"] = "0.0"
        record.checkpoint = checkpoint.SerializeToString()
        path.write_bytes(failure_files.pack(seal(record.SerializeToString(), Signer(SNAPSHOT_KEY.encode()))))
        return command("replay", path, "--import", ENVS, GYMWIRE_SNAPSHOT_KEY=SNAPSHOT_KEY)

    result = replay_as_if_from_an_older_server("Walk")
    assert result.status == REPEATED
    assert "warning: the server had version 0.0 of gymnasium" in result.err
    replay_as_if_from_an_older_server("CopiedWalk").assert_one_line(
        "needs version 0.0 of gymnasium, but this machine"
    )


def test_a_changed_file_loses_its_signature(command, plain, path):
    envelope, record = read(path)
    del record.entries[0]
    rewrite(path, envelope, record)
    result = command("replay", path, "--import", ENVS, GYMWIRE_SNAPSHOT_KEY=SNAPSHOT_KEY)
    result.assert_one_line("signature does not hold")


class Marks:
    def __reduce__(self):
        return envs.untouchable, ()


def _name_a_module(envelope, record):
    record.spec.id = f"{ENVS}:untouchable"


def _name_a_wrapper(envelope, record):
    record.spec.wrappers.add(name=f"{ENVS}:untouchable")
    record.wrapper_paths.append(f"{ENVS}:untouchable")


def _name_a_function_as_a_class(envelope, record):
    record.spec.id = "local/untouchable-v0"
    record.definition_hashes[record.spec.id] = b""


def _bring_a_pickle(envelope, record):
    envelope.definitions.append(pickle.dumps(Marks()))
    record.spec.id = "local/Marks-v0"
    record.definition_hashes[record.spec.id] = hashlib.sha256(envelope.definitions[0]).digest()


def _name_a_file(envelope, record):
    ENCODER.arguments(record.spec.arguments, {"note": __file__})


def _call_a_private_method(envelope, record):
    record.entries[0].request = StreamRequest(call={"name": "__init__"}).SerializeToString()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (_name_a_module, "names a module"),
        (_name_a_wrapper, "does not allow the wrapper"),
        (_name_a_function_as_a_class, "was defined by the program"),
        (_bring_a_pickle, "opens only with the snapshot key"),
        (_name_a_file, "could name a file"),
        (_call_a_private_method, "is private"),
    ],
)
def test_a_strangers_file_runs_no_code_of_its_own(command, plain, path, tmp_path, change, words):
    envelope, record = read(path)
    change(envelope, record)
    rewrite(path, envelope, record)
    result = command("replay", path, "--import", ENVS, ENVS_MARK=str(tmp_path / "mark"), **OTHER_KEY)
    result.assert_one_line(words)
    assert not (tmp_path / "mark").exists()


def test_a_strangers_file_has_no_more_slots_than_a_client_may(client, replay):
    pool = client.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point")
    error = error_of(pool.reset, options={"low": 1, "high": 0})
    replay(error, GYMWIRE_MAX_SLOTS="2", **OTHER_KEY).assert_one_line("3 slots", "max_slots")
    assert_repeats(replay(error, GYMWIRE_MAX_SLOTS="2"), error)


def test_a_file_does_not_import_its_environment(command, plain, path):
    command("replay", path, GYMWIRE_SNAPSHOT_KEY=SNAPSHOT_KEY).assert_one_line("PlainWalk-v0", "--import")
    command("replay", path, "--import", "no_such_module").assert_one_line("cannot import 'no_such_module'")


def test_text_from_a_file_stays_text(command, plain, path):
    envelope, record = read(path)
    record.failure.message = record.failure.traceback = "\x1b[2J[bold]"
    rewrite(path, envelope, record)
    for result in (command("snapshot", path), command("replay", path, "--import", ENVS, **OTHER_KEY)):
        assert "\\x1b[2J[bold]" in result.out
        assert "\x1b" not in result.out + result.err


@pytest.mark.slow
def test_bad_files_get_clear_errors(client, command, plain, path, tmp_path):
    good = path.read_bytes()
    envelope, record = read(path)
    envelope.format_version = 2
    env = client.make("CartPole-v1")
    env.reset()
    gymwire.Archive(tmp_path / "states.archive").close()
    cases = {
        b"": "not a file that EnvError.save() wrote",
        env.snapshot().to_bytes(): "this is a snapshot",
        (tmp_path / "states.archive").read_bytes(): "this is an archive",
        b"SQLite format 3\0".ljust(100): "does not start with GYMWIRE FAILURE",
        good[:20]: "truncated",
        good[:-1]: "truncated",
        good[:60] + bytes([good[60] ^ 1]) + good[61:]: "damaged",
        failure_files.pack(b"\xff"): "altered",
        failure_files.pack(b""): "altered",
        failure_files.pack(envelope.SerializeToString()): "upgrade gymwire",
    }
    for content, words in cases.items():
        path.write_bytes(content)
        command("replay", path).assert_one_line(str(path), words)
    envelope.format_version, record.checkpoint = 1, b"\xff"
    rewrite(path, envelope, record)
    command("replay", path).assert_one_line("altered")
    command("replay", tmp_path / "missing").assert_one_line("No such file")
    command("replay", tmp_path).assert_one_line("directory")


def test_a_save_that_fails_leaves_the_old_file(plain, path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=path.name):
        plain.save(path)
    assert [(own, own.read_bytes()) for own in path.parent.iterdir()] == [(path, b"old")]
