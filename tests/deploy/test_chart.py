"""What the chart renders, and what it refuses."""

import json
import re
import tomllib

import pytest
import yaml

from gymwire_server.front.listener import check_exposure
from gymwire_server.settings import Settings, load_settings
from tests.deploy.programs import DEPLOY, attempt, run
from tests.deploy.support import CHART
from tests.support.servers import ROOT

pytestmark = pytest.mark.deploy
TEMPLATE = ("helm", "template", "test", CHART, "--kube-version=1.30.0", "--values=-")


def render(**values):
    documents = yaml.safe_load_all(run(*TEMPLATE, stdin=json.dumps(values)))
    return {document["kind"]: document for document in documents if document}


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


def test_settings_arrive_unchanged():
    given = {
        "max_snapshot_bytes": 8 << 30,
        "step_timeout": 0.5,
        "insecure": True,
        "allow_envs": ["CartPole-*", "a,b"],
        "builtin_wrappers": [],
        "log_level": "debug",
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
    own = {name.removeprefix("GYMWIRE_").lower() for name in variables_of(pod)}
    rest = set(Settings.model_fields) - own - {"presets", "snapshot_key_file"}
    assert set(schema["properties"]["settings"]["propertyNames"]["enum"]) == rest
    assert set(schema["properties"]) - {"global"} == set(yaml.safe_load((CHART / "values.yaml").read_text()))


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
