"""For advice that has no patch: follows it, starts the pod again, and measures the saving."""

import copy
import json
import re
import time

import yaml

from bare_node import plain_pod, scenario
from harness import Agent, wait_for
from trials import Trial, seconds_on_node

RUNS = 5
RELIST_SECONDS = 1
CACHED_IMAGE = "localhost:5000/app:1"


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
        case "pre_pull":
            assert parent["name"] == advice["subject"]
            parent[name] = parent_of(started_before, advice["field"])[0][name]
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


def try_advice(agent: Agent, label: str, templates: list[dict], *judged: str, runs: int = RUNS) -> list[Trial]:
    trials = {name: Trial(f"{label} (`{name}`)") for name in judged}
    for run in range(runs):
        original, changed = edition(templates, f"-{run}a"), edition(templates, f"-{run}b")
        # A start that follows a Ready at once always falls alike between two relists, as users' starts do not.
        pause = RELIST_SECONDS * run / runs
        time.sleep(pause)
        before = start(agent, original)
        for name in trials:
            follow(before[name]["advice"][0], changed[name], original[name])
        time.sleep(pause)
        after = start(agent, changed)
        for name, trial in trials.items():
            trial.add(before[name]["advice"][0], seconds_on_node(before[name]) - seconds_on_node(after[name]))
    return list(trials.values())


def init_chain(agent: Agent) -> list[Trial]:
    """Each of its starts varies by a relist, which is twice the range promised, so its median needs more runs."""
    return try_advice(agent, "init-chain", scenario("init-chain"), "chain", runs=2 * RUNS + 1)


def pulls(agent: Agent) -> list[Trial]:
    """These two take turns, because the node has one pull queue."""
    queued = try_advice(agent, "pull-queue", scenario("pull-queue"), "web-cni600")
    return queued + try_advice(agent, "A cold image", [plain_pod("cold", "cold:ms3000")], "cold")
