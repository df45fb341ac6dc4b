"""Replayed startups, as a real Jaeger's query API gives them back."""

import json
import os
import subprocess
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import pytest

from jaeger_bridge import Jaeger, running_jaeger

pytestmark = pytest.mark.smoke
RECORDINGS = Path(__file__).parents[1] / "recordings"


@pytest.fixture
def jaeger() -> Iterator[Jaeger]:
    with running_jaeger() as running:
        yield running


def search(jaeger: Jaeger, service: str, tags: dict[str, str]) -> list[dict]:
    # The recordings are older than any default look-back.
    query = {"service": service, "operation": "pod.startup", "tags": json.dumps(tags), "start": 1, "end": 2**52}
    with urllib.request.urlopen(f"{jaeger.ui}/api/traces?{urllib.parse.urlencode(query)}", timeout=10) as answer:
        return json.load(answer)["data"]


def stored(jaeger: Jaeger, startup: dict) -> dict:
    """Jaeger stores spans from a queue, so this waits for the last."""
    pod = startup["pod"]
    tags = {"k8s.namespace.name": pod["namespace"], "k8s.pod.name": pod["name"]}
    for _ in range(100):
        for trace in search(jaeger, startup.get("workload", pod)["name"], tags):
            if int(trace["traceID"], 16) == int(startup["traceId"], 16) and len(trace["spans"]) > len(startup["steps"]):
                return trace
        time.sleep(0.1)
    pytest.fail(f"Jaeger has no whole trace of {pod}")


def replay(jaeger: Jaeger, recording: str, *flags: str) -> list[tuple[dict, dict]]:
    command = [os.environ["PODSPAN"], "replay", "--output=json", *flags, str(RECORDINGS / f"{recording}.jsonl")]
    printed = subprocess.check_output(command, env={"OTEL_EXPORTER_OTLP_ENDPOINT": jaeger.otlp}, timeout=60)
    startups = json.loads(printed)["startups"]
    assert startups
    return [(startup, stored(jaeger, startup)) for startup in startups]


def tags(span: dict) -> dict:
    return {tag["key"]: tag["value"] for tag in span["tags"]}


def references(span: dict, kind: str) -> list[str]:
    return [reference["spanID"] for reference in span["references"] if reference["refType"] == kind]


def root(trace: dict) -> dict:
    [span] = [span for span in trace["spans"] if not references(span, "CHILD_OF")]
    return span


@pytest.mark.parametrize("recording", ["shop", "retries", "identity", "lost-sandbox"])
def test_every_step_is_a_span_and_nothing_draws_a_warning(jaeger: Jaeger, recording: str) -> None:
    for startup, trace in replay(jaeger, recording):
        assert not trace["warnings"]
        assert [span["warnings"] for span in trace["spans"] if span["warnings"]] == []
        assert len(trace["spans"]) == len(startup["steps"]) + 1
        spans = {span["spanID"]: span for span in trace["spans"]}
        for step in startup["steps"]:
            span = spans[step["id"]]
            assert span["operationName"] == step["kind"]
            assert references(span, "CHILD_OF") == [step.get("parentId") or root(trace)["spanID"]]
            assert tags(span).get("podspan.subject", "") == step.get("subject", "")
            assert tags(span).get("error", False) == (step["outcome"] == "error")


def test_the_shop_is_found_by_its_own_namespace_and_pod_only(jaeger: Jaeger) -> None:
    _, (startup, trace) = replay(jaeger, "shop")
    name = startup["pod"]["name"]
    assert search(jaeger, name, {"k8s.namespace.name": "default", "k8s.pod.name": name}) == [trace]
    assert search(jaeger, name, {"k8s.namespace.name": "other", "k8s.pod.name": name}) == []
    assert search(jaeger, name, {"k8s.namespace.name": "default", "k8s.pod.name": "warm"}) == []
    events = [field["value"] for log in root(trace)["logs"] for field in log["fields"] if field["key"] == "event"]
    assert events == ["ready_to_start_containers", *["podspan.advice"] * len(startup["advice"])]


def test_a_restart_links_to_the_first_startup(jaeger: Jaeger) -> None:
    roots = [root(trace) for _, trace in replay(jaeger, "lost-sandbox")]
    firsts = {tags(span)["k8s.pod.name"]: span["spanID"] for span in roots if "podspan.trigger" not in tags(span)}
    restarts = [span for span in roots if "podspan.trigger" in tags(span)]
    assert restarts
    for span in restarts:
        assert references(span, "FOLLOWS_FROM") == [firsts[tags(span)["k8s.pod.name"]]]


def test_subjects_in_span_names_leave_out_what_is_generated(jaeger: Jaeger) -> None:
    names = {
        span["operationName"] for _, trace in replay(jaeger, "claims", "--span-subjects") for span in trace["spans"]
    }
    assert {"pod.startup", "sandbox", "start app", "network eth0"} <= names
    assert {name for name in names if name.startswith(("dra", "volume"))} == {
        "dra left-dra300",
        "dra right-dra500",
        "dra dra400",
        "volume kube-api-access",
    }


@pytest.mark.parametrize("recording", ["shop", "retries", "lost-sandbox", "failures", "crio-attachments"])
def test_explain_reads_back_what_the_api_gave(jaeger: Jaeger, recording: str) -> None:
    latest = {startup["pod"]["name"]: startup for startup, _ in replay(jaeger, recording, "--span-subjects")}
    for name, startup in latest.items():
        # The recordings' dates are fixed.
        command = [os.environ["PODSPAN"], "explain", name, "--jaeger", jaeger.ui, "--since=200000h", "--output=json"]
        assert json.loads(subprocess.check_output(command, env={}))["startups"] == [startup]
