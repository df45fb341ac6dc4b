"""A blind install does not look healthy, and the chart installs where a platform has rules of its own."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

import crowd
from cluster import CHART, Release, installed
from harness import HERE, PODSPAN, Process, Receiver, running_lab, wait_for

OTHER_RUNTIME = """
version = 2
root = "/run/other/root"
state = "/run/other/state"
grpc.address = "/run/other/containerd.sock"
plugins."io.containerd.nri.v1.nri".disable = true
"""
GKE = "host.preset=gke"


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Release]:
    with running_lab(LAB_VERBOSITY="2", LAB_CRITICAL_QUOTA="on") as lab:
        crowd.warm_up(lab)
        with installed(lab, tmp_path_factory.mktemp("status"), GKE) as release:
            yield release


def faults(release: Release) -> list[dict]:
    result = release.lab.attempt(PODSPAN, "status", "-o", "json")
    found = json.loads(result.stdout)["faults"]
    assert result.returncode == bool(found), result.stderr
    return found


def fails_with(release: Release, check: str, cure: str) -> None:
    """That one check fails, and no other."""
    wait_for(lambda: [(it["check"], cure in it["cure"]) for it in faults(release)] == [(check, True)], cure, 20)
    print("\n" + release.lab.attempt(PODSPAN, "status").stdout)


def is_cured_by(release: Release, *settings: str) -> None:
    release.upgrade(GKE, *settings)
    wait_for(lambda: not faults(release), "the cure", 20)


def findings_of_a_new_pod(release: Release, name: str, port: int) -> list[tuple[str, str]]:
    """The port must not be 9465, which the agent needs once it is on the host's network."""
    url = release.forward(port)
    crowd.start(release.lab, [crowd.pod(name)])
    wait_for(lambda: '"end"' in release.lab.get(f"{url}/api/v1/startups?pod={name}&brief=true"), "its end")
    [startup] = json.loads(release.lab.get(f"{url}/api/v1/startups?pod={name}"))["startups"]
    return [(it["code"], it["subject"]) for it in startup["findings"]]


def a_startup_says_that_it_lacked(release: Release, source: str, port: int) -> None:
    assert findings_of_a_new_pod(release, f"without-{source}", port) == [("source_down", source)]
    assert not release.sources()[source]


def helm_test(release: Release) -> tuple[int, str]:
    result = release.lab.attempt("helm", "test", "podspan", "--namespace", "podspan", "--logs", "--timeout", "60s")
    assert "podspan-status" not in release.kubectl("get", "clusterroles,roles,serviceaccounts", "-o", "name")
    return result.returncode, result.stdout + result.stderr


@pytest.mark.smoke
def test_a_good_install_passes_helm_test_and_its_startups_have_no_finding(release: Release) -> None:
    status, output = helm_test(release)
    assert (status, "podspan works on 1 node." in output) == (0, True), output
    assert findings_of_a_new_pod(release, "healthy", 9470) == []


@pytest.mark.smoke
def test_a_wrong_kubelet_root(release: Release) -> None:
    release.lab.run("mkdir", "-p", "/run/old-kubelet/pods/of-long-ago")
    release.upgrade(GKE, "host.paths.kubeletRoot=/run/old-kubelet")
    fails_with(release, "files", "host.paths.kubeletRoot")
    a_startup_says_that_it_lacked(release, "files", 9471)
    status, output = helm_test(release)
    assert (status, "host.paths.kubeletRoot" in output) == (1, True), output
    is_cured_by(release)


def test_a_runtime_that_answers_and_is_not_the_kubelets(release: Release, tmp_path: Path) -> None:
    (tmp_path / "containerd.toml").write_text(OTHER_RUNTIME)
    other = Process(release.lab, ["containerd", "--config", tmp_path / "containerd.toml"], tmp_path / "containerd.log")
    other.wait_until(lambda: "successfully booted" in other.log.read_text(), "it had booted")
    release.upgrade(GKE, "host.paths.runtimeSocket=/run/other/containerd.sock")
    fails_with(release, "cri", "host.paths.runtimeSocket")
    a_startup_says_that_it_lacked(release, "cri", 9472)
    is_cured_by(release)


@pytest.mark.parametrize(("resource", "cure"), [("events", "sources.events=true"), ("pods", "ClusterRole")])
def test_a_missing_right(release: Release, resource: str, cure: str) -> None:
    rules = json.loads(release.kubectl("get", "clusterrole/podspan.podspan", "-o", "json"))["rules"]
    patch = {"rules": [rule for rule in rules if rule["resources"] != [resource]]}
    release.kubectl("patch", "clusterrole/podspan.podspan", "--patch", json.dumps(patch))
    release.kubectl("rollout", "restart", "daemonset/podspan")
    release.await_rollout()
    fails_with(release, resource, cure)
    is_cured_by(release)


def test_no_host_pid(release: Release) -> None:
    release.kubectl("patch", "daemonset/podspan", "--patch", '{"spec": {"template": {"spec": {"hostPID": false}}}}')
    release.await_rollout()
    fails_with(release, "ports", "sources.ports=true")
    is_cured_by(release)


def test_an_unreachable_collector(release: Release, tmp_path: Path) -> None:
    release.upgrade(GKE, "hostNetwork=true", "otlp.endpoint=http://127.0.0.1:4318")
    fails_with(release, "traces", "otlp.endpoint")
    Receiver(release.lab, tmp_path, "http/protobuf", 4318, "podspan")
    wait_for(lambda: not faults(release), "the collector to be found", 20)
    is_cured_by(release)


def test_a_fargate_node_gets_no_pod_and_any_other_must_have_an_agent(release: Release) -> None:
    labels = {"kubernetes.io/os": "linux", "eks.amazonaws.com/compute-type": "fargate"}
    nodes = {"fargate-1": labels, "unlabelled": {}}
    crowd.create(
        release.lab,
        [
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": own}}
            for name, own in nodes.items()
        ],
    )
    fails_with(release, "agent", "nodeSelector")
    assert faults(release)[0]["places"] == ["unlabelled"]
    release.kubectl("label", "node/unlabelled", "kubernetes.io/os=linux")
    wait_for(lambda: len(release.pods()) == 2, "the controller to make a pod")
    assert "fargate-1" not in json.dumps(release.pods())
    release.kubectl("delete", "node", *nodes)
    release.kubectl("delete", "pod", "--force", "--field-selector", "spec.nodeName!=lab-node")


def test_without_its_quota_gke_admits_no_agent_and_status_names_the_preset(release: Release) -> None:
    lab = release.lab
    lab.run("helm", "install", "podspan", CHART, "--namespace", "plain", "--create-namespace")
    wait_for(lambda: "insufficient quota to match" in lab.run("kubectl", "-n", "plain", "get", "events"), "the refusal")
    result = lab.attempt(PODSPAN, "status", "--agent-namespace", "plain", "-o", "json")
    assert GKE in json.loads(result.stdout)["faults"][0]["cure"]


@pytest.mark.smoke
def test_explain_goes_through_a_proxy_when_kubectl_does(release: Release, tmp_path: Path) -> None:
    lab, url = release.lab, "http://127.0.0.1:3128"
    proxy = Process(lab, [sys.executable, HERE / "proxy.py", "3128"], tmp_path / "proxy.log")
    proxy.wait_until(lambda: "ready" in proxy.log.read_text(), "it listened")
    crowd.start(lab, [crowd.pod("asked")])
    config = json.loads(lab.run("kubectl", "config", "view", "--flatten", "-o", "json"))
    version = "client.authentication.k8s.io/v1"
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": config["users"][0]["user"]})
    plugin = {"apiVersion": version, "command": "echo", "args": [credential], "interactiveMode": "Never"}
    config["users"][0]["user"] = {"exec": plugin}
    remote = "https://10.200.0.1"
    cases: list[tuple[dict, list[str], bool]] = [
        ({"server": remote}, [f"HTTPS_PROXY={url}"], True),
        ({"server": remote}, ["https_proxy=127.0.0.1:3128"], True),
        ({"server": remote}, [f"HTTPS_PROXY={url}", "NO_PROXY=.example.com,10.200.0.0/24"], False),
        ({"server": "https://127.0.0.1"}, [f"HTTPS_PROXY={url}"], False),
        ({"server": remote, "proxy-url": url}, ["NO_PROXY=*"], True),
    ]
    for cluster, variables, proxied in cases:
        config["clusters"][0]["cluster"] |= cluster
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        clean = [
            "env",
            "-i",
            f"PATH={lab.run('printenv', 'PATH').strip()}",
            f"KUBECONFIG={tmp_path}/kubeconfig",
            *variables,
        ]
        for command in (
            ["kubectl", "--cache-dir", str(tmp_path), "get", "pod", "asked"],
            [str(PODSPAN), "explain", "asked"],
        ):
            before = proxy.log.read_text()
            assert "asked" in lab.run(*clean, *command)
            assert (proxy.log.read_text() != before) == proxied, (command, cluster, variables)
    proxy.kill()
