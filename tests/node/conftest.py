"""The labs that several files use."""

from collections.abc import Iterator
from dataclasses import dataclass

import pytest
import yaml

import crowd
from bare_node import SCENARIOS, BareNode, Result, by_pod, plain_pod, pods, scenario
from harness import Agent, running_lab, wait_for

CHAINS = 3


@pytest.fixture(scope="module")
def agent(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Agent]:
    folder = tmp_path_factory.mktemp("agent")
    with running_lab(LAB_VERBOSITY="2") as lab:
        # The tests put more troubled pods on one node in a minute than the default ration of Events is for.
        agent = Agent(lab, folder, "--record", folder / "node.jsonl", "--events-per-minute", "120")
        crowd.warm_up(lab)
        lab.outlive_probe_period()
        yield agent
        agent.stop()


@dataclass
class UnderKubelet:
    """The kubelet's side of every comparison with `podspan run`, gathered in one lab."""

    scenarios: dict[str, dict]
    chains: list[dict]
    intrusion: Result


@pytest.fixture(scope="session")
def under_kubelet(tmp_path_factory: pytest.TempPathFactory) -> UnderKubelet:
    """Its lab replaces any other, so no module that keeps one up may use this."""
    folder = tmp_path_factory.mktemp("kubelet")
    with running_lab(LAB_CONTAINERD="2.1", LAB_VERBOSITY="2") as lab:
        agent = Agent(lab, folder, "--record", folder / "node.jsonl")

        def play(objects: list[dict]) -> dict[str, dict]:
            names = [pod["metadata"]["name"] for pod in pods(objects)]
            lab.run("kubectl", "create", "-f", "-", stdin=yaml.safe_dump_all(objects))
            lab.run("kubectl", "wait", "--for", "condition=Ready", "--timeout", "90s", "pod", *names)
            wait_for(lambda: all(each["outcome"] == "ready" for each in agent.document()["startups"]), "the agent")
            return {name: startup for name, startup in by_pod(agent.document()).items() if name in names}

        play([plain_pod("warm")])
        lab.outlive_probe_period()
        chains: list[dict] = []
        for number in range(CHAINS):
            [chain] = scenario("init-chain")
            chains.extend(play([chain | {"metadata": {"name": f"chain-{number}"}}]).values())
        scenarios = play(scenario(*SCENARIOS))
        return UnderKubelet(scenarios, chains, BareNode(lab, folder).run([plain_pod("intruder")]))
