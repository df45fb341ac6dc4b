"""The page of a real agent, in Chromium inside the lab."""

import sys
from pathlib import Path

import crowd
from cluster import installed
from harness import HERE, PODSPAN, running_lab


def test_explain_opens_a_page_that_survives_its_agent_and_its_port_forward(tmp_path: Path) -> None:
    with running_lab(LAB_VERBOSITY="2") as lab, installed(lab, tmp_path):
        crowd.warm_up(lab)
        crowd.start(lab, [crowd.pod("before")])
        result = lab.attempt(sys.executable, HERE / "visitor.py", PODSPAN)
        assert result.returncode == 0, result.stdout + result.stderr
