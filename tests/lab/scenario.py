"""Plays a scenario: a manifest whose comment lines say what to do and what to expect. See README.md."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import api
from evidence import own_uid, runtime_name
from reference import kubectl

ACTIONS = {"before", "after"}
EXPECTATIONS = {"expect", "absent", "fails", "attribute", "outcomes", "triggers", "uncertain"}


def directives(scenario: Path, word: str) -> list[list[str]]:
    assert word in ACTIONS | EXPECTATIONS
    lines = re.findall(rf"^# (?:{runtime_name()}: )?{word} (.+)", scenario.read_text(), re.MULTILINE)
    return [line.split() for line in lines]


def check_spelling(scenario: Path) -> None:
    """A misspelt directive would otherwise pass as a comment."""
    words = re.findall(r"^# (?:crio: |containerd: )?([a-z]+:?) ", scenario.read_text(), re.MULTILINE)
    if unknown := set(words) - ACTIONS - EXPECTATIONS:
        sys.exit(f"{scenario}: no such directive: {', '.join(unknown)}; a comment line begins with a capital")


def warm_up() -> None:
    """Caches app:1."""
    pod = ["warm", "--image=localhost:5000/app:1"]
    subprocess.run(["kubectl", "run", *pod], capture_output=True, check=False)
    subprocess.run(
        ["kubectl", "wait", "--for=condition=Ready", "--timeout=90s", "pod/warm"], capture_output=True, check=True
    )


def outlive_probe_period() -> None:
    """A younger kubelet delays probes at random."""
    born = max((Path(os.environ["LAB_STATE"]) / name).stat().st_mtime for name in ("ready", "kubelet.pid"))
    time.sleep(max(0, born + 10 - time.time()))


def settled(pod: dict) -> bool:
    ready = any((c["type"], c["status"]) == ("Ready", "True") for c in pod["status"].get("conditions", []))
    return ready or pod["status"]["phase"] in ("Succeeded", "Failed")


def act(scenario: Path, command: list[str]) -> None:
    environment = os.environ | {"SCENARIO": str(scenario.resolve())}
    folder = Path(__file__).parent
    subprocess.run(" ".join(command), shell=True, check=True, stdout=subprocess.DEVNULL, cwd=folder, env=environment)


def play(scenario: Path) -> list[dict]:
    """Every pod of the scenario as it was last seen, those since deleted included."""
    for command in directives(scenario, "before"):
        act(scenario, command)
    applied, began = kubectl("apply", "-f", str(scenario)), time.time()
    pods = {own_uid(item): item for item in applied.get("items", [applied]) if item["kind"] == "Pod"}
    names = {pod["metadata"]["name"] for pod in pods.values()} | {line[0] for line in directives(scenario, "outcomes")}
    for delay, *command in directives(scenario, "after"):
        time.sleep(max(0, began + float(delay) - time.time()))
        act(scenario, command)
    while time.time() < began + 180:
        time.sleep(2 if time.time() < began + 2 else 1)
        present = existing(names)
        pods |= {own_uid(pod): pod for pod in present}
        if all(map(settled, present)):
            time.sleep(1)
            return list(pods.values())
    unsettled = {pod["metadata"]["name"]: pod["status"] for pod in existing(names) if not settled(pod)}
    sys.exit(f"the pods of {scenario} did not settle: {json.dumps(unsettled, indent=1)}")


def existing(names: set[str]) -> list[dict]:
    return [pod for name in sorted(names) if (pod := api.call("GET", f"{api.PODS}/{name}"))]


def excerpt(recording: Path, start: float, end: float) -> str:
    """The part of a recording that tells of the pods that were new between these times, and of the node."""
    header, *lines = recording.read_text().rpartition("\n")[0].splitlines()
    older_pods, state, kept = set(), {}, []
    for line in lines:
        entry = json.loads(line)
        seen, fact = entry["seen"] / 1e6, entry["fact"]
        if seen >= start:
            if seen <= end and fact.get("pod") not in older_pods:
                kept.append(line)
        elif "pod" in fact:
            older_pods.add(fact["pod"])
        elif lasting := {"source_up", "claims"}.intersection(fact["what"]):
            state[fact["source"], lasting.pop()] = entry["seen"], line
    return "\n".join([header, *(line for _, line in sorted(state.values())), *kept, ""])
