"""What the scenarios do not show of CRI-O: open ports, findings, and the cost of polling it."""

import time
from pathlib import Path

import pytest

import crowd
import troubles
import usage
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


@pytest.mark.cost
def test_polling_backs_off_for_stuck_pods(tmp_path: Path) -> None:
    with running_lab(LAB_RUNTIME="crio", LAB_VERBOSITY="2") as lab:
        pid = Agent(lab, tmp_path, "--pod-events").pid()
        crowd.create(lab, crowd.stuck())
        time.sleep(60)
        seconds, woken = usage.process_cpu_seconds(pid), usage.wake_ups(pid)
        time.sleep(30)
        cores, wake_ups = (usage.process_cpu_seconds(pid) - seconds) / 30, (usage.wake_ups(pid) - woken) / 30
    print(f"\nten stuck pods on CRI-O: {cores:.3%} of a core, {wake_ups:.1f} wake-ups a second")
    assert wake_ups <= 20
    usage.note_targets(cores=(cores, 0.001))
