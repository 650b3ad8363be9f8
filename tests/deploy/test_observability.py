"""Metrics, JSON logs, probes and signals of a real server."""

import json
import re
import signal
import sys

import psutil
import pytest

import gymwire
from tests.deploy.programs import running
from tests.deploy.support import Twins, dashboard_queries, health, metrics_address, scrape
from tests.support.servers import ServerProcess, eventually, is_running

WATCHED = {"workers": 1, "metrics_port": 0, "health_port": 0, "log_format": "json", "max_slots": 20}


@pytest.fixture(scope="module")
def server():
    with ServerProcess(**WATCHED, token="a-secret-token") as process:
        process.metrics = metrics_address(process)
        process.at_start = scrape(process.metrics)
        yield process


@pytest.fixture
def client(server):
    with gymwire.connect(server.address, token="a-secret-token", timeout=60) as connected:
        yield connected
    eventually(lambda: scrape(server.metrics)["gymwire_pools"] == 0)


def test_the_dashboard_uses_every_metric_and_each_exists_from_the_start(server):
    used = set(re.findall(r"(\w+)\{", " ".join(dashboard_queries())))
    exported = {key if isinstance(key, str) else key[0] for key in server.at_start}
    assert used <= exported

    def families(names):
        return {re.sub("_(bucket|count|sum)$", "", name) for name in names if name.startswith("gymwire_")}

    assert families(used) == families(exported)


def test_metrics_count_what_happened(server, client):
    before = scrape(server.metrics)
    twins = Twins(client)
    twins.step(5)
    kept = twins.remote.snapshot(keep="server")
    after = scrape(server.metrics)

    def growth(key):
        return after[key] - before[key]

    assert growth("gymwire_steps_total") == 40
    assert growth(("gymwire_request_seconds_count", "step")) == growth("gymwire_queue_seconds_count") == 5
    assert 0 < growth("gymwire_queue_seconds_sum") < growth(("gymwire_request_seconds_sum", "step"))
    assert [after[f"gymwire_{name}"] for name in ("pools", "slots_used", "slots_free")] == [1, 8, 12]
    assert after["gymwire_snapshots"] == 1 and after["gymwire_snapshot_bytes"] > 0
    twins.remote.restore(kept)


def test_a_crash_is_counted_and_logged_as_json(server, client):
    twins = Twins(client)
    [worker] = server.workers()
    worker.kill()
    twins.step(5)
    after = scrape(server.metrics)
    assert after["gymwire_worker_restarts_total", "crash"] == after["gymwire_recoveries_total", "exact"] == 1
    assert after["gymwire_recoveries_total", "lost"] == 0

    records = [json.loads(line) for line in server.log().splitlines()]
    assert all(record.keys() >= {"time", "level", "message"} for record in records)
    assert any(record["level"] != "info" and "worker" in record["message"] for record in records)
    assert "a-secret-token" not in server.log()


def test_clients_cannot_add_series(server, client):
    def misbehave(name):
        with pytest.raises(gymwire.InvalidRequest):
            client.make(f"{name}-v0")
        with client.make("CartPole-v1") as env, pytest.raises(AttributeError):
            env.get_wrapper_attr(name)

    misbehave("first")
    known = scrape(server.metrics).keys()
    for number in range(5):
        misbehave(f"other{number}")
    after = scrape(server.metrics)
    assert after.keys() == known
    assert sum(value for key, value in after.items() if key[0] == "gymwire_errors_total") >= 12


def test_a_draining_server_is_alive_but_not_ready():
    with ServerProcess(**WATCHED, token="t", drain_seconds=90) as server:
        probes = re.search(r"health checks on ([\d.:]+)", server.log())[1]
        assert health(probes) == health(probes, "liveness") == "SERVING"
        # With no other server to move to, this pool holds the drain open.
        with gymwire.connect(server.address, token="t", timeout=60) as client:
            client.make("CartPole-v1").reset(seed=0)
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: health(probes) == "NOT_SERVING")
            assert health(probes, "liveness") == "SERVING"
            assert scrape(metrics_address(server))["gymwire_draining"] == 1
        assert server.process.wait(60) == 0


def test_sigterm_does_not_wait_for_a_slow_import(tmp_path):
    (tmp_path / "slow.py").write_text("import time\nprint('importing', flush=True)\ntime.sleep(100)")
    command = [sys.executable, "-m", "gymwire_server", "serve", "--port=0", "--workers=1", "--import=slow"]
    log = tmp_path / "log"
    with running(command, log, cwd=tmp_path) as process:
        eventually(lambda: "importing" in log.read_text(), 60)
        [worker] = psutil.Process(process.pid).children()
        process.terminate()
        assert process.wait(30) == 0
        assert not is_running(worker)
        assert "listening on" not in log.read_text() and "Traceback" not in log.read_text()
