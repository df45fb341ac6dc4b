"""`podspan cluster` beside one agent: pods with no node, and rollouts that go well and badly."""

import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

import crowd
from harness import (
    PODSPAN,
    Agent,
    ClusterService,
    Lab,
    running_lab,
    side_by_side,
    start_jaeger,
    wait_for,
)
from workloads import explained, first_finding, install, manifest, rolled_out, shares, workload

AGENT = "http://127.0.0.1:9465"
BOTH = ("--agent", AGENT, "--cluster-api", ClusterService.API)
ONE_AT_A_TIME = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


@dataclass
class Cluster:
    lab: Lab
    folder: Path
    service: ClusterService
    jaeger: str
    export: dict[str, str]

    def play(self, *plays: Callable[["Cluster"], None]) -> None:
        side_by_side(*(partial(play, self) for play in plays))

    def kubectl(self, *arguments: str) -> str:
        return self.lab.run("kubectl", *arguments)

    def rollouts(self, name: str) -> list[dict]:
        return self.service.listed("rollouts", f"workload={name}")

    def once(self, name: str, *outcomes: str) -> dict:
        """The last rollout, once the workload's have had these outcomes."""
        wait_for(lambda: tuple(each["outcome"] for each in self.rollouts(name)) == outcomes, f"{name}: {outcomes}", 60)
        return self.rollouts(name)[-1]

    def restart(self, target: str) -> dict:
        self.kubectl("rollout", "restart", target)
        self.lab.run(PODSPAN, "explain", target, "--follow", *BOTH)
        [rollout] = explained(self.lab, target, *BOTH)["rollouts"]
        return rollout

    def ready(self, pod: str, agent: str = AGENT) -> dict:
        self.kubectl("wait", "--for", "condition=Ready", "--timeout", "90s", f"pod/{pod}")
        [startup] = explained(self.lab, pod, "--follow", "--agent", agent, "--cluster-api", ClusterService.API)[
            "startups"
        ]
        return startup

    def spans(self, trace_id: str) -> list[dict]:
        reply = self.lab.attempt("curl", "-s", "--noproxy", "*", f"{self.jaeger}/api/traces/{trace_id}")
        return [span for trace in json.loads(reply.stdout)["data"] or [] for span in trace["spans"]]


def start_service(lab: Lab, folder: Path, export: dict[str, str]) -> ClusterService:
    return ClusterService(lab, folder, "--stuck-after", "12s", "--record", folder / "cluster.jsonl", environment=export)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    folder = tmp_path_factory.mktemp("rollouts")
    with running_lab(LAB_VERBOSITY="2") as lab:
        otlp, ui = start_jaeger(lab, folder)
        export = {"OTEL_EXPORTER_OTLP_ENDPOINT": otlp}
        Agent(lab, folder, "--record", folder / "node.jsonl", environment=export)
        crowd.warm_up(lab)
        yield Cluster(lab, folder, start_service(lab, folder, export), ui, export)


def ignored_sigterm(cluster: Cluster) -> None:
    rollout = cluster.restart(install(cluster.lab, manifest("ignored-sigterm")))
    assert first_finding(rollout) == ("sigterm_ignored", "logger")
    assert 16 <= shares(rollout)["pod.termination"] <= 20
    assert (rollout["revision"], rollout["waves"], rollout["advice"][0]["change"]) == ("2", 2, "handle_sigterm")

    wait_for(lambda: len(cluster.spans(rollout["traceId"])) == len(rollout["steps"]) + 1, "the rollout in Jaeger")
    of_pods = [span for span in cluster.spans(rollout["traceId"]) if span["operationName"].startswith("pod.")]
    assert len(of_pods) == 4

    def leads_to_its_pod(span: dict) -> bool:
        [link] = [each for each in span["references"] if each["refType"] == "FOLLOWS_FROM"]
        names = {each["spanID"]: each["operationName"] for each in cluster.spans(link["traceID"])}
        return names.get(link["spanID"]) == span["operationName"]

    wait_for(lambda: all(map(leads_to_its_pod, of_pods)), "the pods' own traces")


def gated(cluster: Cluster) -> None:
    crowd.create(cluster.lab, [crowd.pod("gated", schedulingGates=[{"name": "lab.test/a"}, {"name": "lab.test/b"}])])
    time.sleep(2)
    cluster.kubectl("patch", "pod/gated", "--type=json", "-p", '[{"op": "remove", "path": "/spec/schedulingGates/0"}]')
    time.sleep(3)
    assert cluster.service.sum('podspan_unscheduled_pods{reason="gated"}') == 1
    cluster.kubectl("patch", "pod/gated", "--type=json", "-p", '[{"op": "remove", "path": "/spec/schedulingGates"}]')
    startup = cluster.ready("gated")
    assert first_finding(startup) == ("scheduling_gated", "lab.test/b")
    assert shares(startup)["schedule.gated"] >= 4

    def parents() -> dict[str, str]:
        names = {span["spanID"]: span["operationName"] for span in cluster.spans(startup["traceId"])}
        spans = [span for span in cluster.spans(startup["traceId"]) if span["references"]]
        return {span["operationName"]: names.get(span["references"][0]["spanID"], "") for span in spans}

    joined = {"schedule.gated": "schedule", "schedule": "pod.startup", "sandbox": "pod.startup"}
    wait_for(lambda: joined.items() <= parents().items(), "the spans of both in one trace")


def quota(cluster: Cluster) -> None:
    cluster.kubectl("create", "namespace", "rationed")
    cluster.kubectl("create", "quota", "ration", "-n", "rationed", "--hard", "pods=0")
    stateful = workload("StatefulSet", "rationed-set")
    crowd.create(
        cluster.lab, [manifest("quota"), stateful | {"metadata": {"name": "rationed-set", "namespace": "rationed"}}]
    )
    time.sleep(12)
    for name in ("rationed", "rationed-set"):
        assert first_finding(cluster.once(name, "progressing")) == ("create_refused", "quota")
    cluster.kubectl("patch", "quota", "ration", "-n", "rationed", "-p", '{"spec": {"hard": {"pods": "2"}}}')
    for name in ("rationed", "rationed-set"):
        rollout = cluster.once(name, "complete")
        assert "exceeded quota: ration" in rollout["findings"][0]["summary"]
        assert shares(rollout)["wait.create"] >= 11


def preemption(cluster: Cluster) -> None:
    cluster.kubectl("create", "priorityclass", "urgent", "--value", "1000")
    holder = crowd.pod("seat-holder", terminationGracePeriodSeconds=10)
    crowd.start(cluster.lab, [holder | {"metadata": {"name": "seat-holder", "labels": {"lab.test/seat": "taken"}}}])
    crowd.create(cluster.lab, [manifest("preemption")])
    startup = cluster.ready("preemptor")
    assert first_finding(startup) == ("preemption", "seat-holder")
    assert 8.5 <= shares(startup)["schedule.preemption"] <= 13


def static_update(cluster: Cluster) -> None:
    def startups() -> list[dict]:
        return json.loads(cluster.lab.get(f"{AGENT}/api/v1/startups?pod=edited-lab-node&outcome=ready"))["startups"]

    crowd.create(cluster.lab, [manifest("static-update")])
    cluster.lab.run("./act", "add-static", "edited")
    # An edit just after a sync would wait for relists before the old pod is stopped.
    time.sleep(3)
    edit = "cd /etc/kubernetes/manifests && sed s/first/second/ edited.yaml >.edited && mv .edited edited.yaml"
    cluster.lab.run("sh", "-c", edit)
    wait_for(lambda: len(startups()) == 2, "the second startup", 45)
    first, second = startups()
    assert (first["findings"], first_finding(second)[0]) == ([], "predecessor_stopping")
    assert 4.9 <= shares(second)["wait.predecessor"] <= 7
    assert shares(second)["admit"] < 1


def fits_nowhere(cluster: Cluster) -> None:
    crowd.create(cluster.lab, [crowd.pod("huge", container={"resources": {"requests": {"memory": "9Ti"}}})])
    wait_for(lambda: cluster.service.listed("startups", "pod=huge&stuck=true"), "it to be stuck")
    stuck = json.loads(
        cluster.lab.run(PODSPAN, "top", "--stuck", "--agent", AGENT, "--agent", ClusterService.API, "-o", "json")
    )
    [huge] = [each for each in stuck["startups"] if each["pod"]["name"] == "huge"]
    assert first_finding(huge) == ("unschedulable", "insufficient_memory")
    assert cluster.service.sum('podspan_unscheduled_pods{reason="insufficient_memory"}') == 1
    told = cluster.lab.run(PODSPAN, "explain", "huge")
    assert re.match(r"default/huge  starting for 1\d\.", told), told
    assert "Insufficient memory" in told
    cluster.kubectl("delete", "pod", "huge")
    wait_for(lambda: cluster.service.sum("podspan_never_scheduled_pods_total") == 1, "it to be counted")


def goes_wrong(cluster: Cluster) -> None:
    target = install(cluster.lab, workload("Deployment", "wrong", progressDeadlineSeconds=18))
    assert cluster.once("wrong", "complete")["findings"] == []
    cluster.kubectl("set", "image", target, "app=localhost:5000/app:missing1")
    cluster.once("wrong", "complete", "progressing")
    cluster.kubectl("set", "image", target, "app=localhost:5000/app:missing2")
    failed = cluster.once("wrong", "complete", "superseded", "failed")
    assert (failed["stuck"], first_finding(failed)[0]) == (True, "image_missing")
    cluster.kubectl("rollout", "undo", target, "--to-revision", "1")
    rollback = cluster.once("wrong", "complete", "superseded", "failed", "complete")
    assert (rollback["trigger"], rollback["revision"]) == ("rollback", "4")


def is_no_rollout(cluster: Cluster) -> None:
    """A scale-up is one. A scale-down, a new annotation and a lost pod are not."""
    target = install(cluster.lab, workload("Deployment", "scaled"))
    cluster.once("scaled", "complete")
    cluster.kubectl("scale", target, "--replicas", "2")
    grown = cluster.once("scaled", "complete", "complete")
    assert (grown["trigger"], [step["kind"] for step in grown["steps"]].count("pod.startup")) == ("scale_up", 1)
    cluster.kubectl("scale", target, "--replicas", "1")
    cluster.kubectl("annotate", target, "note=one")
    cluster.kubectl("delete", "pods", "-l", "app=scaled")
    rolled_out(cluster.lab, target)
    time.sleep(2)
    assert len(cluster.rollouts("scaled")) == 2


def daemon_set(cluster: Cluster) -> None:
    rollout = cluster.restart(install(cluster.lab, workload("DaemonSet", "daemon", minReadySeconds=4)))
    assert (rollout["workloadKind"], rollout["trigger"], first_finding(rollout)[0]) == (
        "DaemonSet",
        "update",
        "min_ready",
    )
    assert shares(rollout)["pod.termination"] > 0


@pytest.mark.smoke
def test_a_rollout_and_a_gated_pod_are_explained_and_joined_in_jaeger(cluster: Cluster) -> None:
    cluster.play(ignored_sigterm, gated)


def test_each_wait_has_its_finding_and_each_rollout_ends_as_it_should(cluster: Cluster) -> None:
    cluster.play(quota, preemption, static_update, fits_nowhere, goes_wrong, is_no_rollout, daemon_set)


@pytest.mark.parametrize(
    ("change", "settings"),
    [("max_surge", {"replicas": 4}), ("min_ready", {"replicas": 1, "minReadySeconds": 8})],
    ids=["max_surge", "min_ready"],
)
def test_a_rollouts_patch_saves_what_it_predicts(cluster: Cluster, change: str, settings: dict) -> None:
    name = change.replace("_", "-")
    target = install(cluster.lab, workload("Deployment", name, strategy=ONE_AT_A_TIME, **settings))
    before = cluster.restart(target)
    patch = cluster.lab.run(PODSPAN, "explain", target, "-o", "patch", *BOTH)
    cluster.lab.run("kubectl", "patch", target, "--patch-file", "/dev/stdin", stdin=patch)
    advice, saved = before["advice"][0], before["durationSeconds"] - cluster.restart(target)["durationSeconds"]
    low, high = advice["savingLowSeconds"], advice["savingHighSeconds"]
    print(f"\n{change}: promised {low:.1f} to {high:.1f} s, saved {saved:.1f}")
    assert advice["change"] == change
    assert low <= saved <= high


def test_killed_in_a_rollout_it_comes_back_with_the_same_ids(cluster: Cluster) -> None:
    target = install(
        cluster.lab, workload("Deployment", "killed", replicas=3, minReadySeconds=3, strategy=ONE_AT_A_TIME)
    )
    cluster.kubectl("rollout", "restart", target)
    wait_for(
        lambda: cluster.rollouts("killed")[-1]["waves"] == 2 and not cluster.rollouts("killed")[-1].get("end"), "wave 2"
    )
    before = cluster.rollouts("killed")[-1]
    cluster.service.kill()
    cluster.service = start_service(cluster.lab, cluster.folder, cluster.export)
    after = cluster.once("killed", "complete")

    def startup_ids(rollout: dict) -> set[str]:
        return {step["id"] for step in rollout["steps"] if step["kind"] == "pod.startup"}

    assert (after["traceId"], after["reconstructed"], after["waves"]) == (before["traceId"], True, 3)
    assert startup_ids(before) <= startup_ids(after)
    assert abs(crowd.instant(after["start"]) - crowd.instant(before["start"])) <= 1
    shares(after)
    assert cluster.service.sum("podspan_rollouts_total") == 1


def test_a_pod_waits_for_a_node_to_be_added(cluster: Cluster) -> None:
    lab = cluster.lab
    crowd.create(lab, [crowd.pod("early", nodeSelector={"kubernetes.io/hostname": "lab-node-2"})])
    uid = cluster.kubectl("get", "pod", "early", "-o", "jsonpath={.metadata.uid}")
    # No autoscaler runs in the lab. This is Cluster Autoscaler's Event, as its source words it.
    announcement = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "scale-up"},
        "involvedObject": {"kind": "Pod", "namespace": "default", "name": "early", "uid": uid},
        "reason": "TriggeredScaleUp",
        "message": "pod triggered scale-up: [{workers 1->2 (max: 3)}]",
        "firstTimestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    crowd.create(lab, [announcement])
    lab.run("./lab", "add-node", "5", "4")
    cluster.kubectl("wait", "--for", "condition=Ready", "pod/early")
    # As on a real node, the agent comes after the first pods, and finds none still starting.
    cluster.kubectl("wait", "--for", "condition=Ready", "pods", "--field-selector", "spec.nodeName=lab-node-2")
    folder = cluster.folder / "second"
    folder.mkdir()
    Agent(lab.node(2), folder, "--api-listen", "0.0.0.0:9465", "--record", folder / "node.jsonl")
    startup = cluster.ready("early", "http://10.200.0.2:9465")
    split = shares(startup)
    print(f"\nA boot of 5 s and a network 4 s late: {dict(split)}")
    assert first_finding(startup)[0] == "node_boot"
    assert 5 <= split["node.boot"] <= 9
    assert split["node.kubelet"] <= 3
    assert 3 <= split["node.network"] <= 8
    assert [step["subject"] for step in startup["steps"] if step["kind"] == "schedule.scale_up"] == ["workers"]


def test_a_rollout_through_an_outage_of_the_api_server_is_counted_once(cluster: Cluster) -> None:
    target = install(
        cluster.lab, workload("Deployment", "outage", replicas=2, minReadySeconds=3, strategy=ONE_AT_A_TIME)
    )
    cluster.once("outage", "complete")
    counted = cluster.service.sum("podspan_rollouts_total")
    cluster.kubectl("rollout", "restart", target)
    trace = cluster.once("outage", "complete", "progressing")["traceId"]
    cluster.lab.run("./act", "take-away", "apiserver", "3")
    wait_for(lambda: cluster.service.sum("podspan_rollouts_total") > counted, "the rollout's end", 120)

    after = cluster.once("outage", "complete", "complete")
    assert (after["traceId"], after["availablePods"]) == (trace, 2)
    wait_for(lambda: any(not span["references"] for span in cluster.spans(trace)), "its root span")
    ids = [span["spanID"] for span in cluster.spans(trace)]
    assert len(ids) == len(set(ids))
    assert {step["id"] for step in after["steps"]} < set(ids)
    assert cluster.service.sum("podspan_rollouts_total") == counted + 1
