"""What the chart renders, and what it refuses."""

import json
import re
import shutil

import pytest
import yaml

from gymwire_server.front.listener import check_exposure
from gymwire_server.settings import Settings, load_settings, tomllib
from tests.deploy.programs import DEPLOY, attempt, run
from tests.deploy.support import CHART, released_chart
from tests.support.servers import ROOT

pytestmark = pytest.mark.deploy
TEMPLATE = ("helm", "template", "test", CHART, "--kube-version=1.30.0", "--values=-")


def documents_of(values, chart=CHART):
    command = [chart if word == CHART else word for word in TEMPLATE]
    return [document for document in yaml.safe_load_all(run(*command, stdin=json.dumps(values))) if document]


def render(**values):
    return {document["kind"]: document for document in documents_of(values)}


def pod_of(**values):
    return render(**values)["Deployment"]["spec"]["template"]["spec"]


def variables_of(pod):
    return {
        entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in pod["containers"][0]["env"]
    }


def settings_of(pod):
    texts = {name: value if isinstance(value, str) else name for name, value in variables_of(pod).items()}
    return load_settings(None, texts, {})


def test_lint():
    run("helm", "lint", "--strict", CHART)


def test_versions_follow_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    for path in (DEPLOY / "compose.yaml", DEPLOY / "own-envs/Dockerfile"):
        assert f"gymwire:{version}\n" in path.read_text()


def test_the_pod_runs_what_the_image_does():
    text, pod = (DEPLOY / "Dockerfile").read_text(), pod_of()
    entrypoint, command = map(json.loads, re.findall(r"^(?:ENTRYPOINT|CMD) (.*)", text, re.MULTILINE))
    assert pod["containers"][0]["command"] == entrypoint + command
    assert "USER {runAsUser}:{runAsGroup}\n".format(**pod["securityContext"]) in text


def test_the_server_accepts_the_defaults():
    settings = settings_of(pod_of())
    assert (settings.host, settings.log_format, settings.workers) == ("0.0.0.0", "json", None)
    check_exposure(settings)


def test_pods_can_run_under_a_runtime_class():
    assert "runtimeClassName" not in pod_of()
    assert pod_of(runtimeClassName="gvisor")["runtimeClassName"] == "gvisor"


def test_settings_arrive_unchanged():
    given = {
        "max_snapshot_bytes": 8 << 30,
        "step_timeout": 0.5,
        "insecure": True,
        "allow_envs": ["CartPole-*", "a,b"],
        "builtin_wrappers": [],
        "log_level": "debug",
        "snapshot_method": {"my/*": "full_replay"},
    }
    settings = settings_of(pod_of(settings=given))
    assert {name: getattr(settings, name) for name in given} == given


def test_the_chart_can_set_every_setting():
    schema = json.loads((CHART / "values.schema.json").read_text())
    pod = pod_of(
        imports=["a"],
        allowWrappers=["a:B"],
        tenants={"existingSecret": "a"},
        tls={"existingSecret": "a", "requireClientCertificates": True},
        settings={"log_format": None, "max_slots": None, "max_snapshot_bytes": None},
    )
    own = {name.removeprefix("GYMWIRE_").lower() for name in variables_of(pod)} - {"direct_port"}
    rest = set(Settings.model_fields) - own - {"presets", "snapshot_key_file"}
    assert set(schema["properties"]["settings"]["propertyNames"]["enum"]) == rest
    assert set(schema["properties"]) - {"global"} == set(yaml.safe_load((CHART / "values.yaml").read_text()))


def opened_ports(values, chart=CHART):
    """The port numbers of the server, and of each object that leads to it. Checks that they agree."""
    documents = documents_of({"externalService": {"enabled": True}} | values, chart)
    [pod] = [own["spec"]["template"]["spec"] for own in documents if own["kind"] == "Deployment"]
    settings, [container] = settings_of(pod), pod["containers"]
    named = {port["name"]: port["containerPort"] for port in container["ports"]}
    listening = {"grpc": settings.port, "health": settings.health_port, "metrics": settings.metrics_port}
    assert named == listening | ({"direct": settings.direct_port} if settings.direct else {})
    probes = {container[f"{kind}Probe"]["grpc"]["port"] for kind in ("startup", "readiness", "liveness")}
    assert probes == {settings.health_port}
    opened = {"pod": named}
    for document in documents:
        if document["kind"] == "Service":
            ports = document["spec"]["ports"]
            assert all(port["port"] == named[port["targetPort"]] for port in ports)
            opened["external" if "type" in document["spec"] else "headless"] = {
                port["port"] for port in ports
            }
        elif document["kind"] == "NetworkPolicy":
            opened["policy"] = {named[port["port"]] for port in document["spec"]["ingress"][0]["ports"]}
    return opened


@pytest.mark.parametrize(
    ("values", "port"),
    [({}, 50053), ({"directPort": 6000}, 6000), ({"settings": {"direct": True, "direct_port": 7000}}, 7000)],
)
def test_the_direct_port_has_one_number_everywhere(values, port):
    assert opened_ports(values) == {
        "pod": {"grpc": 50051, "direct": port, "health": 50052, "metrics": 9464},
        "headless": {50051, port, 9464},
        "external": {50051, port},
        "policy": {50051, port},
    }


def test_with_direct_off_its_port_is_closed_everywhere():
    assert opened_ports({"settings": {"direct": False}}) == {
        "pod": {"grpc": 50051, "health": 50052, "metrics": 9464},
        "headless": {50051, 9464},
        "external": {50051},
        "policy": {50051},
    }


def test_a_node_port_service_carries_grpc_alone():
    assert opened_ports({"externalService": {"enabled": True, "type": "NodePort"}})["external"] == {50051}


def test_the_last_release_s_values_render(tmp_path):
    old = released_chart(tmp_path) / "values.yaml"
    expected = {"grpc": 50051, "direct": 50053, "health": 50052, "metrics": 9464}
    assert (
        opened_ports(yaml.safe_load(old.read_text()) | {"externalService": {"enabled": True}})["pod"]
        == expected
    )

    # With --reuse-values they take the place of the defaults, so there is no directPort at all.
    chart = shutil.copytree(CHART, tmp_path / "reused")
    shutil.copy(old, chart)
    assert opened_ports({}, chart)["pod"] == expected
    moved = opened_ports({"ports": {"health": 50053}}, chart)["pod"]
    assert moved == {"grpc": 50051, "direct": 50054, "health": 50053, "metrics": 9464}


@pytest.mark.parametrize("delay", [0, 7])
def test_the_grace_period_outlasts_the_drain(delay):
    pod = pod_of(drain={"delaySeconds": delay, "seconds": 300})
    assert settings_of(pod).drain_seconds == 300
    assert pod["terminationGracePeriodSeconds"] > delay + 300
    hook = {"preStop": {"sleep": {"seconds": delay}}} if delay else None
    assert pod["containers"][0].get("lifecycle") == hook


@pytest.mark.parametrize("limits", [None, {"cpu": None}])
def test_with_no_cpu_limit_workers_follow_the_request(limits):
    workers = variables_of(pod_of(resources={"limits": limits}))["GYMWIRE_WORKERS"]
    assert workers["resourceFieldRef"] == {"resource": "requests.cpu", "divisor": "1"}
    assert settings_of(pod_of(resources={"limits": limits}, settings={"workers": 3})).workers == 3


@pytest.mark.parametrize("resources", [None, {"requests": None, "limits": None}])
def test_resources_can_be_left_to_the_cluster(resources):
    pod = pod_of(resources=resources)
    assert "resources" not in pod["containers"][0] and "GYMWIRE_WORKERS" not in variables_of(pod)


@pytest.mark.parametrize("name", yaml.safe_load((CHART / "values.yaml").read_text()))
def test_a_value_of_null_is_left_out_or_refused_by_its_name(name):
    if (result := attempt(*TEMPLATE, stdin=json.dumps({name: None}))).returncode:
        assert f"missing property '{name}'" in result.stderr
    else:
        spec = render(**{name: None})["Deployment"]["spec"]
        assert spec.get("replicas") != 0
        settings_of(spec["template"]["spec"])


def test_an_autoscaled_deployment_names_no_replicas():
    objects = render(autoscaling={"enabled": True, "targetCpuPercent": 0, "targetSlots": 100})
    assert "replicas" not in objects["Deployment"]["spec"]
    [metric] = objects["HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert metric["pods"]["target"]["averageValue"] == "100"


def test_an_empty_list_of_clients_admits_nobody():
    policy = render(networkPolicy={"clients": []})["NetworkPolicy"]["spec"]
    assert [rule["ports"] for rule in policy["ingress"]] == [[{"port": "metrics"}]]
    assert "Egress" in policy["policyTypes"] and "egress" not in policy


def test_pod_labels_cannot_break_the_selector():
    spec = render(podLabels={"app.kubernetes.io/name": "other"})["Deployment"]["spec"]
    assert spec["selector"]["matchLabels"].items() <= spec["template"]["metadata"]["labels"].items()


def test_the_values_in_the_docs_render():
    examples = re.findall(
        r"```yaml\n# values.yaml\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S
    )
    assert examples
    for example in examples:
        objects = render(**yaml.safe_load(example))
        settings_of(objects["Deployment"]["spec"]["template"]["spec"])
        if "ConfigMap" in objects:
            Settings.model_validate(tomllib.loads(objects["ConfigMap"]["data"]["gymwire.toml"]))


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replica": 3}, "replica"),
        ({"replicas": "many"}, "replicas"),
        ({"imports": "my_envs"}, "imports"),
        ({"allowWrappers": ["NoModule"]}, "allowWrappers"),
        ({"settings": {"token": "in the clear"}}, "token"),
        ({"settings": {"drain_seconds": 999}}, "drain_seconds"),
        ({"settings": {"patience": 5}}, "patience"),
        ({"ports": {"grpc": 80}}, "grpc"),
        ({"ports": {"health": 50051}}, "must differ"),
        ({"directPort": 50051}, "must differ"),
        ({"directPort": 0}, "directPort"),
        ({"settings": {"direct_port": 0}}, "direct_port"),
        ({"settings": {"direct": "no"}}, "direct"),
        ({"settings": {"snapshot_method": {"my/*": "guess"}}}, "snapshot_method"),
        ({"maxSurge": 0}, "maxSurge"),
        ({"token": {"enabled": False}}, "anyone could use"),
        ({"tls": {"requireClientCertificates": True}}, "needs tls.existingSecret"),
        ({"autoscaling": {"enabled": True, "targetCpuPercent": 0}}, "needs targetCpuPercent"),
        ({"autoscaling": {"enabled": True, "minReplicas": 9}}, "above maxReplicas"),
        ({"autoscaling": {"enabled": True, "targetSlots": 4096}}, "below settings.max_slots"),
    ],
)
def test_bad_values_are_refused(values, complaint):
    result = attempt(*TEMPLATE, stdin=json.dumps(values))
    assert result.returncode and complaint in result.stderr
