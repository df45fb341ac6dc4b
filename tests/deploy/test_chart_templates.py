"""What the chart renders and what it refuses. No cluster is needed."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml

pytestmark = pytest.mark.smoke

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "deploy/chart"
TOOLS = Path(
    os.environ.get("LAB_TOOLS") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "node-lab")
)
MONITORING = {
    "podMonitor": {"enabled": True},
    "prometheusRule": {"enabled": True, "unscheduled": True},
    "dashboards": {"enabled": True},
}


def run(*command: str | Path, values: dict | None = None) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"PATH": f"{TOOLS}/clients/bin:{os.environ['PATH']}"}
    return subprocess.run(command, input=json.dumps(values or {}), env=environment, capture_output=True, text=True)


def render(values: dict, kind: str, chart: Path = CHART, tests: bool = False) -> list[dict]:
    flags = ["--namespace", "123", f"--skip-tests={not tests}", "--values", "-"]
    result = run("helm", "template", "podspan", chart, *flags, values=values)
    assert result.returncode == 0, result.stderr
    return [each for each in yaml.safe_load_all(result.stdout) if each and each["kind"] == kind]


def pod(values: dict) -> dict:
    [daemon_set] = render(values, "DaemonSet")
    return daemon_set["spec"]["template"]["spec"]


def variables(spec: dict) -> dict:
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in spec["containers"][0]["env"]}


def host_paths(spec: dict) -> dict[str, str]:
    return {volume["name"]: volume["hostPath"]["path"] for volume in spec.get("volumes", [])}


@pytest.mark.parametrize("values", [{}, {"mode": "restricted"}, MONITORING])
def test_lint(values: dict) -> None:
    result = run("helm", "lint", "--strict", CHART, "--values", "-", values=values)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_plain_manifest_has_not_drifted() -> None:
    generated = run(ROOT / "deploy/manifest").stdout
    assert generated == (ROOT / "deploy/podspan.yaml").read_text(), "run deploy/manifest >deploy/podspan.yaml"


def test_the_default_tag_is_the_crates_version() -> None:
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
    assert pod({})["containers"][0]["image"] == f"podspan:{version}"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"mood": "host"}, "mood"),
        ({"mode": "privileged"}, "/mode"),
        ({"host": {"preset": "docker"}}, "/host/preset"),
        ({"host": {"paths": {"kubeletRoot": "var/lib/kubelet"}}}, "/kubeletRoot"),
        ({"host": {"paths": {"kubeletRoot": "/var/.."}}}, "/kubeletRoot"),
        ({"host": {"paths": {"runtimeSocket": "/run/containerd.sock"}}}, "would mount all of /run"),
        ({"otlp": {"endpoint": "collector:4318"}}, "/otlp/endpoint"),
        ({"otlp": {"protocol": "http/json"}}, "/otlp/protocol"),
        ({"traces": {"sampleRatio": 2}}, "/traces/sampleRatio"),
        ({"stuckAfter": "soon"}, "/stuckAfter"),
        ({"metrics": {"labels": ["pod"]}}, "/metrics/labels"),
        ({"api": {"port": 9464}}, "change one"),
        ({"mode": "restricted", "hostNetwork": True}, "set hostNetwork=false"),
        ({"sources": {"cri": False}}, "set sources.cri=true"),
        ({"prometheusRule": {"unscheduled": True}}, "set prometheusRule.enabled=true"),
    ],
)
def test_bad_values_are_refused_by_name(values: dict, named: str) -> None:
    result = run("helm", "template", CHART, "--values", "-", values=values)
    assert result.returncode != 0
    assert named in result.stderr


@pytest.mark.parametrize(
    ("host", "socket", "kubelet"),
    [
        ({"preset": "containerd"}, "/run/containerd/containerd.sock", "/var/lib/kubelet"),
        ({"preset": "crio"}, "/run/crio/crio.sock", "/var/lib/kubelet"),
        ({"preset": "openshift"}, "/run/crio/crio.sock", "/var/lib/kubelet"),
        ({"preset": "gke"}, "/run/containerd/containerd.sock", "/var/lib/kubelet"),
        ({"preset": "k0s"}, "/run/k0s/containerd.sock", "/var/lib/k0s/kubelet"),
        ({"preset": "k3s"}, "/run/k3s/containerd/containerd.sock", "/var/lib/kubelet"),
        ({"preset": "rke2"}, "/run/k3s/containerd/containerd.sock", "/var/lib/kubelet"),
        (
            {"preset": "microk8s"},
            "/var/snap/microk8s/common/run/containerd.sock",
            "/var/snap/microk8s/common/var/lib/kubelet",
        ),
        ({"preset": "k0s", "paths": {"kubeletRoot": "/data/kubelet"}}, "/run/k0s/containerd.sock", "/data/kubelet"),
    ],
)
def test_presets(host: dict, socket: str, kubelet: str) -> None:
    spec = pod({"host": host})
    settings, paths = variables(spec), host_paths(spec)
    assert (settings["PODSPAN_RUNTIME_SOCKET"], paths["runtime-socket"]) == (socket, os.path.dirname(socket))
    assert settings["PODSPAN_KUBELET_ROOT"] == paths["kubelet-root"] == kubelet
    assert ("containerd" in settings["PODSPAN_SOURCES"]) == ("crio" not in socket)
    mounts = spec["containers"][0]["volumeMounts"]
    assert {mount["name"]: mount["mountPath"] for mount in mounts} == paths
    assert [mount["mountPath"] for mount in mounts if not mount["readOnly"]] == [settings["PODSPAN_STATE_DIR"]]
    following = {mount["name"] for mount in mounts if mount.get("mountPropagation") == "HostToContainer"}
    of_crio = {"crio-container-root", "crio-pull-root"} if "crio" in socket else set()
    assert following == {"runtime-socket", "kubelet-root", "netns-root"} | of_crio


def test_openshift_picks_the_user_and_only_the_host_mode_may_be_privileged() -> None:
    def constraints(values: dict) -> list[str]:
        rules = [rule for role in render(values, "ClusterRole") for rule in role["rules"]]
        return [name for rule in rules if rule["verbs"] == ["use"] for name in rule["resourceNames"]]

    host = {"host": {"preset": "openshift"}, "cluster": {"enabled": True}}
    restricted = host | {"mode": "restricted"}
    assert (constraints(host), constraints(restricted), constraints({})) == (["privileged"], [], [])
    assert pod(host)["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}
    [deployment], [test] = render(host, "Deployment"), render(host, "Pod", tests=True)
    for spec in (pod(restricted), deployment["spec"]["template"]["spec"], test["spec"]):
        assert spec["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}


def test_on_openshift_the_dashboards_use_the_started_pods_namespace() -> None:
    maps = render(MONITORING | {"host": {"preset": "openshift"}}, "ConfigMap")
    queries = re.findall(r'"(?:expr|legendFormat)": (.*)', "".join(text for it in maps for text in it["data"].values()))
    assert set(re.findall(r"\w*namespace", "".join(queries))) == {"exported_namespace"}


def test_a_source_that_is_off_takes_its_access_with_it() -> None:
    def rights(values: dict) -> list[tuple]:
        return [(*rule["resources"], *rule["verbs"]) for rule in render(values, "ClusterRole")[0]["rules"]]

    claims = ("persistentvolumeclaims", "get")
    assert rights({}) == [("pods", "list", "watch"), ("nodes", "get"), ("events", "list"), claims]
    assert rights({"sources": {"events": False}}) == [("pods", "list", "watch"), ("nodes", "get")]
    assert pod({})["hostPID"]
    assert "hostPID" not in pod({"sources": {"ports": False}})
    assert list(host_paths(pod({"sources": {"files": False}}))) == ["runtime-socket", "cgroup-root", "state-dir"]
    assert "volumes" not in pod({"sources": dict.fromkeys(("cri", "containerd", "files", "ports"), False)})
    stateless = pod({"sources": {"files": False, "cgroups": False}, "host": {"state": False}})
    assert (list(host_paths(stateless)), variables(stateless)["PODSPAN_NO_STATE"]) == (["runtime-socket"], "true")


def test_restricted_mode_has_no_host_access() -> None:
    spec = pod({"mode": "restricted"})
    assert not spec.keys() & {"hostPID", "hostNetwork", "volumes"}
    assert spec["securityContext"]["runAsNonRoot"]
    assert variables(spec)["PODSPAN_SOURCES"] == "pods,events"


def test_settings_reach_the_agent() -> None:
    otlp = {"endpoint": "http://$(NODE_IP):4317", "protocol": "grpc", "headersSecret": {"name": "007"}}
    extra = [{"name": "PODSPAN_STUCK_AFTER", "value": "9m"}]
    spec = pod({"otlp": otlp, "traces": {"sampleRatio": 0}, "extraEnv": extra})
    settings = variables(spec)
    assert len(settings) == len(spec["containers"][0]["env"])
    assert settings["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://$(NODE_IP):4317"
    assert settings["OTEL_EXPORTER_OTLP_PROTOCOL"] == "grpc"
    assert settings["OTEL_EXPORTER_OTLP_HEADERS"] == {"secretKeyRef": {"name": "007", "key": "headers"}}
    assert (settings["PODSPAN_TRACE_SAMPLE_RATIO"], settings["PODSPAN_STUCK_AFTER"]) == ("0", "9m")


def test_text_stays_text() -> None:
    text = 'a+b, c="d"\nhostIPC: true {{ .Release }} $(NODE_IP)'
    values = {
        "otlp": {"resourceAttributes": {"team": text}},
        "podAnnotations": {"note": text},
        "podLabels": {"tier": "true", "app.kubernetes.io/name": "other"},
    }
    [daemon_set] = render(values, "DaemonSet")
    template = daemon_set["spec"]["template"]
    assert daemon_set["metadata"]["namespace"] == "123"
    assert template["metadata"]["annotations"] == {"note": text}
    assert template["metadata"]["labels"].items() >= {"tier": "true", "app.kubernetes.io/name": "podspan"}.items()
    key, value = variables(template["spec"])["OTEL_RESOURCE_ATTRIBUTES"].split("=")
    assert (key, unquote(value)) == ("team", text)
    assert not set(value) & set(",$")


def test_the_pod_monitor_finds_the_agents_and_names_their_nodes() -> None:
    [monitor], [daemon_set] = render(MONITORING, "PodMonitor"), render(MONITORING, "DaemonSet")
    assert monitor["spec"]["selector"] == daemon_set["spec"]["selector"]
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    job, instance, dropped = endpoint["relabelings"]
    assert endpoint["port"] == daemon_set["spec"]["template"]["spec"]["containers"][0]["ports"][0]["name"]
    assert (job["targetLabel"], job["replacement"]) == ("job", "podspan")
    assert (instance["targetLabel"], instance["sourceLabels"]) == ("instance", ["__meta_kubernetes_pod_node_name"])
    assert dropped["action"] == "labeldrop"
    assert "namespace" in dropped["regex"].split("|")


def test_a_package_holds_the_projects_rules_and_dashboards(tmp_path: Path) -> None:
    assert run("helm", "package", CHART, "--destination", tmp_path).returncode == 0
    [package] = tmp_path.iterdir()
    always, optional = (
        yaml.safe_load((ROOT / f"deploy/rules/{name}.rules.yaml").read_text())["groups"]
        for name in ("podspan", "unscheduled")
    )
    assert render({"prometheusRule": {"enabled": True}}, "PrometheusRule", package)[0]["spec"]["groups"] == always
    assert render(MONITORING, "PrometheusRule", package)[0]["spec"]["groups"] == always + optional
    maps = render(MONITORING, "ConfigMap", package)
    assert {name: json.loads(text) for each in maps for name, text in each["data"].items()} == {
        f"podspan-{file.name}": json.loads(file.read_text()) for file in ROOT.glob("dashboards/*.json")
    }


def test_the_slo_and_the_runbook_reach_the_rules_the_dashboard_and_the_agent() -> None:
    values = MONITORING | {
        "slo": {"target": "0.995", "excludeNamespaces": ["ci", "batch"]},
        "prometheusRule": {"enabled": True, "runbookUrl": "https://wiki.example.com/podspan"},
    }
    [rules] = render(values, "PrometheusRule")
    alerts = [rule for group in rules["spec"]["groups"] for rule in group["rules"] if "alert" in rule]
    budgets = re.findall(r"\* (0\.\d+)", " ".join(alert["expr"] for alert in alerts))
    assert budgets == ["0.005"] * 8
    assert {alert["annotations"]["runbook_url"].split("#")[0] for alert in alerts} == {
        "https://wiki.example.com/podspan"
    }
    fleet = json.dumps(render(values, "ConfigMap")[0])
    assert ("/ 0.005" in fleet, "0.995," in fleet, "/ 0.01" in fleet) == (True, True, False)
    assert variables(pod(values))["PODSPAN_SLO_EXCLUDE_NAMESPACE"] == "ci,batch"


def test_on_openshift_the_alerts_name_the_started_pods_namespace() -> None:
    values = {"host": {"preset": "openshift"}, "prometheusRule": {"enabled": True}, "cluster": {"enabled": True}}
    [rules] = render(values, "PrometheusRule")
    assert set(re.findall(r"\w*namespace", json.dumps(rules["spec"]))) == {"exported_namespace"}


def test_the_agent_may_write_only_if_events_on_pods_are_asked_for() -> None:
    for enabled in (False, True):
        values = {"podEvents": {"enabled": enabled}}
        [role] = [each for each in render(values, "ClusterRole") if each["metadata"]["name"] == "podspan.123"]
        assert any("create" in rule["verbs"] for rule in role["rules"]) == enabled
        assert ("PODSPAN_POD_EVENTS" in variables(pod(values))) == enabled


def test_values_that_an_earlier_release_did_not_have_may_be_missing() -> None:
    """As after `helm upgrade --reuse-values`."""
    missing = {"slo": None, "podEvents": None, "users": None, "host": {"historyMiB": None}}
    assert render(MONITORING | missing, "PrometheusRule") == render(MONITORING, "PrometheusRule")
