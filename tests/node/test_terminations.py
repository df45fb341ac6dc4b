"""Terminations against the kubelet's and containerd's own logs, with pods that try to make them lie."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

import pytest

import crowd
import usage
from harness import PODSPAN, Agent, kubelet_time, running_lab, wait_for
from workloads import OBEYS_SIGTERM, first_finding, shares

pytestmark = pytest.mark.smoke


def container(name: str, command: list[str] = OBEYS_SIGTERM, hook: dict | None = None, **more: object) -> dict:
    lifecycle = {"lifecycle": {"preStop": hook}} if hook else {}
    return {"name": name, "image": crowd.CACHED, "command": command, **lifecycle, **more}


def sidecar(name: str, command: list[str] = OBEYS_SIGTERM, hook: dict | None = None) -> dict:
    return container(name, command, hook, restartPolicy="Always")


def exits(after: float, code: int = 0) -> list[str]:
    return ["sh", "-c", f"trap 'sleep {after}; exit {code}' TERM; sleep inf & wait"]


def sleeps(seconds: float) -> dict:
    return {"exec": {"command": ["sleep", str(seconds)]}}


def pod(name: str, *containers: dict, **spec: object) -> dict:
    return crowd.pod(name, crowd.CACHED, None, containers=list(containers), terminationGracePeriodSeconds=5, **spec)


DEAF = ["sleep", "inf"]
PROBED = {"exec": {"command": ["true"]}, "periodSeconds": 1}
OVER_HTTP = {"httpGet": {"host": "127.0.0.1", "port": 5000, "path": "/sleep/ms1500"}}
MOUNTED = container("app", volumeMounts=[{"name": "data", "mountPath": "/data"}, {"name": "tmp", "mountPath": "/t"}])
VOLUMES = [{"name": "data", "csi": {"driver": "csi.lab.test"}}, {"name": "tmp", "emptyDir": {}}]
# Each with its first finding, if it should have one.
PODS: list[tuple[dict, tuple[str, str] | None]] = [
    (pod("prompt", MOUNTED, volumes=VOLUMES), None),
    (pod("draining", container("app", exits(3))), None),
    (pod("own-137", container("app", exits(1, 137))), None),
    (pod("deaf", container("app"), container("logger", DEAF)), ("sigterm_ignored", "logger")),
    (pod("probed", container("app", DEAF, sleeps(2), readinessProbe=PROBED)), ("sigterm_ignored", "app")),
    (pod("sleeper", container("app", exits(0.5), {"sleep": {"seconds": 2}})), None),
    (pod("long-hook", container("app", DEAF, sleeps(60))), ("grace_period_exceeded", "app")),
    (pod("http-hook", container("app", DEAF, OVER_HTTP)), ("grace_period_exceeded", "app")),
    (
        pod(
            "sidecars",
            container("app", exits(1)),
            initContainers=[sidecar("one"), sidecar("two", exits(1), sleeps(0.5))],
        ),
        None,
    ),
    (pod("late-sidecar", container("app", DEAF), initContainers=[sidecar("proxy", DEAF)]), ("sigterm_ignored", "app")),
]


@dataclass
class Stopped:
    agent: Agent
    kubelet: str
    containerd: str
    terminations: dict[str, dict]

    def logged(self, *words: str) -> float:
        """When the kubelet first logged a line with all of these."""
        line = next(line for line in self.kubelet.splitlines() if all(word in line for word in words))
        return kubelet_time(line)

    def in_runtime(self, pattern: str) -> float:
        found = re.search(rf'time="(\S+)".*{pattern}', self.containerd)
        assert found, pattern
        return crowd.instant(found[1])

    def true_ends(self, subject: dict, step: dict) -> dict[str, float]:
        about = (f'pod="default/{subject["name"]}"', f'containerName="{step["subject"]}"')
        match step["kind"]:
            case "pre_stop" if step["outcome"] == "ok":
                return {
                    "start": self.logged("Running preStop", *about),
                    "end": self.logged("PreStop hook completed", *about),
                }
            case "stop" if "podspan.includes_pre_stop" not in step["attributes"]:
                # Its end is the runtime's own stamp of the exit. The kubelet logs only that its call has returned.
                return {"start": self.logged('"Killing container with a grace period"', *about)}

            case "sandbox.stop":
                made = re.search(rf'RunPodSandbox for .*{subject["uid"]}.* sandbox id \\"(\w+)', self.containerd)
                assert made
                call = rf'StopPodSandbox for \\"{made[1]}\\"'
                return {"start": self.in_runtime(call), "end": self.in_runtime(f"{call} returns")}
            case "volume.unmount":
                return {"end": self.logged("TearDown succeeded", f'"{step["subject"]}"', subject["uid"])}
        return {}


def listed(agent: Agent) -> dict[str, dict]:
    terminations = json.loads(agent.lab.get(f"http://{agent.api_address}/api/v1/terminations"))["terminations"]
    return {each["pod"]["name"]: each for each in terminations}


@pytest.fixture(scope="module")
def stopped(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stopped]:
    folder, pods = tmp_path_factory.mktemp("terminations"), [each for each, _ in PODS]
    with running_lab() as lab:
        crowd.start(lab, pods[:5])
        # These have started before the agent, as most pods that it sees stop have.
        agent = Agent(lab, folder, "--look-back", "0s", "--record", folder / "node.jsonl")
        crowd.start(lab, pods[5:])
        lab.run("sleep", "2.5")
        for name in crowd.names(pods):
            lab.run("sh", "-c", f"kubectl delete pod {name} --wait=false; sleep 0.7")
        wait_for(lambda: [each["outcome"] for each in listed(agent).values()] == ["stopped"] * len(pods), "all to stop")
        logs = usage.state_folder(lab) / "log"
        yield Stopped(agent, (logs / "kubelet.log").read_text(), (logs / "containerd.log").read_text(), listed(agent))


def test_the_times_are_the_kubelets(stopped: Stopped) -> None:
    ends: list[tuple] = [
        (abs(crowd.instant(step[end]) - truth), step["uncertaintySeconds"], name, step["kind"], step["subject"], end)
        for name, termination in stopped.terminations.items()
        for step in termination["steps"]
        for end, truth in stopped.true_ends(termination["pod"], step).items()
    ]
    outside = [end for end in ends if end[0] > end[1]]
    error, uncertainty = (1000 * median(end[column] for end in ends) for column in (0, 1))
    print(f"\n{len(ends)} ends: median error {error:.1f} ms, largest {1000 * max(ends)[0]:.0f} ms;", end=" ")
    print(f"median uncertainty {uncertainty:.0f} ms; outside it: {outside}")
    assert len(ends) >= 50
    assert error <= 25
    assert len(outside) <= 0.05 * len(ends)


def test_only_a_container_that_was_killed_is_named(stopped: Stopped) -> None:
    for resource, expected in PODS:
        termination = stopped.terminations[resource["metadata"]["name"]]
        shares(termination)
        assert (first_finding(termination) if termination["findings"] else None) == expected, termination
    assert stopped.agent.sum("podspan_termination_duration_seconds_count") == len(PODS)


def test_sidecars_stop_last_and_in_reverse_and_then_the_volumes_go(stopped: Stopped) -> None:
    def subjects(name: str, kind: str) -> list[str]:
        return [step["subject"] for step in stopped.terminations[name]["steps"] if step["kind"] == kind]

    assert subjects("sidecars", "stop") == ["app", "two", "one"]
    assert subjects("sidecars", "pre_stop") == ["two"]
    assert {"data", "tmp"} < set(subjects("prompt", "volume.unmount"))
    assert [each["code"] for each in stopped.terminations["late-sidecar"]["findings"]][1:] == ["grace_period_exceeded"]


def test_a_forced_deletion_ends_with_the_sandbox_and_a_finished_pod_has_no_termination(stopped: Stopped) -> None:
    agent, lab = stopped.agent, stopped.agent.lab
    crowd.create(lab, [pod("done", container("app", ["true"]), restartPolicy="Never")])
    crowd.start(lab, [pod("forced", container("app", DEAF))])
    lab.run("kubectl", "wait", "--for", "jsonpath={.status.phase}=Succeeded", "pod/done")
    lab.run("kubectl", "delete", "pod", "done")
    lab.run("kubectl", "delete", "pod", "forced", "--force", "--grace-period", "0")
    wait_for(lambda: listed(agent).get("forced", {}).get("outcome") == "stopped", "the forced pod")
    assert {"stop", "sandbox.stop"} <= shares(listed(agent)["forced"]).keys()
    assert "done" not in listed(agent)
    assert "default/forced  stopped in" in lab.run(
        PODSPAN, "explain", "forced", "--agent", f"http://{agent.api_address}"
    )
