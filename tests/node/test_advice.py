"""Follows the top advice, mostly by the patch that `explain` prints, and measures what that really saves."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest

import crowd
import troubles
import unpatched
from harness import PODSPAN, Agent, side_by_side, wait_for
from trials import Trial, claimed_files, report, seconds_on_node
from troubles import HTTP, SERVE, TCP, app

RUNS = 5
# Savings are promised for a quiet node. Each look starts several processes, and four cases wait at once.
POLL_SECONDS = 1
SLOW_TCP = {"tcpSocket": {"port": 8080}, "periodSeconds": 10}


@dataclass
class Workload:
    agent: Agent
    kind: str
    name: str

    def create(self, pod: dict) -> None:
        labels = {"app": self.name}
        spec: dict = {"template": {"metadata": {"labels": labels}, "spec": pod["spec"]}}
        if self.kind == "CronJob":
            spec["template"]["spec"] = pod["spec"] | {"restartPolicy": "Never"}
            spec = {"schedule": "* * * * *", "concurrencyPolicy": "Replace", "jobTemplate": {"spec": spec}}
        else:
            spec["selector"] = {"matchLabels": labels}
        if self.kind == "Deployment":
            spec["strategy"] = {"type": "Recreate"}
        version = "batch/v1" if self.kind == "CronJob" else "apps/v1"
        workload = {"apiVersion": version, "kind": self.kind, "metadata": {"name": self.name}, "spec": spec}
        crowd.create(self.agent.lab, [workload])

    def startups(self) -> list[dict]:
        url = f"http://{self.agent.api_address}/api/v1/startups?workload={self.name}"
        return json.loads(self.agent.lab.get(url))["startups"]

    def ready(self, count: int) -> dict:
        """Its startup of that number, once that is Ready."""

        def is_ready() -> bool:
            return [each["outcome"] for each in self.startups()[count - 1 :]] == ["ready"]

        wait_for(is_ready, self.name, 100, POLL_SECONDS)
        return self.startups()[-1]

    def patch(self) -> None:
        lab, target = self.agent.lab, f"{self.kind.lower()}/{self.name}"
        patch = lab.run(PODSPAN, "explain", target, "--agent", f"http://{self.agent.api_address}", "-o", "patch")
        assert "(no change)" not in lab.run("kubectl", "patch", target, "--patch-file", "/dev/stdin", stdin=patch)

    def delete(self) -> None:
        self.agent.lab.run("kubectl", "delete", "--cascade=foreground", f"{self.kind}/{self.name}")


def measure(agent: Agent, label: str, change: str, pod: dict, kind: str = "Deployment") -> Trial:
    trial = Trial(label)
    for run in range(RUNS):
        workload = Workload(agent, kind, f"{pod['metadata']['name']}-{run}")
        workload.create(pod)
        before = workload.ready(1)
        assert [advice["change"] for advice in before["advice"][:1]] == [change], before
        workload.patch()
        trial.add(before["advice"][0], seconds_on_node(before) - seconds_on_node(workload.ready(2)))
        workload.delete()
    return trial


def test_advice_about_waiting_saves_what_it_predicts(agent: Agent) -> None:
    # In a pod's first seconds each sync brings a probe, and one of those may find a port that has just opened.
    listens = crowd.pod("listens", container=app(f"sleep 5; {SERVE}", readinessProbe=SLOW_TCP))
    warms_up = "mkdir /tmp/w; httpd -p 8080 -h /tmp/w; sleep 6; echo ok >/tmp/w/ready; sleep inf"
    delayed = HTTP | {"initialDelaySeconds": 10, "periodSeconds": 5}
    healthy_late = crowd.pod("healthy-late", container=app(warms_up, readinessProbe=delayed))
    hooked = crowd.pod("hooked", container=app(f"sleep 4; {SERVE}"))
    hook = {"postStart": {"exec": {"command": ["sleep", "3"]}}}
    hooked["spec"]["containers"].insert(0, {"name": "agent", "image": crowd.CACHED, "lifecycle": hook})
    cases: list[tuple] = [
        ("A TCP probe every 10 s", "probe_timing", listens, "StatefulSet"),
        ("An HTTP app that is healthy late", "probe_timing", healthy_late, "DaemonSet"),
        ("A slow hook first", "hook_last", hooked),
    ]

    def patched(case: tuple) -> list[Trial]:
        return [measure(agent, *case)]

    plays: list[Callable[[], list[Trial]]] = [
        *(partial(play, agent) for play in (unpatched.init_chain, unpatched.pulls, cron_job_and_bare_pod)),
        *(partial(patched, case) for case in cases),
    ]

    def in_its_turn(number: int) -> list[Trial]:
        """Begun at once, their first pods would slow each other, and that would count as a saving."""
        time.sleep(2 * number)
        return plays[number]()

    groups = side_by_side(*(partial(in_its_turn, number) for number in range(len(plays))))
    report([trial for group in groups for trial in group])


def test_advice_about_work_saves_what_it_predicts(agent: Agent) -> None:
    # Every pull of this tag waits for the registry, even if the node has the image.
    always = crowd.pod("always", "localhost:5000/app:lag2000", {"imagePullPolicy": "Always"})
    crowd.start(agent.lab, [always])
    limited = crowd.pod("limited", container=troubles.THROTTLED)
    trials = side_by_side(
        lambda: measure(agent, "`imagePullPolicy: Always`", "pre_pull", always),
        lambda: measure(agent, "A CPU limit of 100m", "cpu_limit", limited),
    )
    # Alone: on two cores, its walk and the other's computing would change each other's length.
    report([*trials, measure(agent, "An `fsGroup` and many files", "fs_group_policy", claimed_files(agent.lab))])


@pytest.mark.smoke
def test_each_remedy_lets_its_pod_start(agent: Agent) -> None:
    by_exec = {"exec": {"command": ["nc", "-z", "localhost", "8080"]}, "periodSeconds": 1}
    cases = [
        ("memory_limit", troubles.TOO_SMALL),
        ("add_startup_probe", troubles.EAGER_LIVENESS),
        ("add_startup_probe", troubles.EAGER_LIVENESS | {"livenessProbe": by_exec}),
        ("probe_threshold", troubles.EAGER_STARTUP),
        ("probe_timeout", troubles.LATE_ANSWER),
    ]

    def mend(number: int) -> None:
        (change, container), workload = cases[number], Workload(agent, "Deployment", f"stuck-{number}")
        workload.create(crowd.pod("stuck", container=container))
        wait_for(lambda: any(each["advice"] for each in workload.startups()), f"advice for {workload.name}")
        [before] = workload.startups()
        top = before["advice"][0]
        assert (before["outcome"], top["change"], top["unblocks"]) == ("starting", change, True)
        workload.patch()
        assert workload.ready(2)["findings"] == []
        workload.delete()

    side_by_side(*(partial(mend, number) for number in range(len(cases))))


def cron_job_and_bare_pod(agent: Agent) -> list[Trial]:
    """The first takes its patch, and the second is told what to edit."""
    pod = crowd.pod("bare", container=app(SERVE, readinessProbe=TCP | {"initialDelaySeconds": 5}))
    workload = Workload(agent, "CronJob", "nightly")
    workload.create(pod)
    crowd.start(agent.lab, [pod])
    before = workload.ready(1)
    workload.patch()
    assert seconds_on_node(workload.ready(2)) < seconds_on_node(before) - 2
    workload.delete()

    refusal = agent.lab.attempt(PODSPAN, "explain", "bare", "--agent", f"http://{agent.api_address}", "-o", "patch")
    assert (refusal.returncode, refusal.stdout) == (1, "")
    assert "spec.containers[0].readinessProbe.initialDelaySeconds in the pod's manifest" in refusal.stderr
    return []
