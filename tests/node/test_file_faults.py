"""Faults in what the `files` source relies on: inotify's queue, its watches, and the volumes' filesystems.

Run as a program inside the lab, this file is the server of a FUSE filesystem that hangs.
"""

import ctypes
import json
import os
import select
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pytest
import yaml

import harness
from harness import Agent, Lab, Process, running_lab, wait_for

pytestmark = pytest.mark.fault

NODE_STEPS = {"volume", "dra", "sandbox", "network", "create", "start"}
# Seconds beyond a step's uncertainty: the reference's own lines are written late on a busy machine.
TOLERANCE = 0.15
FLOOD = """
import os
for _ in range(int(open("/proc/sys/fs/inotify/max_queued_events").read()) // 2 + 1):
    os.mkdir("/var/lib/kubelet/flood")
    os.rmdir("/var/lib/kubelet/flood")
"""


@pytest.fixture(scope="module")
def lab() -> Iterator[Lab]:
    with running_lab() as lab:
        create(lab, pod("warm"))
        await_ready(lab, "warm")
        yield lab


def pod(name: str, claim: str = "", fs_group: int = 0, **volumes: dict[str, int]) -> list[dict]:
    """A pod with a token, a CSI volume with each of these sets of attributes, and perhaps a claim."""
    csi = {name: {key: str(value) for key, value in given.items()} for name, given in volumes.items()}
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in csi]
    spec: dict = {
        "containers": [{"name": "app", "image": "localhost:5000/app:1", "volumeMounts": mounts}],
        "volumes": [{"name": name, "csi": {"driver": "csi.lab.test", "volumeAttributes": csi[name]}} for name in csi],
        "securityContext": {"fsGroup": fs_group} if fs_group else {},
    }
    objects = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}]
    if claim:
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": claim}]
        spec["containers"][0]["resources"] = {"claims": [{"name": "gpu"}]}
        devices = {"requests": [{"name": "device", "exactly": {"deviceClassName": "lab"}}]}
        header = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
        objects.insert(0, header | {"metadata": {"name": claim}, "spec": {"devices": devices}})
    return objects


def create(lab: Lab, objects: list[dict]) -> None:
    lab.run("kubectl", "create", "-f", "-", stdin=yaml.safe_dump_all(objects))


def await_ready(lab: Lab, *names: str) -> None:
    lab.run("kubectl", "wait", "--for", "condition=Ready", "--timeout", "40s", "pod", *names)


def csi_folder(lab: Lab, name: str) -> Path:
    uid = lab.run("kubectl", "get", "pod", name, "-o", "jsonpath={.metadata.uid}")
    return Path("/var/lib/kubelet/pods", uid, "volumes/kubernetes.io~csi")


def await_success(lab: Lab, *command: str | Path) -> None:
    wait_for(lambda: lab.attempt(*command).returncode == 0, str(command))


def watches_of(agent: Agent) -> int:
    # Unlike Python, cat passes over a connection that closes meanwhile.
    files = subprocess.run(["cat", *Path(f"/proc/{agent.pid()}/fdinfo").iterdir()], capture_output=True, text=True)
    return files.stdout.count("inotify wd:")


def files_up(agent: Agent) -> bool:
    return agent.sum('podspan_source_up{source="files"}') == 1


def startup_of(agent: Agent, name: str) -> dict:
    def finished() -> list[dict]:
        return [each for each in agent.document()["startups"] if each["pod"]["name"] == name and "end" in each]

    wait_for(finished, f"the startup of {name}")
    [startup] = finished()
    assert startup["outcome"] == "ready"
    return startup


def misreported(agent: Agent, name: str, uncertainty: float = 60) -> Iterator[str]:
    """The pod's true steps that are missing, or further off than they admit, or admit more than `uncertainty`."""
    program = f"from reference import *; print(json.dumps(reference(kubectl('get', 'pod', {name!r}))))"
    truth = [step for step in json.loads(agent.lab.run("python3", "-c", program)) if step[0] in NODE_STEPS]
    assert {step[0] for step in truth} >= NODE_STEPS - {"dra"}
    steps = {(s["kind"], s["subject"]): s for s in startup_of(agent, name)["steps"] if s["outcome"] == "ok"}
    for kind, subject, start, end in truth:
        if step := steps.get((kind, subject)):
            ends = ((step["start"], start), (step["end"], end))
            error = max(abs(datetime.fromisoformat(given).timestamp() - true) for given, true in ends)
            if error > min(step["uncertaintySeconds"], uncertainty) + TOLERANCE:
                yield f"{name}: {kind} {subject} is off by {error:.3f} s, and admits {step['uncertaintySeconds']} s"
        else:
            yield f"{name}: {kind} {subject} is missing"


def test_times_are_right_or_uncertain_after_the_queue_has_overflowed(lab: Lab, tmp_path: Path) -> None:
    agent = Agent(lab, tmp_path, environment={"PODSPAN_LOG": "podspan=debug"})
    create(lab, pod("retried", data={"delayMs": 2500, "failures": 1}))
    await_success(lab, "test", "-e", csi_folder(lab, "retried") / "data/vol_data.json")
    agent.freeze()
    try:
        lab.run("python3", "-c", FLOOD)
        create(lab, pod("unseen-cni400", data={"delayMs": 700}) + pod("claimant", "gpu-dra900"))
        await_ready(lab, "retried", "unseen-cni400", "claimant")
        # One volume is mounted in the gap, and only the other ends the wait for the sandbox.
        create(lab, pod("straddler", quick={"delayMs": 100}, slow={"delayMs": 4000}))
        await_success(lab, "mountpoint", csi_folder(lab, "straddler") / "quick/mount")
        time.sleep(1)
    finally:
        agent.thaw()
    await_ready(lab, "straddler")
    create(lab, pod("afterwards", "gpu-dra500", data={"delayMs": 300}))
    await_ready(lab, "afterwards")

    assert "inotify events were lost" in agent.log.read_text()
    in_the_gap = ("retried", "unseen-cni400", "claimant", "straddler")
    wrong = [line for name in in_the_gap for line in misreported(agent, name)]
    wrong += misreported(agent, "afterwards", uncertainty=0.1)
    assert wrong == []
    attempts = [step for step in startup_of(agent, "retried")["steps"] if step["subject"] == "data"]
    assert [step["outcome"] for step in attempts if step["kind"] == "volume"] == ["error", "ok"]
    agent.stop()


def test_a_mount_in_a_short_stall_is_not_dated_by_its_discovery(lab: Lab, tmp_path: Path) -> None:
    agent = Agent(lab, tmp_path)
    create(lab, pod("blink", quick={"delayMs": 1500}, slow={"delayMs": 4000}))
    quick = csi_folder(lab, "blink") / "quick"
    await_success(lab, "test", "-e", quick)
    time.sleep(0.7)
    agent.freeze()
    try:
        await_success(lab, "mountpoint", quick / "mount")
        time.sleep(0.6)
    finally:
        agent.thaw()
    await_ready(lab, "blink")
    assert list(misreported(agent, "blink")) == []
    agent.stop()


@pytest.mark.smoke
def test_pods_are_timed_without_watches_and_the_source_recovers(
    lab: Lab, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    # Each user namespace has a limit of its own, so the machine's is left alone.
    limit = "/proc/sys/user/max_inotify_watches"
    confined = tmp_path / "confined"
    confined.write_text(f'#!/bin/sh\nexec unshare --user --map-root-user {harness.PODSPAN} "$@"\n')
    confined.chmod(0o755)
    monkeypatch.setattr(harness, "PODSPAN", confined)
    agent = Agent(lab, tmp_path)
    assert os.readlink(f"/proc/{agent.pid()}/ns/user") != os.readlink("/proc/self/ns/user")

    def allow(watches: int) -> None:
        enter = ["nsenter", "--user", "--preserve-credentials", "--target", str(agent.pid())]
        subprocess.run([*enter, "sh", "-c", f"echo {watches} >{limit}"], check=True)

    wait_for(lambda: files_up(agent), "the source to be up")
    before = watches_of(agent)
    allow(0)
    create(lab, pod("starved-cni400", "gpu-dra600", data={"delayMs": 700}) + pod("starved-plain"))
    await_ready(lab, "starved-cni400", "starved-plain")
    assert [*misreported(agent, "starved-cni400"), *misreported(agent, "starved-plain")] == []
    assert not files_up(agent)

    allow(1000)
    wait_for(lambda: files_up(agent), "the source to recover")
    create(lab, pod("fed", data={"delayMs": 300}))
    await_ready(lab, "fed")
    assert list(misreported(agent, "fed", uncertainty=0.1)) == []
    assert files_up(agent)
    assert watches_of(agent) - before == 6, "a running pod holds one watch, and one for its container"
    agent.stop()
    [warning] = [line for line in agent.log.read_text().splitlines() if "WARN" in line and "files" in line]
    assert "raise fs.inotify.max_user_watches" in warning


def test_a_filesystem_that_hangs_holds_up_neither_other_pods_nor_the_exit(lab: Lab, tmp_path: Path) -> None:
    agent = Agent(lab, tmp_path)
    # The slow volume holds the pod back until the others have been mounted, walked, and covered by the hung ones.
    create(lab, pod("hung", fs_group=2000, a={}, b={}, c={}, slow={"delayMs": 4000}))
    volumes = csi_folder(lab, "hung")
    mounts = [volumes / name / "mount" for name in "abc"]
    for mount in mounts:
        await_success(lab, "sh", "-c", f"test $(stat -c %g {mount}) = 2000")
    threads = len(os.listdir(f"/proc/{agent.pid()}/task"))
    # A plugin's directory is moved into place, so that its volume hangs before the agent can hear of it.
    plugin = volumes.parents[1] / "kubernetes.io~nfs"
    lab.run("mkdir", "-p", plugin / "share")
    with hung_filesystems(lab, tmp_path, *mounts, plugin / "share") as server:
        assert lab.attempt("mountpoint", volumes / "slow/mount").returncode != 0, "the pod was not held back"
        lab.run("mv", plugin, volumes.parent)
        wait_for(lambda: "unanswered" in server.log.read_text(), "the kubelet to hang on a volume")

        create(lab, pod("beside", fs_group=2000, data={"delayMs": 300, "files": 20000}))
        await_ready(lab, "beside")
        assert list(misreported(agent, "beside", uncertainty=0.1)) == []
        assert "volume.ownership" in {step["kind"] for step in startup_of(agent, "beside")["steps"]}
        [hung] = [each for each in agent.document()["startups"] if each["pod"]["name"] == "hung"]
        assert hung["outcome"] == "starting"
        assert "sandbox" in {step["kind"] for step in hung["steps"]}, "the agent had no cause to look at the volumes"
        assert lab.answers(f"http://{agent.metrics_address}/healthz")
        assert files_up(agent)
        assert len(os.listdir(f"/proc/{agent.pid()}/task")) <= threads + 2
        agent.stop()


@contextmanager
def hung_filesystems(lab: Lab, folder: Path, *mount_points: Path) -> Iterator[Process]:
    server = Process(lab, [sys.executable, __file__, *mount_points], folder / "fuse.log")
    try:
        server.wait_until(lambda: "mounted" in server.log.read_text(), "the filesystems were mounted")
        yield server
    finally:
        # With the server gone, every call that waits for it fails.
        server.stop()


def serve_nothing(mount_points: list[str]) -> None:
    """Takes each request and never answers, which leaves the caller beyond the reach even of SIGKILL."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    libc, devices = ctypes.CDLL(None, use_errno=True), []
    for mount_point in mount_points:
        device = os.open("/dev/fuse", os.O_RDWR)
        options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
        if libc.mount(b"hung", mount_point.encode(), b"fuse", 0, options.encode()):
            raise OSError(ctypes.get_errno(), "cannot mount", mount_point)
        # The first request is FUSE_INIT, answered with protocol 7.31 and no features.
        (request,) = struct.unpack_from("Q", os.read(device, 1 << 16), 8)
        os.write(device, struct.pack("IiQII56x", 80, 0, request, 7, 31))
        devices.append(device)
    print("mounted", flush=True)
    while True:
        for device in select.select(devices, [], [])[0]:
            os.read(device, 1 << 16)
            print("unanswered", flush=True)


if __name__ == "__main__":
    serve_nothing(sys.argv[1:])
