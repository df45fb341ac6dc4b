"""100 pods at once on two cores, beside an agent whose collector is away and beside one that is frozen."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

import crowd
import usage
from harness import HERE, NO_COLLECTOR, PODSPAN, Agent, Lab, Receiver, running_lab, wait_for

pytestmark = pytest.mark.cost

BURST = 100
QUEUE_BYTES = 4 << 20


@dataclass
class Burst:
    verdict: crowd.Verdict
    counted: float
    dropped_spans: float
    queue_bytes: float
    agent_mebibytes: float
    containerd_mebibytes: float


def real_trace(lab: Lab, folder: Path) -> ResourceSpans:
    receiver = Receiver(lab, folder, "http/protobuf", 4310, "shop")
    settings = [f"{name}={value}" for name, value in receiver.environment.items()]
    lab.run("env", *settings, PODSPAN, "replay", HERE.parent / "recordings/shop.jsonl")
    receiver.kill()
    requests = (ExportTraceServiceRequest.FromString(request) for _, request in receiver.requests())
    return max((trace for request in requests for trace in request.resource_spans), key=lambda it: it.ByteSize())


def leave_a_full_queue(state: Path, spans_of_a_pod: ResourceSpans) -> None:
    """As an earlier agent would have."""
    trace = spans_of_a_pod.SerializeToString()
    spans = {"count": len(spans_of_a_pod.scope_spans[0].spans), "encoded": base64.b64encode(trace).decode()}
    header = {"format": "podspan-state", "version": 1, "node": "lab-node", "horizon": 0}
    lines = [header, *({"spans": spans | {"number": number}} for number in range(QUEUE_BYTES // len(trace)))]
    state.mkdir()
    (state / "state.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


@pytest.fixture(scope="module")
def burst(tmp_path_factory: pytest.TempPathFactory) -> Burst:
    folder, pods = tmp_path_factory.mktemp("saturated"), crowd.varied("crowd", BURST)
    with running_lab() as lab:
        leave_a_full_queue(folder / "state", real_trace(lab, folder))
        flags = ("--record", folder / "burst.jsonl", "--state-dir", folder / "state")
        agent = Agent(lab, folder, *flags, environment=NO_COLLECTOR)
        crowd.warm_up(lab)
        crowd.start(lab, pods)
        containerd = usage.mebibytes(lab, usage.component(lab, "containerd"), "RssAnon")
        wait_for(lambda: agent.sum("podspan_startups_total") > BURST, "the agent")
        peak, truth = usage.mebibytes(lab, agent.pid_in_lab(), "VmHWM"), crowd.truth(lab, pods)
        (folder / "truth.json").write_text(json.dumps(truth))
        counts = map(agent.sum, ("podspan_startups_total", "podspan_dropped_spans_total", "podspan_export_queue_bytes"))
        counted, dropped, queued = counts
        return Burst(crowd.judge(truth, agent.document()["startups"]), counted, dropped, queued, peak, containerd)


def test_a_saturated_node_is_still_traced_exactly(burst: Burst) -> None:
    verdict = burst.verdict
    print(f"\nsaturated: {verdict}; missing: {verdict.missing}")
    assert burst.counted == BURST + 1
    assert len(verdict.missing) <= 0.01 * verdict.steps
    assert verdict.invented == []
    assert verdict.error(0.95) <= 250
    assert verdict.within >= 0.95


def test_with_the_collector_away_and_the_queue_full_memory_is_bounded(burst: Burst) -> None:
    print(f"\npeak {burst.agent_mebibytes:.1f} MiB with {burst.queue_bytes / 2**20:.1f} MiB of spans queued")
    assert burst.dropped_spans > 0
    assert burst.queue_bytes > 0.99 * QUEUE_BYTES
    assert burst.agent_mebibytes <= 20


def test_frozen_through_a_burst_it_holds_nothing_up(burst: Burst, tmp_path: Path) -> None:
    """Every pod turns Ready, and containerd keeps no backlog. test_delay.py measures a small delay."""
    pods = crowd.varied("frozen", BURST)
    with running_lab() as lab:
        crowd.warm_up(lab)
        agent = Agent(lab, tmp_path, "--look-back", "0s", "--stuck-after", "30s")
        wait_for(lambda: agent.sum("podspan_source_up") == 7, "every source")
        agent.freeze()
        seconds = max(crowd.start(lab, pods))
        containerd, truth = usage.mebibytes(lab, usage.component(lab, "containerd"), "RssAnon"), crowd.truth(lab, pods)
        agent.thaw()
        wait_for(lambda: agent.sum("podspan_startups_total") == BURST, "every startup", 60)
        startups, stuck = agent.document()["startups"], agent.sum("podspan_stuck_startups_total")
    verdict = crowd.judge(truth, startups)
    print(f"\nReady in {seconds:.0f} s; containerd {containerd:.0f} MiB, and else {burst.containerd_mebibytes:.0f}")
    print(f"thawed: {verdict}; missing: {verdict.missing}")

    assert containerd <= burst.containerd_mebibytes + 16
    assert stuck == 0
    assert all(startup["reconstructed"] for startup in startups)
    assert len(verdict.missing) <= 0.02 * verdict.steps
    assert verdict.overclaim(0.95) <= 250
