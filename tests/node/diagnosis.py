"""Starts troubled pods, and waits for an agent to give each its finding."""

import time
from collections.abc import Sequence
from typing import Protocol

import crowd
from harness import Lab


class Watcher(Protocol):
    """An agent, started directly or by the chart."""

    lab: Lab

    def document(self) -> dict: ...


def startups(agent: Watcher) -> dict[str, dict]:
    return {startup["pod"]["name"]: startup for startup in agent.document()["startups"]}


def codes(startup: dict) -> list[str]:
    return [finding["code"] for finding in startup.get("findings", [])]


def diagnose(
    agent: Watcher, cases: Sequence[tuple[str, dict]], innocent: Sequence[dict] = (), seconds: float = 45
) -> dict[str, float]:
    """Starts the pods and removes them again. Returns how long after its container's start each finding came."""
    expected = {pod["metadata"]["name"]: code for code, pod in cases}
    pods, delays, deadline = [*(pod for _, pod in cases), *innocent], {}, time.time() + seconds
    crowd.create(agent.lab, pods)
    try:
        while True:
            known = startups(agent)
            for name, code in expected.items():
                if name not in delays and codes(known.get(name, {}))[:1] == [code]:
                    starts = [crowd.instant(step["start"]) for step in known[name]["steps"] if step["kind"] == "start"]
                    delays[name] = time.time() - min(starts, default=time.time())
                    print(f"\n{name}, {delays[name]:.1f} s: {known[name]['findings'][0]['summary']}", end="")
            others = [known.get(name, {}) for name in crowd.names(innocent)]
            blamed = [startup for startup in others if codes(startup)]
            assert not blamed, blamed
            if len(delays) == len(expected) and all("end" in startup for startup in others):
                return delays
            wrong = {name: known.get(name, {}).get("findings") for name in expected.keys() - delays.keys()}
            assert time.time() < deadline, wrong
            time.sleep(0.5)
    finally:
        agent.lab.run("kubectl", "delete", "pod", "--now", *crowd.names(pods))
