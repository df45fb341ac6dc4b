"""Advice is true: take each pod's top advice, start it again, and see whether it saves what was predicted."""

import copy
import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import yaml

from bare_node import plain_pod, pods, scenario, seconds
from harness import Agent, running_lab, wait_for

RUNS = 5
# A slow probe sometimes comes just after the app is up. Such a start has nothing to save, and gets no advice.
SPARE_RUNS = 7
# Enough for an ownership walk that is well over the tolerance of one second.
FILES = 300_000
CACHED_IMAGE = "localhost:5000/app:1"


@dataclass
class Trial:
    """What the top advice for one pod promised and gave, in each run."""

    label: str
    changes: list[str] = field(default_factory=list)
    predicted: list[float] = field(default_factory=list)
    real: list[float] = field(default_factory=list)

    def holds(self) -> bool:
        return abs(median(self.real) - median(self.predicted)) <= max(1, 0.15 * median(self.predicted))

    def row(self) -> str:
        changes = ", ".join(f"`{change}`" for change in sorted(set(self.changes)))
        spread = f"{min(self.real):.2f} to {max(self.real):.2f} s"
        return f"| {self.label} | {changes} | {median(self.predicted):.2f} s | {median(self.real):.2f} s | {spread} |"


def parent_of(pod: dict, path: str) -> tuple[dict, str]:
    """The object that holds a field such as `spec.containers[0].image`, and the field's own name."""
    *parents, name = re.findall(r"\w+", path)
    for part in parents:
        pod = pod[int(part) if part.isdigit() else part]
    return pod, name


def follow(advice: dict, pod: dict, started_before: dict) -> None:
    """Changes the pod as the advice says, going by its fields and not by its words."""
    assert advice["field"].startswith("spec."), f"this advice is not a change to the pod: {advice}"
    parent, name = parent_of(pod, advice["field"])
    match advice["change"]:
        case "probe_timing":
            parent["periodSeconds"] = 1
            parent.pop("initialDelaySeconds", None)
        case "pre_pull":
            assert parent["name"] == advice["subject"]
            parent[name] = parent_of(started_before, advice["field"])[0][name]
        case "fs_group_policy":
            parent[name] = "OnRootMismatch"
        case "merge_init_containers":
            script = " && ".join(" ".join(container["command"]) for container in parent[name])
            parent[name] = [parent[name][0] | {"command": ["sh", "-c", script]}]
        case _:
            raise AssertionError(f"this test cannot follow {advice}")


def edition(templates: list[dict], suffix: str) -> dict[str, dict]:
    """The pods by their old names, under new ones. Every image but the cached one gets a tag that is cold."""
    copies = {template["metadata"]["name"]: copy.deepcopy(template) for template in templates}
    for pod in copies.values():
        pod["metadata"]["name"] += suffix
        for container in pod["spec"]["containers"]:
            if container["image"] != CACHED_IMAGE:
                container["image"] += suffix
    return copies


def seconds_on_node(startup: dict) -> float:
    scheduled = max((step["end"] for step in startup["steps"] if step["kind"] == "schedule"), default=startup["start"])
    return seconds(startup["end"]) - seconds(scheduled)


def start(agent: Agent, named: dict[str, dict]) -> dict[str, dict]:
    """Starts the pods side by side, removes them once all are Ready, and returns their startups."""
    lab, names = agent.lab, {key: pod["metadata"]["name"] for key, pod in named.items()}
    startups: dict[str, dict] = {}

    def is_reported(key: str) -> bool:
        document = lab.get(f"http://{agent.api_address}/api/v1/startups?pod={names[key]}")
        [startups[key]] = json.loads(document)["startups"]
        return startups[key]["outcome"] == "ready"

    lab.run("kubectl", "create", "-f", "-", stdin=yaml.safe_dump_all(named.values()))
    lab.run("kubectl", "wait", "--for", "condition=Ready", "--timeout", "90s", "pod", *names.values())
    wait_for(lambda: all(map(is_reported, names)), "the agent")
    lab.run("kubectl", "delete", "pod", "--now", "--wait=false", *names.values())
    return startups


def try_advice(agent: Agent, label: str, templates: list[dict], *judged: str) -> list[Trial]:
    trials = {name: Trial(f"{label} (`{name}`)") for name in judged}
    for run in range(RUNS + SPARE_RUNS):
        original, changed = edition(templates, f"-{run}a"), edition(templates, f"-{run}b")
        before = start(agent, original)
        advised = {name: trial for name, trial in trials.items() if before[name]["advice"] and len(trial.real) < RUNS}
        for name, trial in advised.items():
            advice = before[name]["advice"][0]
            follow(advice, changed[name], original[name])
            trial.changes.append(advice["change"])
            trial.predicted.append(advice["savingSeconds"])
        after = start(agent, changed) if advised else {}
        for name, trial in advised.items():
            trial.real.append(seconds_on_node(before[name]) - seconds_on_node(after[name]))
        if all(len(trial.real) == RUNS for trial in trials.values()):
            return list(trials.values())
    raise AssertionError(f"too few starts got any advice: {trials}")


def probes(agent: Agent) -> list[Trial]:
    return try_advice(agent, "probe-period", scenario("probe-period"), "listens-early", "never-failed")


def init_chain(agent: Agent) -> list[Trial]:
    return try_advice(agent, "init-chain", scenario("init-chain"), "chain")


def pulls(agent: Agent) -> list[Trial]:
    """These two take turns, because the node has one pull queue."""
    queued = try_advice(agent, "pull-queue", scenario("pull-queue"), "web-cni600")
    return queued + try_advice(agent, "A cold image", [plain_pod("cold", "cold:ms3000")], "cold")


def ownership(agent: Agent) -> list[Trial]:
    volume, claim, *rest = scenario("fs-group")
    volume["spec"]["csi"]["volumeAttributes"]["files"] = str(FILES)
    agent.lab.run("kubectl", "create", "-f", "-", stdin=yaml.safe_dump_all([volume, claim]))
    agent.lab.run("kubectl", "wait", "--for", "jsonpath={.status.phase}=Bound", "pvc", claim["metadata"]["name"])
    # The driver makes the files during the first mount, and the advice is for the later ones.
    start(agent, edition(pods(rest), "-first"))
    return try_advice(agent, "fs-group", pods(rest), "database")


def test_the_top_advice_saves_what_it_predicts(tmp_path: Path) -> None:
    side_by_side: list[Callable[[Agent], list[Trial]]] = [probes, pulls, init_chain]
    with running_lab(LAB_CONTAINERD="2.1", LAB_VERBOSITY="2") as lab:
        agent = Agent(lab, tmp_path, "--record", tmp_path / "node.jsonl")
        start(agent, {"warm": plain_pod("warm")})
        with ThreadPoolExecutor() as pool:
            trials = [trial for group in pool.map(lambda play: play(agent), side_by_side) for trial in group]
        # Alone, because the walk takes a whole core.
        trials += ownership(agent)

    print("\n| Scenario | Top advice | Predicted | Real | Real, range |\n| --- | --- | ---: | ---: | ---: |")
    print(*(trial.row() for trial in trials), sep="\n")
    assert [trial for trial in trials if not trial.holds()] == []
