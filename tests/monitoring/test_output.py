"""What environments print and log is labelled with its pool and slot."""

import subprocess
import sys

import numpy as np
import pytest

import gymwire
from gymwire.v1.monitoring_pb2 import Event
from gymwire_server.front.event_store import EventStore
from tests.monitoring.envs import ASYNC_TALKER, MEDDLER, QUIET, RAISE, SPEAK, TALKER
from tests.monitoring.support import Watcher, start_server
from tests.support.servers import ROOT, eventually


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        (TALKER, {}),
        (TALKER, {"keeps_stdout": True}),
        (TALKER, {"pool": gymwire.PoolOptions(thread_per_slot=True)}),
        (ASYNC_TALKER, {}),
    ],
    ids=["list", "kept stream", "threads", "async"],
)
def test_a_print_carries_its_pool_and_slot(server, client, watcher, env_id, options):
    envs = client.make_vec(env_id, 4, on_build=SPEAK, **options)
    assert sorted(watcher.printed()) == [(slot, "at step 0") for slot in range(4)]
    envs.reset()
    envs.step(np.array([QUIET, SPEAK, QUIET, QUIET]))
    envs.step(np.array([QUIET, QUIET, QUIET, SPEAK]))
    assert watcher.printed()[4:] == [(1, "at step 1"), (3, "at step 2")]
    assert f"info    [pool {watcher.pool().label} slot 3 stdout] at step 2\n" in server.log()


@pytest.mark.slow
def test_an_environment_that_meddles_with_stdout_mixes_up_no_lines():
    cases = [
        ("close", "build"),
        ("put back", "build"),
        ("wrap", "build"),
        ("wrap", "reset"),
        ("detach", "build"),
    ]
    with start_server(workers=1) as server, gymwire.connect(server.address) as client:
        for how, when in cases:
            with Watcher(server.address) as watcher:
                meddler, neighbour = client.make(MEDDLER, how=how, when=when), client.make(TALKER)
                meddler.reset()
                meddler.step(SPEAK)
                neighbour.call("say", "next door\n", None)
                first, second = (pool.label for pool in watcher.pools())
                lines = [(event.pool_label, event.text) for event in watcher.events("stdout")]
                assert lines == [(first, "at step 1"), (second, "next door")], (how, when)


def test_records_and_warnings_are_labelled_and_native_output_still_appears(server, client, watcher):
    env = client.make(TALKER)
    env.call("speak_in_every_way")
    stderr, record, warning = watcher.events()
    assert (stderr.source, stderr.text) == ("stderr", "to stderr")
    assert (record.source, record.type, record.text) == ("log", "error", "1 records")
    assert (warning.source, warning.type) == ("log", "warning")
    assert "UserWarning: a warning from" in warning.text
    assert f"error   [pool {watcher.pool().label} slot 0] 1 records\n" in server.log()
    assert "\nstraight to the descriptor\n" in server.log()


def test_threads_and_children_of_an_environment_print_without_a_label(server, client, watcher):
    env = client.make(TALKER)
    assert env.call("speak_from_elsewhere") == 0
    assert "[stdout] from a child\n" in server.log()
    assert "[stdout] from a thread\n" in server.log()
    assert not watcher.events()


@pytest.mark.parametrize(
    ("pieces", "lines"),
    [
        (["one ", "line\n  two\n\n"], ["one line", "  two", ""]),
        (["flushed", None, "\n", "next\r\n"], ["flushed", "next"]),
        (["\r1%", None, "\r2%", None], ["1%", "2%"]),
        ([b"caf\xc3", b"\xa9 \xff\n"], ["café \\xff"]),
        (["\x1b[1;31mred\x1b[0m\t\x1b]0;title\x07\0\u202e\n"], ["red     \\x1b]0;title\\x07\\x00\\u202e"]),
    ],
    ids=["partial", "flushed", "progress", "bytes", "control"],
)
def test_output_becomes_plain_lines(server, client, watcher, pieces, lines):
    env = client.make(TALKER)
    for piece in pieces:
        env.call("say", piece)
    assert [text for _, text in watcher.printed()] == lines
    assert f"slot 0 stdout] {lines[0]}\n" in server.log()


def test_unfinished_lines_of_slots_stay_apart_and_appear_at_the_end(client, watcher):
    with client.make_vec(TALKER, 2, pool=gymwire.PoolOptions(shards=1)) as envs:
        envs.call("say", "un")
        envs.call("say", "finished")
        assert not watcher.printed()
    eventually(lambda: watcher.printed() == [(0, "unfinished"), (1, "unfinished")])


def test_a_huge_line_is_whole_in_the_log_and_cut_in_the_events(server, client, watcher):
    env = client.make(TALKER)
    env.call("say", "¤" * 100_000)
    assert server.log().count("¤") == 100_000
    assert {len(text) for _, text in watcher.printed()} == {2004}


def test_a_flood_is_whole_in_the_log_and_pushes_out_nothing_else(server, client, watcher):
    calm, loud = client.make(TALKER), client.make(TALKER)
    calm.call("act", SPEAK)
    with pytest.raises(gymwire.EnvError):
        loud.call("act", RAISE)
    loud.call("flood", 5000)
    assert server.log().count("stdout] flood ") == 5000
    events = watcher.events()
    assert [event.text for event in events[:2]] == ["at step 0", "'cursed'"]
    assert len(events) <= 502
    assert "the server's log has every one" in watcher.events("log")[0].text


def test_a_full_store_takes_from_the_largest_pool_and_forgets_old_closed_ones():
    store = EventStore(most_for_a_pool=1000, max_bytes=50_000)
    store.add(Event(number=1, pool_label="calm", text="kept"))
    for number in range(2, 1000):
        store.add(Event(number=number, pool_label=f"loud{number % 3}", text="x" * 500))
    kept = dict(store.after(0))
    assert {1, 997, 998, 999} <= kept.keys()
    assert sum(map(len, kept.values())) <= 50_000
    for number in range(1000, 1150):
        store.add(Event(number=number, pool_label=str(number)))
        store.note_closed(str(number))
    assert sorted(dict(store.after(999))) == list(range(1050, 1150))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"pool": gymwire.PoolOptions(snapshot_method="replay")},
        {"pool": gymwire.PoolOptions(snapshot_method="replay", thread_per_slot=True)},
        {"keeps_stdout": True},
    ],
    ids=["replay", "replay in a lane", "kept stream"],
)
def test_trials_and_restores_repeat_no_line(server, client, watcher, options):
    env = client.make(TALKER, harmless=True, **options)
    env.reset(seed=0)
    env.step(SPEAK)
    saved = env.snapshot(verify=True)
    env.step(SPEAK)
    env.restore(saved)
    env.step(SPEAK)
    assert watcher.printed() == [(0, "at step 1"), (0, "at step 2"), (0, "at step 2")]
    assert server.log().count(f"[pool {watcher.pool().label} slot 0 stdout]") == 3


@pytest.mark.slow
def test_a_guest_labels_its_prints():
    pool = gymwire.PoolOptions(python=sys.executable)
    with (
        gymwire.serve(workers=1) as server,
        Watcher(server.address) as watcher,
        gymwire.make_vec(
            "tests.monitoring.envs:Meddler", 3, how="wrap", when="build", address=server.address, pool=pool
        ) as envs,
    ):
        envs.reset(seed=0)
        envs.step(np.array([SPEAK, QUIET, SPEAK]))
        envs.restore(envs.snapshot())
        envs.call("say", "in ", b"a call\n")
        assert watcher.printed() == [
            (0, "at step 1"),
            (2, "at step 1"),
            *((n, "in a call") for n in range(3)),
        ]


@pytest.mark.slow
def test_the_embedded_server_shows_prints_and_leaves_errors_to_the_program():
    script = f"""
import contextlib, gymwire
from tests.monitoring.envs import Talker
with gymwire.make(Talker) as env, contextlib.suppress(gymwire.EnvError):
    env.reset()
    env.step({SPEAK})
    env.step({RAISE})
"""
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=60, check=True
    )
    assert "slot 0 stdout] at step 1\n" in ran.stderr
    assert "cursed" not in ran.stderr
