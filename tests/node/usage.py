"""What a process in the lab has used, from /proc, and what it has asked of the API server."""

import json
import os
import time
from pathlib import Path

import pytest

from harness import Lab

AUDITED = "kubeconfig-audited"


def note_targets(**figures: tuple[float, float]) -> None:
    """Each is a measurement and a target that docs/figures.md gives as missed. Assert a wider limit first."""
    if missed := [f"{name} {found:.3g} > {target:g}" for name, (found, target) in figures.items() if found > target]:
        pytest.xfail(f"{', '.join(missed)}: see docs/figures.md")


def state_folder(lab: Lab) -> Path:
    return Path(lab.run("sh", "-c", 'printf %s "$LAB_STATE"'))


def component(lab: Lab, name: str) -> str:
    """The id inside the lab of the kubelet, containerd or apiserver."""
    return (state_folder(lab) / f"{name}.pid").read_text().strip()


def cpu_seconds(lab: Lab, pid: str) -> float:
    """Its children's are left out."""
    fields = lab.run("cat", f"/proc/{pid}/stat").rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def process_cpu_seconds(pid: int) -> float:
    """To the nanosecond, from the clock that `clock_getcpuclockid` would name. `pid` is as seen outside the lab."""
    return time.clock_gettime(~pid << 3 | 2)


def wake_ups(pid: int) -> int:
    """How often the main thread has gone to sleep. `pid` is as seen from outside the lab."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("\nvoluntary_ctxt_switches:")[2].split()[0])


def mebibytes(lab: Lab, pid: str, field: str) -> float:
    return mebibytes_in(lab.run("cat", f"/proc/{pid}/status"), field)


def mebibytes_in(status: str, field: str) -> float:
    lines = dict(line.split(":", 1) for line in status.splitlines())
    return int(lines[field].split()[0]) / 1024


def requests(lab: Lab) -> list[str]:
    """All that were made with the audited credentials, as `VERB RESOURCE`."""
    events = map(json.loads, (state_folder(lab) / "log/audit.log").read_text().splitlines())
    return [f"{event['verb']} {event.get('objectRef', {}).get('resource', event['requestURI'])}" for event in events]
