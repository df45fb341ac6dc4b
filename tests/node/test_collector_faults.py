"""The collector is away while pods start. COLLECTOR_OUTAGE_SECONDS says for how long."""

import os
import time
from pathlib import Path

import pytest
import yaml

from bare_node import plain_pod
from harness import Agent, Receiver, running_lab, wait_for

pytestmark = pytest.mark.fault

OUTAGE_SECONDS = float(os.environ.get("COLLECTOR_OUTAGE_SECONDS", "20"))
LONGEST_BACKOFF_SECONDS = 30
PODS = ("first", "second", "third", "fourth")
PORT = 4310


def total(agent: Agent, metric: str) -> float:
    samples = (line.rsplit(" ", 1) for line in agent.metrics("text/plain").splitlines())
    values = [float(value) for series, value in samples if series.split("{")[0] == metric]
    assert values, f"there is no {metric}"
    return sum(values)


def test_every_span_of_an_outage_arrives_afterwards(tmp_path: Path) -> None:
    with running_lab() as lab:
        environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{PORT}", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
        agent = Agent(lab, tmp_path, environment=environment)
        for pod in PODS:
            lab.run("kubectl", "create", "-f", "-", stdin=yaml.safe_dump(plain_pod(pod)))
            time.sleep(OUTAGE_SECONDS / len(PODS))
        wait_for(lambda: total(agent, "podspan_startups_total") == len(PODS), "the startups to end")
        startups = agent.document()["startups"]
        produced = sum(len(startup["steps"]) + 1 for startup in startups)
        assert [(each["pod"]["name"], each["outcome"]) for each in startups] == [(pod, "ready") for pod in PODS]
        assert total(agent, "podspan_export_queue_spans") == produced
        assert total(agent, "podspan_export_failures_total") > 1

        receiver = Receiver(lab, tmp_path, "grpc", PORT, PODS[0])
        back = time.monotonic()
        wait_for(lambda: total(agent, "podspan_export_queue_spans") == 0, "the queue", LONGEST_BACKOFF_SECONDS + 10)
        print(f"\n{produced} spans arrived {time.monotonic() - back:.1f} s after an outage of {OUTAGE_SECONDS:.0f} s")
        for startup in startups:
            spans = [span for _, span in receiver.trace(startup["traceId"])]
            assert [span.name for span in spans if not span.parent_span_id] == ["pod.startup"]
            arrived = sorted(span.span_id.hex() for span in spans if span.parent_span_id)
            assert arrived == sorted(step["id"] for step in startup["steps"])
        assert total(agent, "podspan_exported_spans_total") == produced
        assert total(agent, "podspan_dropped_spans_total") == 0
        agent.stop()
        assert agent.log.read_text().count("cannot send traces") == 1
