"""What `test_cgroup_v2.py` runs in its virtual machine: the chart's agent, which has a cgroup namespace there."""

from pathlib import Path

import crowd
import troubles
from cluster import installed
from diagnosis import diagnose
from harness import PODSPAN, running_lab


def test_the_agent_reads_cgroups_and_processes(tmp_path: Path) -> None:
    with running_lab(LAB_VERBOSITY="2") as lab, installed(lab, tmp_path) as release:
        groups = lab.run("sh", "-c", 'cat "/proc/$(pgrep --exact podspan)/cgroup"')
        assert groups.startswith("0::/kubepods.slice/"), groups
        own, the_nodes = lab.run(
            "sh", "-c", 'readlink "/proc/$(pgrep --exact podspan)/ns/cgroup" /proc/1/ns/cgroup'
        ).split()
        assert own != the_nodes
        release.forward(9465)
        crowd.warm_up(lab)
        diagnose(release, [("cpu_throttled", crowd.pod("throttled", container=troubles.THROTTLED))], seconds=120)
        diagnose(release, [case for case in troubles.ENDINGS if case[0] == "out_of_memory"], seconds=120)
        diagnose(release, troubles.HOPELESS_PROBES[:2], troubles.INNOCENT, seconds=120)
        assert "cannot see" not in release.kubectl("logs", "daemonset/podspan")
        print("\n" + lab.run(PODSPAN, "status"))
