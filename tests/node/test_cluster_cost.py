"""What `podspan cluster` costs beside a real API server with many pods. docs/figures.md has the figures."""

import time
from pathlib import Path

import pytest

import usage
from harness import LAB_FOLDER, ClusterService, Process, running_lab, wait_for
from phantom import SPEC
from workloads import install, rolled_out, shares, workload

pytestmark = pytest.mark.cost

IDLE_PODS = 10_000
REPLICAS = 1_000
# A rollout creates each new pod, makes it Ready, and deletes an old one in two steps.
CHANGES_FOR_EACH_POD = 4


def test_ten_thousand_pods_and_a_rollout_of_a_thousand(tmp_path: Path) -> None:
    with running_lab(LAB_VERBOSITY="2") as lab:
        lab.run("python3", "phantom.py", "create", str(IDLE_PODS))
        Process(lab, ["python3", LAB_FOLDER / "phantom.py", "ready"], tmp_path / "phantom.log")
        deployment = workload("Deployment", "wide", replicas=REPLICAS)
        deployment["spec"]["template"]["spec"] = SPEC
        target = install(lab, deployment)
        # Pods that are only seconds old are followed whatever their state.
        time.sleep(15)

        began = time.monotonic()
        service = ClusterService(lab, tmp_path)
        listing, list_cpu = time.monotonic() - began, usage.process_cpu_seconds(service.pid())
        after_list = usage.mebibytes(lab, service.pid_in_lab(), "VmHWM")
        time.sleep(2)
        followed = service.sum("podspan_cluster_followed_pods")
        lab.run("kubectl", "rollout", "restart", target)
        rolled_out(lab, target)
        wait_for(lambda: service.sum("podspan_rollouts_total") == 1, "the rollout")
        rollout_cpu = usage.process_cpu_seconds(service.pid()) - list_cpu
        peak = usage.mebibytes(lab, service.pid_in_lab(), "VmHWM")
        [rollout] = service.listed("rollouts")

    core = 100 * rollout_cpu / (CHANGES_FOR_EACH_POD * REPLICAS)
    print(f"\nlist: {listing:.1f} s, {list_cpu:.2f} s of CPU, {after_list:.1f} MiB at the peak")
    print(f"rollout: {rollout['durationSeconds']:.0f} s, {rollout_cpu:.2f} s of CPU, {peak:.1f} MiB at the peak")
    print(f"at 100 changes a second: {core:.1%} of a core; {rollout['waves']} waves; {rollout['causes']}")
    assert followed == 0
    assert (rollout["outcome"], rollout["availablePods"]) == ("complete", REPLICAS)
    shares(rollout)
    assert peak < 100
    assert core < 0.2
