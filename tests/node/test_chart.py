"""The chart on a real node: its mounts, rights and security context are enough, and get in no pod's way."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from cluster import CHART, Release, installed
from harness import PODSPAN, Lab, running_lab, wait_for

ALL_UP = dict.fromkeys(("pods", "cri", "containerd", "files", "events", "ports", "cgroups"), True)


def start_pod(lab: Lab, name: str) -> None:
    """A pod with a CSI volume."""
    container = {"name": "app", "image": "localhost:5000/app:1", "volumeMounts": [{"name": "data", "mountPath": "/d"}]}
    volume = {"name": "data", "csi": {"driver": "csi.lab.test"}}
    spec = {"terminationGracePeriodSeconds": 1, "containers": [container], "volumes": [volume]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    lab.run("kubectl", "create", "-f", "-", stdin=json.dumps(pod))
    lab.run("kubectl", "wait", "--for", "condition=Ready", "--timeout", "60s", "pod", name)


def agent_mounts(release: Release) -> str:
    container = release.pod()["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    tasks = release.lab.run("ctr", "--namespace", "k8s.io", "tasks", "list").split()
    return release.lab.run("cat", f"/proc/{tasks[tasks.index(container) + 1]}/mountinfo")


class Developer:
    """A service account with no permissions yet, and podspan as its kubectl plugin."""

    def __init__(self, lab: Lab, folder: Path, namespace: str) -> None:
        self.lab, self.folder, self.account = lab, folder, f"{namespace}:developer"
        lab.run("kubectl", "-n", namespace, "create", "serviceaccount", "developer")
        config = json.loads(lab.run("kubectl", "config", "view", "--minify", "--flatten", "-o", "json"))
        token = lab.run("kubectl", "-n", namespace, "create", "token", "developer").strip()
        config["users"] = [{"name": "developer", "user": {"token": token}}]
        config["contexts"][0]["context"] |= {"user": "developer", "namespace": namespace}
        (folder / "kubeconfig").write_text(json.dumps(config))
        (folder / "kubectl-podspan").symlink_to(PODSPAN)
        self.path = f"{folder}{os.pathsep}{lab.run('printenv', 'PATH').strip()}"

    def grant(self, namespace: str, kind: str, role: str) -> None:
        binding = ["create", "rolebinding", role, f"--{kind}", role, "--serviceaccount", self.account]
        self.lab.run("kubectl", "-n", namespace, *binding)

    def explain(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        plugin = ["timeout", "60", "env", f"PATH={self.path}", "kubectl", "podspan", "explain"]
        return self.lab.attempt(*plugin, "--kubeconfig", self.folder / "kubeconfig", *arguments)

    def is_shown(self, *arguments: str) -> str:
        result = self.explain(*arguments)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def is_told(self, words: str, *arguments: str) -> None:
        # A new binding, and the scheduler's verdict, take a moment to arrive.
        wait_for(lambda: words in self.explain(*arguments).stderr, f"the words {words!r}", 5)
        result = self.explain(*arguments)
        assert (result.returncode, result.stdout) == (1, "")


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Release]:
    with running_lab(LAB_CONTAINERD="2.1") as lab:
        start_pod(lab, "earlier")
        with installed(lab, tmp_path_factory.mktemp("chart")) as release:
            release.forward(9465)
            yield release


@pytest.mark.smoke
def test_every_source_is_up_under_its_own_account(release: Release) -> None:
    pod = release.pod()
    assert pod["spec"]["serviceAccountName"] == "podspan"
    wait_for(lambda: release.sources() == ALL_UP, "every source")
    assert not release.lab.answers(f"http://{pod['status']['podIP']}:9465/api/v1/startups")


@pytest.mark.parametrize(
    "scenarios",
    [pytest.param(["shop"], marks=pytest.mark.smoke), ["fs-group", "probe-period", "late-config"]],
    ids=" ".join,
)
def test_the_scorer_passes(release: Release, scenarios: list[str]) -> None:
    result = release.lab.score(scenarios)
    assert result.returncode == 0, result.stdout + result.stderr
    # `events` and `ports` find out that they lack access only when they are first used.
    assert release.sources() == ALL_UP


@pytest.mark.smoke
def test_an_earlier_pod_deletes_cleanly(release: Release) -> None:
    lab = release.lab
    pod = json.loads(lab.run("kubectl", "get", "pod", "earlier", "-o", "json"))
    uid = pod["metadata"]["uid"]
    volume = f"{uid}/volumes/kubernetes.io~csi/data/mount"
    root = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://") + "/rootfs"
    assert volume in agent_mounts(release)
    assert root in agent_mounts(release)

    lab.run("kubectl", "delete", "pod", "earlier", "--timeout", "30s")

    wait_for(lambda: uid not in lab.run("ls", "/var/lib/kubelet/pods"), "the pod's directory to go")
    assert uid not in agent_mounts(release)
    assert root not in agent_mounts(release)


@pytest.mark.smoke
def test_restricted_mode_gives_a_timeline(release: Release, tmp_path: Path) -> None:
    lab = release.lab
    restricted = Release(lab, tmp_path, "locked", "restricted", "mode=restricted")
    url = restricted.forward(9467)

    result = lab.score(["post-start"], "--coarse", "--agent", url)
    assert result.returncode == 0, result.stdout + result.stderr
    startups = json.loads(lab.get(f"{url}/api/v1/startups?namespace=default"))["startups"]
    assert startups[-1]["outcome"] == "ready"
    assert {"schedule", "start"} <= {step["kind"] for step in startups[-1]["steps"]}
    assert {name for name, up in restricted.sources().items() if up} == {"pods", "events"}


@pytest.mark.smoke
def test_explain_works_with_the_documented_permissions_and_not_without(release: Release, tmp_path: Path) -> None:
    lab = release.lab
    lab.run("kubectl", "create", "namespace", "team")
    developer = Developer(lab, tmp_path, "team")
    roles = (CHART.parents[1] / "docs/security.md").read_text().split("```yaml\n")[1].split("```")[0]
    lab.run("kubectl", "apply", "-f", "-", stdin=roles)
    lab.run("kubectl", "-n", "team", "create", "deployment", "web", "--image", "localhost:5000/app:1", "--replicas=2")
    lab.run("kubectl", "-n", "team", "rollout", "status", "deployment/web", "--timeout", "60s")
    pod = json.loads(lab.run("kubectl", "-n", "team", "get", "pods", "-o", "json"))["items"][0]["metadata"]

    developer.is_told("permission missing: get pods in namespace team", pod["name"])
    developer.is_told("permission missing: list pods in namespace team", "deploy/web")
    developer.grant("team", "clusterrole", "podspan-explain")
    developer.is_told("permission missing: list pods in namespace podspan", pod["name"])
    developer.grant("podspan", "clusterrole", "podspan-explain")
    developer.is_told("permission missing: get and create pods/portforward in namespace podspan", pod["name"])
    release.kubectl("delete", "rolebinding", "podspan-explain")
    developer.grant("podspan", "role", "podspan-reach-agents")
    wait_for(lambda: developer.explain(pod["name"]).returncode == 0, "the binding", 5)

    [startup] = json.loads(developer.is_shown(pod["name"], "--follow", "-o", "json"))["startups"]
    assert (startup["pod"]["uid"], startup["outcome"]) == (pod["uid"], "ready")
    assert developer.is_shown(pod["name"]).startswith(f"team/{pod['name']}  ready in ")
    wait_for(lambda: developer.is_shown("deploy/web").startswith("team/web: 2 ready"), "both startups", 5)
    assert "The slowest:\nteam/web-" in developer.is_shown("rs/" + pod["ownerReferences"][0]["name"])

    def run(name: str, **spec: object) -> None:
        overrides = json.dumps({"spec": spec})
        lab.run("kubectl", "-n", "team", "run", name, "--image", "localhost:5000/app:1", "--overrides", overrides)

    run("slow", initContainers=[{"name": "nap", "image": "localhost:5000/app:1", "command": ["sleep", "2"]}])
    changes, waterfall = developer.is_shown("slow", "--follow").split("\n\n", 1)
    assert "init nap" in changes
    assert waterfall.startswith("team/slow  ready in ")

    run("picky", nodeSelector={"disk": "none"})
    wait_for(lambda: "0/1 nodes are available" in developer.explain("picky").stdout, "the scheduler's verdict", 5)
    assert developer.is_shown("picky").startswith("team/picky  starting for ")
    developer.is_told("no pod absent in namespace team", "absent")
    developer.is_told("no agent on node", pod["name"], "--agent-namespace", "team")
    lab.run("kubectl", "-n", "team", "delete", "deployments,pods", "--all", "--wait=false")


def test_the_plain_manifest_is_accepted(release: Release) -> None:
    release.lab.run("kubectl", "apply", "--dry-run=server", "--validate=strict", "-f", CHART.parent / "podspan.yaml")


def test_a_restarted_runtime_is_found_again(release: Release) -> None:
    release.lab.run("sh", "-c", 'kill "$(cat "$LAB_STATE/containerd.pid")"')
    wait_for(lambda: not release.sources()["containerd"], "the source to go down")
    wait_for(lambda: release.sources() == ALL_UP, "every source")
    assert release.pod()["status"]["containerStatuses"][0]["restartCount"] == 0


def test_a_rollout_keeps_the_state(release: Release) -> None:
    def counted() -> str:
        metrics = release.lab.get(f"http://{release.pod()['status']['podIP']}:9464/metrics")
        assert "podspan_state_up 1" in metrics
        return "".join(
            line for line in metrics.splitlines() if line.startswith("podspan_startups_total") and line[-2:] != " 0"
        )

    start_pod(release.lab, "before-rollout")
    wait_for(lambda: 'namespace="default"' in counted(), "a startup")
    time.sleep(1)
    release.kubectl("rollout", "restart", "daemonset/podspan")
    release.kubectl("rollout", "status", "daemonset/podspan", "--timeout", "60s")
    wait_for(lambda: 'namespace="podspan"' in counted(), "the new agent's own startup")
    # A rebuilt startup would have been counted by now.
    time.sleep(6)
    assert 'namespace="default"' not in counted()
