"""Checks that several deployment tests share."""

import io
import json
import re
import subprocess
import tarfile
import urllib.request

import grpc
import gymnasium
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from gymwire.v1 import service_pb2, service_pb2_grpc
from tests.deploy.programs import DEPLOY
from tests.support.equality import assert_same
from tests.support.release import RELEASE
from tests.support.servers import ROOT

CHART = DEPLOY / "helm" / "gymwire"
DASHBOARD = CHART / "dashboards" / "gymwire.json"


def released_chart(folder):
    """Unpacks the last release's chart, and gives its path."""
    command = ["git", "archive", RELEASE, "deploy/helm"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder / CHART.relative_to(ROOT)


def stepped_directly(address, token, credentials=None, name=None):
    """The server's word, for each of its pools, on whether the last step came over the direct path."""
    options = [("grpc.enable_http_proxy", 0)]
    if credentials is None:
        channel = grpc.insecure_channel(address, options)
    else:
        channel = grpc.secure_channel(
            address, credentials, [*options, ("grpc.ssl_target_name_override", name)]
        )
    with channel:
        reply = service_pb2_grpc.GymwireServiceStub(channel).ListPools(
            service_pb2.ListPoolsRequest(), metadata=[("authorization", f"Bearer {token}")], timeout=20
        )
    return [pool.direct for pool in reply.pools]


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as response:
        return response.read().decode()


def metrics_address(server):
    return re.search(r"metrics on ([\d.:]+)", server.log())[1]


def scrape(address):
    """The value of each series, keyed by its name followed by its labels' values."""
    families = text_string_to_metric_families(fetch(f"http://{address}/metrics"))
    return {
        (sample.name, *sample.labels.values()) if sample.labels else sample.name: sample.value
        for family in families
        for sample in family.samples
    }


def dashboard_queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def health(address, service=""):
    """What a kubelet would be told: it asks in plaintext, with no token."""
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            request = health_pb2.HealthCheckRequest(service=service)
            reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=5)
        except grpc.RpcError as error:
            return error.code().name
    return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)


class Twins:
    """Remote CartPoles that are compared with local ones at every step."""

    def __init__(self, client, count=8):
        self.remote = client.make_vec("CartPole-v1", count)
        self.local = gymnasium.make_vec("CartPole-v1", count, vectorization_mode="sync")
        self.random = np.random.default_rng(0)
        assert_same(self.remote.reset(seed=1), self.local.reset(seed=1))

    def step(self, times=20):
        for _ in range(times):
            actions = self.random.integers(2, size=self.local.num_envs)
            assert_same(self.remote.step(actions), self.local.step(actions))
