"""Workloads for the tests of rollouts, and what `explain` says of them."""

import json
from collections import defaultdict
from pathlib import Path

import yaml

import crowd
from harness import HERE, PODSPAN, Lab

OBEYS_SIGTERM = ["sh", "-c", "trap exit TERM; sleep inf & wait"]


def manifest(name: str) -> dict:
    return yaml.safe_load((HERE / "manifests" / f"{name}.yaml").read_text())


def workload(kind: str, name: str, container: dict | None = None, **spec: object) -> dict:
    labels = {"app": name}
    pod = crowd.pod(name, container={"command": OBEYS_SIGTERM} | (container or {}))["spec"]
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}, **spec}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def rolled_out(lab: Lab, target: str, *flags: str) -> None:
    lab.run("kubectl", "rollout", "status", target, "--timeout", "300s", *flags)


def install(lab: Lab, resource: dict) -> str:
    """Returns it as kubectl names it."""
    crowd.create(lab, [resource])
    target = f"{resource['kind'].lower()}/{resource['metadata']['name']}"
    rolled_out(lab, target)
    return target


def explained(lab: Lab, target: str, *flags: str | Path) -> dict:
    return json.loads(lab.run(PODSPAN, "explain", target, "-o", "json", *flags))


def shares(trace: dict) -> dict[str, float]:
    """The critical path by kind. It must add up, with under 5% of it unexplained."""
    totals: dict[str, float] = defaultdict(float)
    for step in trace["steps"]:
        totals[step["kind"]] += step["criticalSeconds"]
    assert abs(sum(totals.values()) - trace["durationSeconds"]) < 0.001, totals
    assert totals["wait.unexplained"] <= 0.05 * trace["durationSeconds"], totals
    return totals


def first_finding(trace: dict) -> tuple[str, str]:
    assert trace["findings"], trace
    return trace["findings"][0]["code"], trace["findings"][0]["subject"]
