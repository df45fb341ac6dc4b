"""One run of the scenarios on containerd 2.1 with two networks, seen through every output."""

import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pytest

from harness import PODSPAN, SCORED_SCENARIOS, Agent, Lab, Receiver, running_lab

pytestmark = pytest.mark.smoke

SHOP = "shop-cni900"
RECEIVER_PORTS = {"grpc": 4310, "http/protobuf": 4320}


@dataclass
class Run:
    lab: Lab
    score: subprocess.CompletedProcess[str]
    agent: Agent
    recorder: Agent
    recording: Path
    receivers: dict[str, Receiver]
    # Each protocol's exporter's document: agents see a fact at slightly different times.
    exported: dict[str, dict]


@pytest.fixture(scope="module")
def run(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Run]:
    """Two agents watch. The scored one has no flags and exports over gRPC; the other records, and uses HTTP."""
    folder = tmp_path_factory.mktemp("watch")
    recording = folder / "node.jsonl"
    with running_lab(LAB_CONTAINERD="2.1", LAB_NETWORKS="2") as lab:
        receivers = {protocol: Receiver(lab, folder, protocol, port, SHOP) for protocol, port in RECEIVER_PORTS.items()}
        agent = Agent(lab, folder, environment=receivers["grpc"].environment)
        recorder = Agent(
            lab, folder, "--record", recording, number=1, environment=receivers["http/protobuf"].environment
        )
        score = lab.score(SCORED_SCENARIOS, "--times-only")
        exported = {"grpc": agent.document(), "http/protobuf": recorder.document()}
        yield Run(lab, score, agent, recorder, recording, receivers, exported)


def shop(document: dict) -> dict:
    [startup] = [startup for startup in document["startups"] if startup["pod"]["name"] == SHOP]
    return startup


def seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def test_every_true_step_is_reported_on_time(run: Run) -> None:
    assert run.score.returncode == 0, run.score.stdout + run.score.stderr


@pytest.mark.parametrize("protocol", RECEIVER_PORTS)
def test_the_trace_arrives_within_two_seconds_of_ready(run: Run, protocol: str) -> None:
    last_arrival = max(arrival for arrival, _ in run.receivers[protocol].spans(SHOP))
    delay = last_arrival - run.lab.last_step_end(SHOP)
    print(f"\n{protocol}: the trace was accepted {delay:.3f} s after the readiness probe passed")
    assert 0 < delay <= 2


@pytest.mark.parametrize("protocol", RECEIVER_PORTS)
def test_the_trace_is_well_formed_and_is_the_apis_startup(run: Run, protocol: str) -> None:
    startup = shop(run.exported[protocol])
    spans = [span for _, span in run.receivers[protocol].spans(SHOP)]
    by_id = {span.span_id: span for span in spans}
    [root] = [span for span in spans if not span.parent_span_id]

    assert {span.trace_id.hex() for span in spans} == {startup["traceId"]}
    assert len(by_id) == len(spans) == len(startup["steps"]) + 1
    assert all(len(span_id) == 8 and any(span_id) for span_id in by_id)
    for interval, span in [(startup, root), *((step, by_id[bytes.fromhex(step["id"])]) for step in startup["steps"])]:
        times = (span.start_time_unix_nano / 1e9, span.end_time_unix_nano / 1e9)
        assert times == pytest.approx((seconds(interval["start"]), seconds(interval["end"])), abs=1e-5, rel=0)
        if span is not root:
            parent = by_id[span.parent_span_id]
            assert (span.name, parent.span_id.hex()) == (interval["kind"], interval["parentId"] or root.span_id.hex())
            assert parent.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
            assert span.end_time_unix_nano <= parent.end_time_unix_nano


@pytest.mark.parametrize("protocol", RECEIVER_PORTS)
def test_otel_tui_shows_the_whole_trace(run: Run, protocol: str) -> None:
    startup = shop(run.exported[protocol])
    screen = run.receivers[protocol].last_screen()
    assert f"{SHOP} ({startup['traceId']})" in screen, screen
    assert f"span count: {len(startup['steps']) + 1} " in screen, screen


def test_promtool_finds_nothing_wrong_with_the_metrics(run: Run) -> None:
    metrics = run.agent.metrics("text/plain; version=0.0.4")
    assert re.search(r"^podspan_startup_duration_seconds_count\S* [1-9]", metrics, re.MULTILINE), metrics
    result = run.lab.attempt("promtool", "check", "metrics", stdin=metrics)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_exemplars_name_startups(run: Run) -> None:
    exemplars = set(re.findall(r'# \{trace_id="(\w+)"', run.agent.metrics("application/openmetrics-text")))
    assert exemplars
    assert exemplars <= {startup["traceId"] for startup in run.agent.document()["startups"]}


def test_grpcurl_gets_the_same_startup_through_reflection(run: Run) -> None:
    def call(method: str, request: dict) -> dict:
        target = (run.agent.api_address, f"podspan.v1.Startups/{method}")
        return json.loads(run.lab.run("grpcurl", "-plaintext", "-d", json.dumps(request), *target))

    def outline(startup: dict) -> list[tuple]:
        return [(step["id"], step["kind"], seconds(step["start"]), seconds(step["end"])) for step in startup["steps"]]

    expected = shop(run.agent.document())
    [listed] = call("ListStartups", {"pod": SHOP})["startups"]
    assert outline(listed) == outline(expected)
    assert call("GetStartup", {"traceId": expected["traceId"]}) == listed


def test_replay_gives_the_live_document(run: Run) -> None:
    live = run.recorder.document()
    run.recorder.stop()
    assert shop(live)["outcome"] == "ready"
    assert json.loads(run.lab.run(PODSPAN, "replay", run.recording, "--output", "json")) == live
