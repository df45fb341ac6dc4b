"""The scenarios under `podspan run`, side by side, and against the same under the kubelet."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import pytest

from bare_node import SCENARIOS, Result, bare_node, pods, scenario
from conftest import UnderKubelet

PODS = [pod["metadata"]["name"] for pod in pods(scenario(*SCENARIOS))]
NOT_WORK = ("schedule", "admit", "wait.", "pull.", "probe.attempt")


@dataclass
class Play:
    result: Result
    leftovers: set[str]
    prepared: int


@pytest.fixture(scope="module")
def play(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Play]:
    @functools.cache
    def on(containerd: str) -> Play:
        with bare_node(tmp_path_factory.mktemp("scenarios"), containerd) as node:
            result = node.run(scenario(*SCENARIOS))
            return Play(result, node.leftovers(), len(node.truth("dra", "gpu-dra700")))

    return on


def work(startup: dict) -> list[tuple]:
    """The work steps in order. Volumes are set up side by side, so they are sorted by name."""
    outline = [
        (step["kind"], step["subject"], step["attempt"], step["outcome"], step["reason"])
        for step in startup["steps"]
        if not step["kind"].startswith(NOT_WORK) and not step["subject"].startswith("kube-api-access-")
    ]
    return [step for _, alike in groupby(outline, key=lambda step: step[0]) for step in in_order(list(alike))]


def in_order(alike: list[tuple]) -> list[tuple]:
    return sorted(alike) if alike[0][0] == "volume" else alike


@pytest.mark.parametrize("containerd", ["2.1", "1.6"])
def test_every_pod_turns_ready(play: Callable[[str], Play], containerd: str) -> None:
    result = play(containerd).result
    outcomes = {startup["pod"]["name"]: startup["outcome"] for startup in result.startups}
    assert (result.status, outcomes) == (0, dict.fromkeys(PODS, "ready")), result.stderr


@pytest.mark.parametrize("containerd", ["2.1", "1.6"])
def test_nothing_is_left_behind(play: Callable[[str], Play], containerd: str) -> None:
    assert play(containerd).prepared == 1
    assert play(containerd).leftovers == set()


@pytest.mark.parametrize("pod", PODS)
def test_the_work_is_the_kubelets(under_kubelet: UnderKubelet, play: Callable[[str], Play], pod: str) -> None:
    [driven] = [startup for startup in play("2.1").result.startups if startup["pod"]["name"] == pod]
    watched = under_kubelet.scenarios[pod]
    assert {"sandbox", "create", "start"} <= {kind for kind, *_ in work(watched)}
    assert (driven["outcome"], work(driven)) == (watched["outcome"], work(watched))


def test_a_live_kubelets_runtime_is_refused(under_kubelet: UnderKubelet) -> None:
    result = under_kubelet.intrusion
    assert result.status != 0
    assert "kubelet" in result.stderr
    assert result.stdout == ""
    assert "ready to start containers" not in result.stderr
