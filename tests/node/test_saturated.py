"""100 pods at once on two cores, beside an agent that runs and beside one that is frozen."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

import crowd
import usage
from crowd import BURST
from harness import Agent, running_lab, wait_for

pytestmark = pytest.mark.cost


@dataclass
class Burst:
    verdict: crowd.Verdict
    counted: float
    containerd_mebibytes: float


@pytest.fixture(scope="module")
def burst(tmp_path_factory: pytest.TempPathFactory) -> Burst:
    folder, pods = tmp_path_factory.mktemp("saturated"), crowd.varied("crowd", BURST)
    with running_lab() as lab:
        agent = Agent(lab, folder, "--record", folder / "burst.jsonl")
        crowd.warm_up(lab)
        crowd.start(lab, pods)
        containerd = usage.mebibytes(lab, usage.component(lab, "containerd"), "RssAnon")
        wait_for(lambda: agent.sum("podspan_startups_total") > BURST, "the agent")
        truth = crowd.truth(lab, pods)
        (folder / "truth.json").write_text(json.dumps(truth))
        return Burst(crowd.judge(truth, agent.document()["startups"]), agent.sum("podspan_startups_total"), containerd)


def test_a_saturated_node_is_still_traced_exactly(burst: Burst) -> None:
    verdict = burst.verdict
    print(f"\nsaturated: {verdict}; missing: {verdict.missing}")
    assert burst.counted == BURST + 1
    assert len(verdict.missing) <= 0.01 * verdict.steps
    assert verdict.invented == []
    assert verdict.error(0.95) <= 250
    assert verdict.within >= 0.95


def test_frozen_through_a_burst_it_holds_nothing_up(burst: Burst, tmp_path: Path) -> None:
    """Every pod turns Ready, and containerd keeps no backlog. test_delay.py measures a small delay."""
    pods = crowd.varied("frozen", BURST)
    with running_lab() as lab:
        crowd.warm_up(lab)
        agent = Agent(lab, tmp_path, "--look-back", "0s", "--stuck-after", "30s", "--record", tmp_path / "burst.jsonl")
        agent.await_sources()
        agent.freeze()
        seconds = max(crowd.start(lab, pods))
        containerd, truth = usage.mebibytes(lab, usage.component(lab, "containerd"), "RssAnon"), crowd.truth(lab, pods)
        agent.thaw()
        wait_for(lambda: agent.sum("podspan_startups_total") == BURST, "every startup", 60)
        startups, stuck = agent.document()["startups"], agent.sum("podspan_stuck_startups_total")
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    verdict = crowd.judge(truth, startups)
    print(f"\nReady in {seconds:.0f} s; containerd {containerd:.0f} MiB, and else {burst.containerd_mebibytes:.0f}")
    print(f"thawed: {verdict}; missing: {verdict.missing}")

    assert containerd <= burst.containerd_mebibytes + 16
    assert stuck == 0
    assert all(startup["reconstructed"] for startup in startups)
    assert len(verdict.missing) <= 0.02 * verdict.steps
    assert verdict.overclaim(0.95) <= 250
    assert verdict.within >= 0.95
