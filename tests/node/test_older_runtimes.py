"""`podspan watch` with no flags is as exact on older runtimes. test_watch.py has containerd 2.1."""

from pathlib import Path

import pytest

from harness import SCORED_SCENARIOS, Agent, running_lab


@pytest.mark.parametrize("containerd", ["1.7", "1.6"])
def test_every_true_step_is_reported_on_time(containerd: str, tmp_path: Path) -> None:
    with running_lab(LAB_CONTAINERD=containerd) as lab:
        agent = Agent(lab, tmp_path)
        score = lab.score(SCORED_SCENARIOS, "--times-only")
        agent.stop()
    assert score.returncode == 0, score.stdout + score.stderr
