"""The compose file, and a real Prometheus that watches servers started with its variables."""

import json
import os
import sys
import urllib.parse
from contextlib import ExitStack, suppress

import pytest
import yaml

import gymwire
from gymwire_server.settings import load_settings
from tests.deploy.programs import DEPLOY, attempt, find, free_port, own_loopback_address, run, running
from tests.deploy.support import Twins, dashboard_queries, fetch, metrics_address, stepped_directly
from tests.support.servers import ROOT, ServerProcess, eventually

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(300)]
CONFIG = ("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format=json")
SECRETS = {"GYMWIRE_TOKEN": "a token", "GYMWIRE_SNAPSHOT_KEY": "a key"}
SERVERS = ("server-a", "server-b")


@pytest.fixture(scope="module")
def services():
    return json.loads(run(*CONFIG, variables=SECRETS))["services"]


@pytest.fixture(scope="module")
def servers(services):
    with ExitStack() as stack:
        # They share one address, as their published ports do.
        started, host = [], own_loopback_address()
        for name in SERVERS:
            variables = services[name]["environment"].items()
            settings = {variable.removeprefix("GYMWIRE_").lower(): value for variable, value in variables}
            settings |= {"host": host, "workers": 1, "health_port": 0, "metrics_port": 0}
            started.append(stack.enter_context(ServerProcess(**settings)))
        yield started


@pytest.fixture
def twins(servers):
    addresses = [server.address for server in servers]
    with gymwire.connect(addresses, token="a token", timeout=60, transport="direct") as client:
        yield Twins(client)


@pytest.mark.parametrize("missing", SECRETS)
def test_there_is_no_default_secret(missing):
    result = attempt(*CONFIG, variables=SECRETS | {missing: ""})
    assert result.returncode and missing in result.stderr


def test_the_parts_fit_together(services):
    run("promtool", "check", "config", DEPLOY / "prometheus.yml")
    [job] = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())["scrape_configs"]
    assert services["prometheus"]["volumes"][0]["source"] == str(DEPLOY / "prometheus.yml")
    build = services["server-a"]["build"]
    assert (build["context"], build["dockerfile"]) == (str(ROOT), "deploy/Dockerfile")
    for name in SERVERS:
        settings = load_settings(None, services[name]["environment"], {})
        assert f"{name}:{settings.metrics_port}" in job["static_configs"][0]["targets"]
        assert services[name]["ports"][0]["target"] == settings.port
        assert int(services[name]["stop_grace_period"].removesuffix("s")) > settings.drain_seconds
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {"127.0.0.1"}


def test_each_direct_port_is_published_under_its_own_number(services, servers, twins):
    twins.step()
    for name, server in zip(SERVERS, servers, strict=True):
        published = {int(port["published"]): port["target"] for port in services[name]["ports"]}
        assert published[server.direct_port] == server.direct_port
        assert stepped_directly(server.address, "a token") == [True]
    everything = [port["published"] for service in services.values() for port in service["ports"]]
    assert len(set(everything)) == len(everything)


def test_the_health_check_tells_a_server_from_none(services):
    _, program, *arguments = services["server-a"]["healthcheck"]["test"]

    def check(port):
        program_path = os.path.join(os.path.dirname(sys.executable), program)
        return attempt(program_path, *arguments, variables={"GYMWIRE_HEALTH_PORT": str(port)}).returncode

    port = free_port()
    with ServerProcess(workers=1, health_port=port, token="a token"):
        assert check(port) == 0
    assert check(free_port()) != 0


def test_promtool_accepts_the_metrics(servers, twins):
    twins.step()
    text = fetch(f"http://{metrics_address(servers[0])}/metrics")
    assert "gymwire_steps_total" in text
    run("promtool", "check", "metrics", stdin=text)


def test_prometheus_has_data_for_every_dashboard_query(servers, twins, tmp_path):
    config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "1s"
    config["scrape_configs"][0]["static_configs"][0]["targets"] = list(map(metrics_address, servers))
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"

    def ask(query):
        for variable, value in {"$job": "gymwire", "$instance": ".+", "$__rate_interval": "5m"}.items():
            query = query.replace(variable, value)
        reply = fetch(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}")
        return [series["value"][1] for series in json.loads(reply)["data"]["result"]]

    def both_are_stepping():
        twins.step(1)
        with suppress(OSError):
            return len(ask("rate(gymwire_steps_total[5m]) > 0")) == 2

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with running([find("prometheus"), *flags], tmp_path / "prometheus.log", cwd=tmp_path):
        eventually(both_are_stepping, 120)
        assert ask("sum(gymwire_slots_used)") == ["8"]
        for query in dashboard_queries():
            assert set(ask(query)) - {"NaN"}, query
