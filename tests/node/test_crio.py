"""What the scenarios do not show of CRI-O: open ports and findings."""

from pathlib import Path

import crowd
import troubles
from diagnosis import diagnose
from harness import PODSPAN, Agent, running_lab


def test_ports_and_findings(tmp_path: Path) -> None:
    with running_lab(LAB_RUNTIME="crio", LAB_VERBOSITY="2") as lab:
        agent = Agent(lab, tmp_path, "--record", tmp_path / "node.jsonl", "--events-per-minute", "120")
        crowd.warm_up(lab)
        diagnose(agent, troubles.HOPELESS_PROBES, troubles.INNOCENT)
        diagnose(agent, [*troubles.ENDINGS, ("cpu_throttled", crowd.pod("throttled", container=troubles.THROTTLED))])
        assert "works on 1 node" in lab.run(PODSPAN, "status", "--agent", f"http://{agent.api_address}")
        agent.stop()
