"""What the kubelet's metrics, its traces, the pods' status and Events each reveal of the same startups, beside podspan.

Each is read as generously as it allows: spans that name no container are matched by their order, and gaps and
differences count as measurements.
"""

import json
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from bare_node import pods, scenario
from crowd import instant, warm_up
from harness import Agent, Lab, Receiver, running_lab, wait_for

pytestmark = pytest.mark.cost

SHOP = "shop-cni900"
ROWS = {
    "Total to Ready": ["total"],
    "Scheduling": ["schedule"],
    "Volumes": ["volume"],
    "DRA": ["dra"],
    "Sandbox": ["sandbox"],
    "Each network": ["network"],
    "Pull": ["pull"],
    "Pull queue": ["wait.pull_queue"],
    "Create, start": ["create", "start"],
    "Init container": ["init"],
    "postStart hook": ["post_start"],
    "Probes, when they passed": ["startup_probe", "readiness_probe"],
    "The kubelet's waits": ["wait.volume_poll", "wait.relist"],
}
# Creates each object with a request of its own, since kubectl would blur the moment.
CREATE = """
import json, os, ssl, sys, time
from http.client import HTTPSConnection
state = os.environ["LAB_STATE"]
token = open(f"{state}/tokens.csv").read().partition(",")[0]
server = HTTPSConnection("127.0.0.1", context=ssl.create_default_context(cafile=f"{state}/ca.crt"))
server.connect()
sent = {}
for pod in json.load(sys.stdin):
    sent[pod["metadata"]["name"]] = time.time()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    server.request("POST", "/api/v1/namespaces/default/pods", json.dumps(pod), headers)
    reply = server.getresponse()
    assert reply.status == 201, reply.read()
    reply.read()
print(json.dumps(sent))
"""


class Timing(NamedTuple):
    """What is known of one step: its length, its end, or both."""

    length: float | None
    end: float | None = None


# A pod, a kind and a subject.
Key = tuple[str, str, str]
Account = dict[Key, Timing]


@dataclass
class Play:
    """All that was collected."""

    created: dict[str, float]
    reference: dict[str, list]
    log: str
    metrics: tuple[str, str]
    requests: list[bytes]
    pods: list[dict]
    events: list[dict]
    startups: list[dict]


def play(lab: Lab, folder: Path) -> Play:
    receiver = Receiver(lab, folder, "grpc", 4310, "kubelet")
    agent = Agent(lab, folder)
    warm_up(lab)
    lab.outlive_probe_period()
    objects = scenario("shop", "pull-queue")
    others = {"apiVersion": "v1", "kind": "List", "items": [each for each in objects if each["kind"] != "Pod"]}
    lab.run("kubectl", "create", "-f", "-", stdin=json.dumps(others))
    before = lab.get("http://127.0.0.1:10255/metrics")
    created = json.loads(lab.run("python3", "-c", CREATE, stdin=json.dumps(pods(objects))))
    lab.run("kubectl", "wait", "--for", "condition=Ready", "--timeout", "90s", "pod", *created)
    ready = time.time()
    after = lab.get("http://127.0.0.1:10255/metrics")
    wait_for(lambda: any(arrival > ready for arrival, _ in receiver.requests()), "the kubelet's spans")
    wait_for(lambda: all("end" in each for each in agent.document()["startups"]), "the agent")
    program = "from reference import *; print(json.dumps(reference(kubectl('get', 'pod', sys.argv[1]))))"
    return Play(
        created,
        {name: json.loads(lab.run("python3", "-c", program, name)) for name in created},
        lab.run("sh", "-c", 'grep -E "SyncLoop ADD|Patch status for pod" "$LAB_STATE/log/kubelet.log"'),
        (before, after),
        [request for _, request in receiver.requests()],
        json.loads(lab.run("kubectl", "get", "pod", *created, "-o", "json"))["items"],
        json.loads(lab.run("kubectl", "get", "events", "-o", "json"))["items"],
        agent.document()["startups"],
    )


def between(start: float | None, end: float) -> Timing:
    return Timing(None if start is None else end - start, end)


def truth(play: Play) -> Account:
    """The lab's reference, with the steps that it lacks from the kubelet's log and the shop's own `sleep`s."""

    def logged(pod: str, pattern: str) -> float:
        line = next(line for line in play.log.splitlines() if f'"default/{pod}"' in line and re.search(pattern, line))
        return datetime.strptime(f"{datetime.now().year}{line[1:21]}", "%Y%m%d %H:%M:%S.%f").timestamp()

    account: Account = {}
    for pod, created in play.created.items():
        steps = play.reference[pod]
        account |= {(pod, kind, subject): between(start, end) for kind, subject, start, end in steps}
        account[pod, "schedule", ""] = between(created, logged(pod, "SyncLoop ADD"))
        account[pod, "total", ""] = between(created, logged(pod, r'"True\W+type\W+Ready'))
        mounted = max(end for kind, _, _, end in steps if kind == "volume")
        noticed = min(start for kind, _, start, _ in steps if kind in ("dra", "sandbox"))
        account[pod, "wait.volume_poll", ""] = between(mounted, noticed)
    shop = play.reference[SHOP]
    exited = next(end for kind, subject, _, end in shop if (kind, subject) == ("start", "migrate")) + 0.3
    noticed = min(start for _, subject, start, _ in shop if subject == "proxy" and start)
    return account | {
        (SHOP, "init", "migrate"): Timing(0.3),
        (SHOP, "post_start", "app"): Timing(0.4),
        (SHOP, "wait.relist", ""): between(exited, noticed),
    }


def from_metrics(play: Play) -> dict[str, float]:
    """By kind, the seconds that the node's histograms gained. None of them names a pod."""

    def gained(name: str, label: str = "") -> float:
        pattern = rf"^{name}_sum(?=.*{label})\S* (\S+)$"
        before, after = (sum(map(float, re.findall(pattern, text, re.MULTILINE))) for text in play.metrics)
        return after - before

    def calls(operation: str) -> float:
        return gained("kubelet_runtime_operations_duration_seconds", f'"{operation}"')

    return {
        "total": gained("kubelet_pod_start_total_duration_seconds"),
        "volume": gained("storage_operation_duration_seconds", '"volume_mount"'),
        "dra": gained("dra_grpc_operations_duration_seconds", "NodePrepareResources"),
        "sandbox": calls("run_podsandbox"),
        "pull": calls("pull_image"),
        "wait.pull_queue": gained("kubelet_image_pull_duration_seconds") - calls("pull_image"),
        "create": calls("create_container"),
        "start": calls("start_container"),
        "post_start": calls("exec_sync"),
    }


def kubelet_spans(play: Play, pod: str) -> list[Span]:
    """The spans of every trace that names the pod, in order."""
    groups = [
        group for request in play.requests for group in ExportTraceServiceRequest.FromString(request).resource_spans
    ]
    spans = [span for group in groups for scope in group.scope_spans for span in scope.spans]
    traces = {span.trace_id for span in spans if any(pair.value.string_value == pod for pair in span.attributes)}
    return sorted((span for span in spans if span.trace_id in traces), key=lambda span: span.start_time_unix_nano)


def from_traces(play: Play) -> Iterator[tuple[Key, Timing]]:
    kinds = {"PullImage": "pull", "CreateContainer": "create", "StartContainer": "start", "ExecSync": "post_start"}
    for pod in play.pods:
        name, spec = pod["metadata"]["name"], pod["spec"]
        containers = [each["name"] for each in spec.get("initContainers", []) + spec["containers"]]
        started, looked_up = 0, 0.0
        for span in kubelet_spans(play, name):
            call, start, end = (
                span.name.rpartition("/")[2],
                span.start_time_unix_nano / 1e9,
                span.end_time_unix_nano / 1e9,
            )
            if call == "RunPodSandbox":
                yield (name, "sandbox", ""), between(start, end)
            elif call in kinds:
                yield (name, kinds[call], containers[started - (call == "ExecSync")]), between(start, end)
            if call == "PullImage":
                yield (name, "wait.pull_queue", containers[started]), between(looked_up, start)
            looked_up = end if call == "ImageStatus" else looked_up
            started += call == "StartContainer"


def from_status(play: Play) -> Iterator[tuple[Key, Timing]]:
    for pod in play.pods:
        name, status, created = pod["metadata"]["name"], pod["status"], instant(pod["metadata"]["creationTimestamp"])
        turned = {each["type"]: instant(each["lastTransitionTime"]) for each in status["conditions"]}
        yield (name, "total", ""), between(created, turned["Ready"])
        yield (name, "schedule", ""), between(created, turned["PodScheduled"])
        yield (name, "sandbox", ""), between(None, turned["PodReadyToStartContainers"])
        for container in status.get("initContainerStatuses", []) + status["containerStatuses"]:
            [state] = container["state"].values()
            yield (name, "start", container["name"]), between(None, instant(state["startedAt"]))
            yield (name, "readiness_probe", container["name"]), between(None, turned["ContainersReady"])
            yield (name, "startup_probe", container["name"]), between(None, turned["Initialized"])
            if "finishedAt" in state:
                yield (
                    (name, "init", container["name"]),
                    between(instant(state["startedAt"]), instant(state["finishedAt"])),
                )


def from_events(play: Play) -> Iterator[tuple[Key, Timing]]:
    def seconds(duration: str) -> float:
        return float(duration[:-2]) / 1000 if duration.endswith("ms") else float(duration[:-1])

    created = {pod["metadata"]["name"]: instant(pod["metadata"]["creationTimestamp"]) for pod in play.pods}
    moments: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for event in play.events:
        about = event["involvedObject"]
        name, container = about["name"], about.get("fieldPath", "").partition("{")[2][:-1]
        at = moments[name, container][event["reason"]] = instant(event["eventTime"] or event["firstTimestamp"])
        if event["reason"] == "Scheduled" and name in created:
            yield (name, "schedule", ""), between(created[name], at)
        if took := re.search(r"in (\S+) \((\S+) including waiting", event["message"]):
            yield (name, "pull", container), Timing(seconds(took[1]))
            yield (name, "wait.pull_queue", container), Timing(seconds(took[2]) - seconds(took[1]))
    for (name, container), reasons in moments.items():
        if "Started" in reasons:
            yield (name, "create", container), between(reasons["Pulled"], reasons["Created"])
            yield (name, "start", container), between(reasons["Created"], reasons["Started"])


def from_podspan(play: Play) -> Iterator[tuple[Key, Timing]]:
    for startup in play.startups:
        # In reverse, so that the first of several like steps stands.
        for step in [startup | {"kind": "total", "subject": ""}, *reversed(startup["steps"])]:
            key = (startup["pod"]["name"], step["kind"], step["subject"])
            yield key, between(instant(step["start"]), instant(step["end"]))


def errors(true: Account, account: Account) -> list[float]:
    """Of each step that the account shows: in its length, or in its end where one of the two has no length."""
    found = []
    for key in true.keys() & account.keys():
        known = [abs(a - b) for a, b in zip(true[key], account[key], strict=True) if a is not None and b is not None]
        found += known[:1]
    return found


def spelt(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.0f} ms"


def cell(true: Account, account: Account) -> str:
    if not (found := errors(true, account)):
        return "not shown"
    ends_only = any(true[key].length and account[key].length is None for key in true.keys() & account.keys())
    notes = ["end only"] * ends_only + [f"{len(found)} of {len(true)}"] * (len(found) < len(true))
    return spelt(max(found)) + (f" ({', '.join(notes)})" if notes else "")


def sum_cell(true: Account, sums: dict[str, float]) -> str:
    if not (shown := sum(sums.get(kind, 0) for kind in {kind for _, kind, _ in true})):
        return "not shown"
    return f"sum only, {spelt(abs(shown - sum(timing.length or 0 for timing in true.values())))}"


def compare(play: Play) -> None:
    whole, sums = truth(play), from_metrics(play)
    rows = {row: {key: timing for key, timing in whole.items() if key[1] in kinds} for row, kinds in ROWS.items()}
    *kubelets, podspans = (dict(read(play)) for read in (from_traces, from_status, from_events, from_podspan))
    print("\n\n| Largest error | Steps | Kubelet's metrics | Kubelet's traces | Pod status | Events | podspan |")
    print("| --- " * 7 + "|")
    for row, true in rows.items():
        cells = [sum_cell(true, sums), *(cell(true, account) for account in (*kubelets, podspans))]
        print("|", " | ".join([row, str(len(true)), *cells]), "|")

    assert all(sums.values()), f"a metric of the kubelet's was not found: {sums}"
    assert all(errors(whole, account) for account in kubelets), "one of the kubelet's accounts was not read"
    for row, true in rows.items():
        found = errors(true, podspans)
        assert len(found) == len(true) > 0, f"{row}: podspan lacks {true.keys() - podspans.keys()}"
        assert max(found) <= 0.25, row


def test_podspan_shows_every_step_within_250_ms(tmp_path: Path) -> None:
    tracing = "tracing: {endpoint: '127.0.0.1:4310', samplingRatePerMillion: 1000000}"
    with running_lab(LAB_KUBELET_CONFIG=tracing, LAB_NETWORKS="2") as lab:
        played = play(lab, tmp_path)
    compare(played)
