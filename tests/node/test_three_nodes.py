"""The chart with `podspan cluster` on three nodes, each of which has room for one pod of the slow rollout."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

import crowd
import usage
from cluster import Release, import_image
from harness import PODSPAN, Lab, container_starts, kubelet_time, pod_updates, running_lab, sum_of, wait_for
from workloads import explained, first_finding, install, manifest, shares

ALLOCATABLE_MILLICORES = 800
LISTENS_AFTER = 3
MIN_READY_SECONDS = 15
OBEYING = "trap exit TERM; sleep 3; echo ok >/tmp/index.html; httpd -f -p 8080 -h /tmp & wait"


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Release]:
    folder = tmp_path_factory.mktemp("three-nodes")
    reserved = f"systemReserved: {{cpu: {1000 * (os.cpu_count() or 1) - ALLOCATABLE_MILLICORES}m}}"
    with running_lab(LAB_NODES="3", LAB_VERBOSITY="2", LAB_KUBELET_CONFIG=reserved) as lab:
        import_image(lab, folder)
        release = Release(lab, folder, "podspan", "privileged", "cluster.enabled=true", "cluster.replicas=2")
        release.kubectl("rollout", "status", "deployment/podspan-cluster", "--timeout", "60s")
        install(lab, manifest("slow-rollout"))
        yield release


def of_each_replica(release: Release, series: str) -> list[float]:
    addresses = release.kubectl(
        "get", "pods", "-l", "app.kubernetes.io/name=podspan-cluster", "-o", "jsonpath={..podIP}"
    )
    return sorted(sum_of(release.lab.get(f"http://{address}:9466/metrics"), series) for address in addresses.split())


def true_waits(lab: Lab) -> tuple[float, float, float]:
    """By the nodes' logs: how long the pods of `web` waited for old ones, for minReadySeconds and for a probe."""
    state = usage.state_folder(lab)
    folders = [state / "log", *state.glob("nodes/*/log")]
    logs = {name: "".join((each / f"{name}.log").read_text() for each in folders) for name in ("kubelet", "containerd")}
    unavailable = listened = 0.0
    pods = json.loads(lab.run("kubectl", "get", "pods", "-l", "app=web", "-o", "json"))["items"]
    added, deleted = (pod_updates(logs["kubelet"], kind) for kind in ("ADD", "DELETE"))
    # Each new pod reaches a node as soon as an old one has made room there. The total is the same whichever it was.
    assert len(deleted) == len(pods)
    stopping = sum(added[name] for name in crowd.names(pods)) - sum(deleted.values())
    for pod in pods:
        container = pod["status"]["containerStatuses"][0]["containerID"].split("/")[-1]
        passed = re.search(rf'^.*status="ready" pod="default/{pod["metadata"]["name"]}"', logs["kubelet"], re.M)
        assert passed
        listened += kubelet_time(passed[0]) - container_starts(logs["containerd"])[container] - LISTENS_AFTER
        # The controller counts from the condition's time, which is cut to whole seconds.
        [ready] = [it["lastTransitionTime"] for it in pod["status"]["conditions"] if it["type"] == "Ready"]
        unavailable += crowd.instant(ready) + MIN_READY_SECONDS - kubelet_time(passed[0])
    return stopping, unavailable, listened


def test_every_second_of_the_slow_rollout_is_explained_and_its_advice_holds(release: Release, tmp_path: Path) -> None:
    lab, completed = release.lab, 'podspan_rollouts_total{kind="Deployment",outcome="complete"}'
    wait_for(lambda: explained(lab, "deploy/web")["rollouts"][0]["outcome"] == "complete", "the install")
    counted = sum(of_each_replica(release, completed))
    # This rollout already brings the change that it will advise, which only the next one can gain from.
    obeying = {"spec": {"template": {"spec": {"containers": [{"name": "app", "command": ["sh", "-c", OBEYING]}]}}}}
    lab.run("kubectl", "patch", "deploy/web", "-p", json.dumps(obeying))
    told = lab.run(PODSPAN, "explain", "deploy/web", "--follow")
    print(f"\n{told}")
    assert "(insufficient_cpu), while the old pod web-" in told
    before = explained(lab, "deploy/web")
    [rollout] = before["rollouts"]
    [startups] = [cause["parts"] for cause in rollout["causes"] if cause["kind"] == "pod.startup"]
    probe_periods = sum(part["seconds"] for part in startups if part["kind"] == "wait.probe")
    split = (shares(rollout)["pod.termination"], shares(rollout)["wait.min_ready"], probe_periods)
    print("stopping, minReadySeconds and probe periods:", split, "unexplained:", shares(rollout)["wait.unexplained"])
    # All three vary by a second for each pod from one rollout to the next, so each is held to this rollout's truth.
    truth = true_waits(lab)
    print("the same by the logs:", truth)
    assert first_finding(rollout) == ("sigterm_ignored", "app")
    assert len({step["attributes"].get("k8s.node.name") for step in rollout["steps"]} - {None}) == 3

    lab.run("kubectl", "rollout", "restart", "deploy/web")
    lab.run(PODSPAN, "explain", "deploy/web", "--follow")
    after = explained(lab, "deploy/web")
    advice, saved = rollout["advice"][0], rollout["durationSeconds"] - after["rollouts"][0]["durationSeconds"]
    print(
        f"{advice['change']}: promised {advice['savingLowSeconds']} to {advice['savingHighSeconds']} s, saved {saved}"
    )
    assert split == pytest.approx(truth, abs=0.5)

    assert advice["change"] == "handle_sigterm"
    assert advice["savingLowSeconds"] <= saved <= advice["savingHighSeconds"]

    assert of_each_replica(release, "podspan_cluster_leader") == [0, 1]
    assert sum(of_each_replica(release, completed)) == counted + 2
    for name, document in (("before", before), ("after", after)):
        (tmp_path / name).write_text(json.dumps(document))
    for pair, status in ((("before", "after"), 0), (("after", "before"), 1)):
        compared = lab.attempt(PODSPAN, "compare", *(tmp_path / name for name in pair), "--max-rollout", "150s")
        assert compared.returncode == status, compared.stdout + compared.stderr


def test_top_asks_every_node_and_names_the_one_that_does_not_answer(release: Release) -> None:
    lab = release.lab
    [web] = json.loads(lab.run(PODSPAN, "top", "-A", "-l", "app=web", "-o", "json"))["workloads"]
    assert (web["workload"], web["startups"] % 3) == ("web", 0)
    print("\n" + lab.run(PODSPAN, "top", "-A"))

    third = lab.node(3)
    third.run("sh", "-c", 'kill -STOP "$(cat "$LAB_STATE/nodes/3/kubelet.pid")"')
    partial = lab.attempt(PODSPAN, "top", "-o", "json")
    third.run("sh", "-c", 'kill -CONT "$(cat "$LAB_STATE/nodes/3/kubelet.pid")"')
    assert "no answer from node lab-node-3" in partial.stderr
    assert json.loads(partial.stdout)["workloads"][0]["startups"] == web["startups"] * 2 / 3


def test_without_the_cluster_service_explain_says_what_is_missing(release: Release) -> None:
    release.kubectl("delete", "deployment", "podspan-cluster", "--cascade=foreground")
    told = release.lab.run(PODSPAN, "explain", "deploy/web")
    print(f"\n{told}")
    assert told.startswith("default/web: 3 ready")
    assert "The rollout itself is missing" in told
