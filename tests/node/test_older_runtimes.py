"""`podspan watch` with no flags is as exact on containerd 1.6. test_scenarios.py has 1.7 and 2.1."""

from pathlib import Path

from harness import SCORED_SCENARIOS, Agent, running_lab


def test_every_true_step_is_reported_on_time(tmp_path: Path) -> None:
    with running_lab(LAB_CONTAINERD="1.6") as lab:
        agent = Agent(lab, tmp_path)
        score = lab.score(SCORED_SCENARIOS, "--times-only")
        agent.stop()
    assert score.returncode == 0, score.stdout + score.stderr
