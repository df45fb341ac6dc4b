"""Whether the agent, running or frozen, delays pods. docs/figures.md has the figures."""

import json
import statistics
import time
from pathlib import Path

import pytest

import crowd
import usage
from harness import Agent, Lab, container_starts, pod_updates, running_lab

pytestmark = pytest.mark.cost

BOUND = 0.03
# The machine's speed wanders, so each state is next to its control. There and back cancels a steady drift.
ORDER = ("frozen", "absent", "running", "running", "absent", "frozen")
PODS_IN_A_TURN = 3
# A node has room for this many rounds of the turns at once.
ROUNDS = 6
# Neighbouring turns differ by 5% through noise alone. About three batches then bound a delay of under 1%, but one run
# in four needs more than four.
MOST_BATCHES = 12
# One-sided 95% over all of those looks at the result. More batches need a higher figure.
STANDARD_ERRORS = 2.5


def take_turn(lab: Lab, folder: Path, state: str, prefix: str) -> None:
    """Every turn starts an agent, so that the node has had the same rest before each."""
    agent, log = Agent(lab, folder, "--look-back", "0s"), usage.state_folder(lab) / "log/containerd.log"
    agent.await_sources()
    if state != "running":
        agent.freeze() if state == "frozen" else agent.kill()
    with log.open() as lines:
        lines.seek(0, 2)
        for pod in crowd.plain(prefix, PODS_IN_A_TURN):
            crowd.create(lab, [pod])
            deadline, written = time.monotonic() + 30, ""
            while not container_starts(written := written + lines.read()):
                assert time.monotonic() < deadline, pod
                time.sleep(0.02)
    if state != "absent":
        agent.kill()


def seconds_to_start(lab: Lab) -> dict[str, float]:
    """From the kubelet's receiving each pod to its container's start. Ready would add the chance of the next relist."""
    lab.run("kubectl", "wait", "--for", "condition=Ready", "pods", "--all")
    logs = usage.state_folder(lab) / "log"
    arrived = pod_updates((logs / "kubelet.log").read_text(), "ADD")
    started = container_starts((logs / "containerd.log").read_text())
    pods = json.loads(lab.run("kubectl", "get", "pods", "-o", "json"))["items"]
    containers = {pod["metadata"]["name"]: pod["status"]["containerStatuses"][0]["containerID"] for pod in pods}
    return {name: started[container.split("/")[-1]] - arrived[name] for name, container in containers.items()}


def test_neither_a_running_nor_a_frozen_agent_delays_a_pod_by_three_percent(tmp_path: Path) -> None:
    rounds: list[dict[str, float]] = []
    with running_lab(LAB_VERBOSITY="2") as lab:
        crowd.warm_up(lab)
        for batch in range(MOST_BATCHES):
            numbers = range(batch * ROUNDS, (batch + 1) * ROUNDS)
            for number in numbers:
                for turn, state in enumerate(ORDER):
                    take_turn(lab, tmp_path, state, f"{state}-{number}-{turn}")
            seconds = seconds_to_start(lab)
            for number in numbers:
                for half in (range(3), range(3, 6)):
                    pods = {ORDER[turn]: crowd.plain(f"{ORDER[turn]}-{number}-{turn}", PODS_IN_A_TURN) for turn in half}
                    rounds.append({it: statistics.mean(seconds[name] for name in crowd.names(pods[it])) for it in pods})
            bounds = [upper_bound(rounds, state) for state in ("frozen", "running")]
            if max(bounds) <= BOUND:
                return
            lab.run("kubectl", "delete", "pods", "--all", "--now")
    pytest.fail(f"a delay of {bounds} is not ruled out")


def upper_bound(rounds: list[dict[str, float]], state: str) -> float:
    usual = statistics.mean(each["absent"] for each in rounds)
    delays = [(each[state] - each["absent"]) / usual for each in rounds]
    delay, error = statistics.mean(delays), statistics.stdev(delays) / len(delays) ** 0.5
    bound = delay + STANDARD_ERRORS * error
    print(f"\n{state}, {PODS_IN_A_TURN * len(rounds)} pods: {delay:+.1%} of {usual:.3f} s, at most {bound:+.1%}")
    return bound
