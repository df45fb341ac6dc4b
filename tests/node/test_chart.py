"""The chart on a real node: its mounts, rights and security context are enough, and get in no pod's way."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest

from cluster import CHART, Release, installed
from harness import Lab, running_lab, wait_for

ALL_UP = dict.fromkeys(("pods", "cri", "containerd", "files", "events", "ports"), True)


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


def test_the_plain_manifest_is_accepted(release: Release) -> None:
    release.lab.run("kubectl", "apply", "--dry-run=server", "--validate=strict", "-f", CHART.parent / "podspan.yaml")


def test_a_restarted_runtime_is_found_again(release: Release) -> None:
    release.lab.run("sh", "-c", 'kill "$(cat "$LAB_STATE/containerd.pid")"')
    wait_for(lambda: not release.sources()["containerd"], "the source to go down")
    wait_for(lambda: release.sources() == ALL_UP, "every source")
    assert release.pod()["status"]["containerStatuses"][0]["restartCount"] == 0
