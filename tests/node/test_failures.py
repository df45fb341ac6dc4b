"""Startups that go wrong, on one lab and in under a minute."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from harness import Agent, Lab, Receiver, running_lab, wait_for

pytestmark = pytest.mark.smoke

REPORT_SOCKET = "/run/report.sock"


@dataclass
class Node:
    lab: Lab
    agent: Agent
    receiver: Receiver

    def start_pod_without_image(self, pod: str) -> None:
        self.lab.run("kubectl", "run", pod, f"--image=localhost:5000/{pod}:missing")

    def startups(self, pod: str) -> list[dict]:
        return [startup for startup in self.agent.document()["startups"] if startup["pod"]["name"] == pod]

    def spans(self, pod: str) -> list[Span]:
        return [span for _, span in self.receiver.spans(pod)]

    def delete(self, pod: str) -> Span:
        """Returns the root span, which the deletion sends."""
        self.lab.run("kubectl", "delete", "pod", pod, "--now")
        wait_for(lambda: any(not span.parent_span_id for span in self.spans(pod)), "the root span")
        [root] = [span for span in self.spans(pod) if not span.parent_span_id]
        return root


@pytest.fixture(scope="module")
def node(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Node]:
    folder = tmp_path_factory.mktemp("failures")
    with running_lab() as lab:
        receiver = Receiver(lab, folder, "grpc", 4310, "stuck")
        flags = ("--stuck-after", "3s", "--report-socket", REPORT_SOCKET)
        agent = Agent(lab, folder, *flags, environment=receiver.environment)
        yield Node(lab, agent, receiver)
        agent.stop()


def attributes(span: Span) -> dict[str, str]:
    return {pair.key: pair.value.string_value for pair in span.attributes}


def test_a_stuck_pod_is_traced_while_it_is_stuck_and_its_root_comes_last(node: Node) -> None:
    node.start_pod_without_image("stuck")
    wait_for(lambda: any(span.name == "stuck" for span in node.spans("stuck")), "the stuck span")
    time.sleep(2)
    early = node.spans("stuck")
    [startup] = node.startups("stuck")
    [stuck] = [span for span in early if span.name == "stuck"]
    assert (startup["outcome"], startup["stuck"]) == ("starting", True)
    assert {"volume", "sandbox", "network"} <= {span.name for span in early}
    assert all(span.parent_span_id for span in early)
    assert stuck.status.code == Status.STATUS_CODE_ERROR
    assert "image_missing" in attributes(stuck).values()

    root = node.delete("stuck")
    spans = node.spans("stuck")
    ids = {span.span_id for span in spans}
    assert [startup["outcome"] for startup in node.startups("stuck")] == ["deleted"]
    assert stuck.parent_span_id == root.span_id
    assert len(ids) == len(spans), "a span was sent twice"
    assert all(span.parent_span_id in ids for span in spans if span != root)
    assert {span.trace_id.hex() for span in spans} == {startup["traceId"]}


def test_a_reported_step_reaches_the_api_and_the_trace(node: Node) -> None:
    node.start_pod_without_image("reporter")
    wait_for(lambda: node.startups("reporter"), "the startup")
    start = datetime.now(UTC)
    time.sleep(0.2)
    end = datetime.now(UTC)
    step = {"kind": "cni.ipam", "subject": "eth0", "start": start.isoformat(), "end": end.isoformat()}
    request = json.dumps(step | {"namespace": "default", "name": "reporter", "attributes": {"pool": "a"}})
    curl = ("curl", "--fail-with-body", "-sS", "--noproxy", "*", "--unix-socket", REPORT_SOCKET)
    reply = json.loads(node.lab.run(*curl, "--json", request, "http://localhost/api/v1/steps"))

    root = node.delete("reporter")
    [startup] = node.startups("reporter")
    [listed] = [step for step in startup["steps"] if step["kind"] == "cni.ipam"]
    [span] = [span for span in node.spans("reporter") if span.name == "cni.ipam"]
    assert reply["traceId"] == startup["traceId"] == root.trace_id.hex()
    assert (listed["subject"], listed["source"], listed["id"]) == ("eth0", "reported", span.span_id.hex())
    assert (datetime.fromisoformat(listed["start"]), datetime.fromisoformat(listed["end"])) == (start, end)
    assert attributes(span)["podspan.reported.pool"] == "a"


def test_each_refusal_of_an_image_has_its_own_reason(node: Node) -> None:
    score = node.lab.score(["refused-images"])
    assert score.returncode == 0, score.stdout + score.stderr
