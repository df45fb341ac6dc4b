"""cgroup v2 with the systemd driver, which the lab's own machine does not offer."""

import subprocess
import sys

from harness import ENVIRONMENT, HERE, LAB_FOLDER, PODSPAN


def test_throttling_memory_kills_and_ports_are_found_on_cgroup_v2() -> None:
    inner = [sys.executable, "-m", "pytest", "--tb=short", "--color=no", str(HERE / "in_vm.py")]
    subprocess.run([LAB_FOLDER / "vm", *inner], env=ENVIRONMENT | {"PODSPAN": str(PODSPAN)}, check=True, timeout=3000)
