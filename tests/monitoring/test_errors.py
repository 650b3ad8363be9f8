"""Errors of environments reach the log and `ListEvents`, once each."""

import json
import re

import numpy as np
import pytest

import gymwire
from gymwire.errors import UnknownPool
from tests.monitoring.envs import CRASH, HANG, QUIET, RAISE, SPEAK, TALKER
from tests.monitoring.support import Watcher, slot_of, start_server
from tests.support.servers import eventually


def errors(watcher):
    return [(slot_of(event), event.operation, event.type) for event in watcher.events("error")]


@pytest.mark.parametrize("transport", ["direct", "grpc"])
@pytest.mark.parametrize("threads", [False, True], ids=["list", "lanes"])
def test_an_error_is_logged_with_its_pool_slot_and_traceback(server, watcher, transport, threads):
    with gymwire.connect(server.address, transport=transport) as client:
        envs = client.make_vec(TALKER, 4, pool=gymwire.PoolOptions(thread_per_slot=threads))
        envs.reset()
        with pytest.raises(gymwire.EnvError):
            envs.step(np.array([QUIET, QUIET, QUIET, RAISE]))
        with pytest.raises(gymwire.InvalidRequest, match="failed earlier"):
            envs.step(np.zeros(4, int))
        pool, (event,) = watcher.pool(), watcher.events()
    assert pool.errors == 1
    assert errors(watcher) == [(3, "step", "KeyError")]
    assert (event.pool_label, event.environment_id, event.text) == (pool.label, TALKER, "'cursed'")
    assert 'raise KeyError("cursed")' in event.traceback
    logged = (
        f"warning [pool {pool.label} slot 3] {TALKER} failed in step: KeyError: 'cursed'\n    | Traceback"
    )
    assert server.log().count(logged) == 1


def test_errors_of_every_operation_outlive_their_pools(client, watcher):
    with pytest.raises(gymwire.EnvError):
        client.make(TALKER, on_build=RAISE)
    with pytest.raises(gymwire.InvalidRequest):
        client.make(TALKER, misspelt=1)
    with client.make(TALKER, pool=gymwire.PoolOptions(snapshot_method="copy")) as env:
        with pytest.raises(gymwire.EnvError):
            env.reset(options={"act": RAISE})
        env.reset()
        with pytest.raises(gymwire.EnvError):
            env.call("act", RAISE)
        with pytest.raises(gymwire.EnvError):
            env.rollout(env.snapshot(), [[RAISE]])
        with pytest.raises(gymwire.EnvError):
            env.step(RAISE)
    assert not watcher.pools()
    assert errors(watcher) == [
        (0, "build", "KeyError"),
        (0, "build", "TypeError"),
        (0, "reset", "KeyError"),
        (0, "call", "KeyError"),
        (None, "rollout", "KeyError"),
        (0, "step", "KeyError"),
    ]


@pytest.mark.slow
def test_crashes_and_hangs_count_once_and_keep_the_last_words():
    with (
        start_server(workers=1, step_timeout=2) as server,
        Watcher(server.address) as watcher,
        gymwire.connect(server.address) as client,
    ):
        envs = client.make_vec(TALKER, 2)
        for action in (CRASH, HANG):
            envs.reset()
            with pytest.raises(gymwire.EnvError):
                envs.step(np.array([QUIET, action]))
        assert watcher.pool().errors == 2
        with pytest.raises(gymwire.EnvError):
            client.make(TALKER, on_build=CRASH)
        assert errors(watcher) == [
            (1, "step", "WorkerCrash"),
            (1, "step", "StepTimeout"),
            (0, "build", "WorkerCrash"),
        ]
        assert [event.text for event in watcher.events()[:2]] == [
            "last words",
            "its worker was killed by SIGSEGV",
        ]


@pytest.mark.slow
def test_a_flood_of_errors_is_counted_and_the_log_says_how_many_it_left_out(server, client, watcher):
    envs = client.make_vec(TALKER, 50)
    envs.reset()
    with pytest.raises(gymwire.EnvError):
        envs.step(np.full(50, RAISE))
    pool = watcher.pool()
    assert (pool.errors, len(errors(watcher))) == (50, 10)
    eventually(lambda: watcher.events("log"))
    assert f"[pool {pool.label}] errors came too fast to log: 40 left out" in server.log()
    assert len(re.findall(rf"\[pool {re.escape(pool.label)} slot \d+\]", server.log())) == 10


@pytest.mark.slow
def test_a_tenant_sees_only_its_own_and_the_json_log_has_the_labels():
    tokens = {"ada": "the token of ada", "bob": "the token of bob"}
    tenants = json.dumps({name: {"token": token} for name, token in tokens.items()})
    with (
        start_server(workers=1, tenants=tenants, log_format="json") as server,
        Watcher(server.address, tokens["ada"]) as ada,
        Watcher(server.address, tokens["bob"]) as bob,
        gymwire.connect(server.address, token=tokens["ada"]).make(TALKER) as adas,
        gymwire.connect(server.address, token=tokens["bob"]).make(TALKER) as bobs,
    ):
        for env in (adas, bobs):
            env.reset()
            env.step(SPEAK)
        with pytest.raises(gymwire.EnvError):
            adas.step(RAISE)
        label = ada.pool().label
        assert [(event.number, event.source) for event in ada.events()] == [(1, "stdout"), (2, "error")]
        assert [(event.number, event.pool_label) for event in bob.events()] == [(1, bob.pool().label)]
        with pytest.raises(UnknownPool):
            bob.ask(peek={"pool_label": label})
        (worker,) = bob.ask(list_pools={}).workers
        assert (worker.slots, worker.pool_labels) == (1, [bob.pool().label])
        assert not worker.HasField("memory_bytes")
        assert not worker.HasField("cpu_seconds")
        records = [json.loads(line) for line in server.log().splitlines()]
    own = [record for record in records if record.get("pool") == label]
    assert [(record["slot"], record["environment"], record["source"]) for record in own] == [
        (0, TALKER, "stdout"),
        (0, TALKER, "error"),
    ]
    assert own[0]["message"] == "at step 1"
    assert "Traceback" in own[1]["message"]
