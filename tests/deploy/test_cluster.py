"""The chart against a real API server, and its pods as real servers."""

import copy
import json
import re
import signal
from contextlib import ExitStack

import grpc
import psutil
import pytest

import gymwire
from tests.deploy.cluster import Cluster, Namespace
from tests.deploy.pods import Pod
from tests.deploy.programs import DEPLOY, own_loopback_address
from tests.deploy.support import CHART, Twins, released_chart, scrape, stepped_directly
from tests.support.equality import assert_same
from tests.support.proxy import Proxy
from tests.support.servers import eventually

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(600)]
SECRETS = ("gymwire-token", "gymwire-snapshot-key")
PRESET = """
[presets.short]
id = "my/Corridor-v0"
arguments = { length = 3 }
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")).started() as started:
        yield started


def test_install_upgrade_and_reinstall_keep_the_secrets(cluster):
    namespace = Namespace(cluster, "plain")
    notes = namespace.release("install")
    assert "GYMWIRE_ADDRESS=gymwire.plain.svc:50051" in notes
    assert "port-forward deployment/gymwire 50051 50053\n" in notes
    namespace.pods(2)
    secrets = [namespace.secret(name) for name in SECRETS]
    token, key = secrets[0]["token"], secrets[1]["snapshot-key"]
    assert len(token) == len(key) == 48 and token != key
    [template] = re.findall(r"go-template='(.*)'", notes)
    assert namespace.run("kubectl", "get", "secret", SECRETS[0], f"--output=go-template={template}") == token

    # The controllers agree that the Service and the budget select the pods.
    assert namespace.get("service", "gymwire")["spec"]["clusterIP"] == "None"
    eventually(lambda: namespace.get("poddisruptionbudget", "gymwire")["status"]["expectedPods"] == 2, 60)

    namespace.release("upgrade", image={"tag": "next"})
    images = sorted(pod["spec"]["containers"][0]["image"] for pod in namespace.pods(3))
    assert images == ["gymwire:0.1.0", "gymwire:0.1.0", "gymwire:next"]
    assert [namespace.secret(name) for name in SECRETS] == secrets

    namespace.run("helm", "rollback", "gymwire")
    assert [namespace.secret(name) for name in SECRETS] == secrets
    namespace.run("helm", "uninstall", "gymwire")
    namespace.release("install")
    assert [namespace.secret(name) for name in SECRETS] == secrets


def test_an_upgrade_that_reuses_the_last_release_s_values_opens_the_direct_port(cluster, tmp_path):
    namespace = Namespace(cluster, "reused")
    flags = ["--set=replicas=1,settings.workers=1,externalService.enabled=true"]
    namespace.run("helm", "install", "gymwire", released_chart(tmp_path), *flags)
    [old] = namespace.pods(1)
    namespace.run("helm", "upgrade", "gymwire", CHART, "--reuse-values")
    for service in namespace.list("services"):
        assert (50053, "direct") in [(port["port"], port["targetPort"]) for port in service["spec"]["ports"]]

    [new] = [pod for pod in namespace.pods(2) if pod["metadata"]["name"] != old["metadata"]["name"]]
    token = namespace.secret("gymwire-token")["token"]
    with Pod(namespace, new, tmp_path).started() as pod:
        assert pod.probe("readiness") == "SERVING"
        with gymwire.connect(pod.address("grpc"), token=token, timeout=60, transport="direct") as client:
            twins = Twins(client)
            twins.step()
            assert stepped_directly(pod.address("grpc"), token) == [True]


def test_with_direct_off_a_pod_listens_on_no_direct_port(cluster, tmp_path):
    namespace = Namespace(cluster, "indirect")
    notes = namespace.release("install", replicas=1, settings={"direct": False, "workers": 1})
    assert "50053" not in notes
    token = namespace.secret("gymwire-token")["token"]
    with Pod(namespace, namespace.pods(1)[0], tmp_path).started() as pod:
        [front] = psutil.Process(pod.process.pid).children()
        assert {own.laddr.port for own in front.net_connections() if own.status == "LISTEN"} == {
            50051,
            50052,
            9464,
        }
        with gymwire.connect(pod.address("grpc"), token=token, timeout=60, transport="auto") as client:
            twins = Twins(client)
            twins.step()
            assert stepped_directly(pod.address("grpc"), token) == [False]


def test_behind_a_balancer_a_client_steps_directly_only_where_it_reaches_its_own_pod(cluster, tmp_path):
    namespace = Namespace(cluster, "balanced")
    namespace.release("install", settings={"workers": 1}, externalService={"enabled": True})
    ports = {
        port["targetPort"]: port["port"]
        for port in namespace.get("service", "gymwire-external")["spec"]["ports"]
    }
    token = namespace.secret("gymwire-token")["token"]
    with ExitStack() as stack:
        own, other = (
            stack.enter_context(Pod(namespace, pod, tmp_path).started()) for pod in namespace.pods(2)
        )
        host = own_loopback_address()
        front, direct = (
            stack.enter_context(Proxy(pod.address(name), host=host, port=ports[name], direct=False))
            for name, pod in (("grpc", own), ("direct", other))
        )
        with pytest.raises(gymwire.Unavailable, match="direct port"):
            gymwire.connect(front.address, token=token, timeout=2, transport="direct").make("CartPole-v1")

        twins = Twins(
            stack.enter_context(gymwire.connect(front.address, token=token, timeout=60, transport="auto"))
        )
        twins.step()
        assert direct.connections and stepped_directly(own.address("grpc"), token) == [False]

        direct.targets = [own.address("direct")]
        eventually(lambda: twins.step(1) or stepped_directly(own.address("grpc"), token) == [True], 60)
        direct.lead_to(other.address("direct"))
        twins.step()
        assert stepped_directly(own.address("grpc"), token) == [False]


def test_a_pod_from_the_template_is_admitted_and_a_looser_one_is_not(cluster):
    namespace = Namespace(cluster, "admission")
    namespace.release("install", replicas=0)
    template = namespace.get("deployment", "gymwire")["spec"]["template"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "by-hand"}, "spec": template["spec"]}
    namespace.create(pod)
    assert pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]

    looser = copy.deepcopy(pod)
    looser["metadata"] = {"name": "looser", "namespace": namespace.name}
    del looser["spec"]["securityContext"]["seccompProfile"]
    refusal = cluster.attempt("kubectl", "create", "--filename=-", stdin=json.dumps(looser))
    assert refusal.returncode and 'violates PodSecurity "restricted' in refusal.stderr


@pytest.mark.parametrize("server_side", ["true", "false"])
def test_no_upgrade_with_autoscaling_changes_the_number_of_pods(cluster, server_side):
    namespace = Namespace(cluster, f"autoscaled-{server_side}")

    def release(verb, *settings):
        namespace.run("helm", verb, "gymwire", CHART, f"--server-side={server_side}", *settings)
        return namespace.get("deployment", "gymwire")["spec"]["replicas"]

    assert release("install", "--set=replicas=4") == 4
    assert release("upgrade", "--set=autoscaling.enabled=true") == 4
    # As the autoscaler would.
    namespace.run("kubectl", "scale", "deployment", "gymwire", "--replicas=6")
    assert release("upgrade", "--set=autoscaling.enabled=true,autoscaling.minReplicas=3") == 6


def test_every_option_is_accepted(cluster):
    namespace = Namespace(cluster, "everything")
    namespace.create(_service_monitor_kind())
    namespace.run("kubectl", "wait", "--for=condition=Established", "crd", "--all", "--timeout=60s")
    namespace.run("kubectl", "create", "serviceaccount", "envs")
    namespace.run("kubectl", "create", "priorityclass", "batch", "--value=10")
    term = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["cpu"]}]}
    placement = {
        "nodeSelector": {"kubernetes.io/arch": "amd64"},
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        },
        "topologySpreadConstraints": [
            {"topologyKey": "zone", "maxSkew": 2, "whenUnsatisfiable": "ScheduleAnyway"}
        ],
        "priorityClassName": "batch",
        "serviceAccountName": "envs",
    }
    namespace.release(
        "install",
        **placement,
        tolerations=[{"key": "spot", "operator": "Exists"}],
        image={"digest": "sha256:" + "a" * 64, "pullSecrets": ["registry"]},
        resources={"requests": {"cpu": "1500m"}, "limits": {"cpu": None}},
        token={"existingSecret": "ours"},
        snapshotKey={"existingSecret": "ours"},
        tenants={"existingSecret": "teams"},
        tls={"existingSecret": "tls", "requireClientCertificates": True},
        envFrom=[{"configMapRef": {"name": "more"}}],
        maxSurge="50%",
        autoscaling={"enabled": True, "targetSlots": 256},
        externalService={"enabled": True, "loadBalancerSourceRanges": ["192.0.2.0/24"]},
        networkPolicy={"egress": [{"ports": [{"port": 53, "protocol": "UDP"}]}]},
        serviceMonitor={"enabled": True, "labels": {"release": "monitoring"}},
        dashboard={"enabled": True},
        podLabels={"team": "rl"},
        podAnnotations={"note": "yes"},
    )
    [pod] = namespace.pods(1)
    assert {name: pod["spec"][name] for name in placement} == placement
    assert {"key": "spot", "operator": "Exists"} in pod["spec"]["tolerations"]
    assert [secret for secret in namespace.list("secrets") if secret["type"] == "Opaque"] == []

    metrics = namespace.get("horizontalpodautoscaler", "gymwire")["spec"]["metrics"]
    assert [metric["type"] for metric in metrics] == ["Resource", "Pods"]
    monitor = namespace.get("servicemonitor", "gymwire")["spec"]
    selector = ",".join(f"{name}={value}" for name, value in monitor["selector"]["matchLabels"].items())
    [scraped] = namespace.get("services", f"--selector={selector}")["items"]
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in scraped["spec"]["ports"]]
    for service in namespace.list("services"):
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert json.loads(namespace.get("configmap", "gymwire-dashboard")["data"]["gymwire.json"])["panels"]


def _service_monitor_kind():
    """The Prometheus Operator's kind by name only: this API server cannot check its fields."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def test_the_pods_serve_and_hand_their_slots_over_at_an_upgrade(cluster, tmp_path):
    namespace, authority = Namespace(cluster, "serving"), cluster.authority
    name = "gymwire.serving.svc"
    cert, key = authority.issue(name)
    files = [
        f"--from-file={pair}" for pair in (f"tls.crt={cert}", f"tls.key={key}", f"ca.crt={authority.cert}")
    ]
    namespace.run("kubectl", "create", "secret", "generic", "tls", *files)
    namespace.run("kubectl", "create", "configmap", "envs", f"--from-file={DEPLOY}/own-envs/my_envs.py")
    values = {
        "tls": {"existingSecret": "tls", "requireClientCertificates": True},
        "imports": ["my_envs"],
        "allowWrappers": ["minigrid.wrappers:ImgObsWrapper"],
        "settings": {"workers": 1, "max_slots": 64},
        "config": PRESET,
        "env": [{"name": "PYTHONPATH", "value": "/envs"}],
        "volumes": [{"name": "envs", "configMap": {"name": "envs"}}],
        "volumeMounts": [{"name": "envs", "mountPath": "/envs"}],
    }
    namespace.release("install", **values)
    manifests = namespace.pods(2)
    token = namespace.secret("gymwire-token")["token"]
    actor_cert, actor_key = authority.issue("actor")
    tls = gymwire.Tls(authority.cert, actor_cert, actor_key, server_name=name)
    credentials = grpc.ssl_channel_credentials(
        *(path.read_bytes() for path in (authority.cert, actor_key, actor_cert))
    )

    with ExitStack() as stack:
        old = [stack.enter_context(Pod(namespace, manifest, tmp_path).started()) for manifest in manifests]
        assert {pod.probe(kind) for pod in old for kind in ("readiness", "liveness")} == {"SERVING"}
        with pytest.raises(gymwire.Denied):
            gymwire.connect(old[0].address("grpc"), token="wrong", tls=tls).make("CartPole-v1")
        with pytest.raises(gymwire.GymwireError):
            anonymous = gymwire.Tls(authority.cert, server_name=name)
            gymwire.connect(old[0].address("grpc"), token=token, tls=anonymous, timeout=1).make("CartPole-v1")

        with gymwire.connect(old[0].address("grpc"), token=token, tls=tls, timeout=60) as client:
            grid = client.make("MiniGrid-Empty-5x5-v0", wrappers=values["allowWrappers"])
            assert grid.reset(seed=0)[0].shape == (7, 7, 3)
            env = client.make("short")
            assert env.observation_space.n == 3
            env.reset(seed=5)
            snapshot, expected = env.snapshot(), env.step(1)

        # A change to the config alone must replace the pods.
        namespace.release("upgrade", **values | {"config": "step_timeout = 90\n" + PRESET})
        known = {manifest["metadata"]["name"] for manifest in manifests}
        [surge] = [pod for pod in namespace.pods(3) if pod["metadata"]["name"] not in known]
        new = Pod(namespace, surge, tmp_path)
        addresses = [pod.address("grpc") for pod in (*old, new)]
        client = stack.enter_context(
            gymwire.connect(addresses, token=token, tls=tls, timeout=60, transport="direct")
        )
        twins = Twins(client)
        twins.step()
        assert [scrape(pod.address("metrics"))["gymwire_slots_used"] for pod in old] == [4, 4]
        assert [stepped_directly(pod.address("grpc"), token, credentials, name) for pod in old] == [
            [True]
        ] * 2

        stack.enter_context(new.started())
        for pod in old:
            pod.process.send_signal(signal.SIGTERM)
            eventually(lambda pod=pod: twins.step(1) or pod.process.poll() is not None, 90)
            assert pod.process.returncode == 0
            assert "stopping with 0 pools left" in pod.log.read_text()
            for line in pod.log.read_text().splitlines():
                assert line.startswith("listening on ") or json.loads(line)["level"] != "error"
        twins.step()
        assert scrape(new.address("metrics"))["gymwire_slots_used"] == 8
        assert set(stepped_directly(new.address("grpc"), token, credentials, name)) == {True}

        env = client.make("short")
        env.restore(snapshot)
        assert_same(env.step(1), expected)
        client.close()
