"""Many pods at once, and how a report of them compares with the truth."""

import json
import subprocess
import time
from collections.abc import Iterable, Sequence

from harness import LAB, Lab
from step import Step
from verdict import Verdict
from verdict import instant as instant

BURST = 100
CACHED = "localhost:5000/app:1"
READY_LINES = 'jsonpath={.metadata.name} {.status.conditions[?(@.type=="Ready")].status}{"\\n"}'


def pod(name: str, image: str = CACHED, container: dict | None = None, **spec: object) -> dict:
    containers = [{"name": "app", "image": image, **(container or {})}]
    spec = {"terminationGracePeriodSeconds": 1, "containers": containers, **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def plain(prefix: str, count: int) -> list[dict]:
    return [pod(f"{prefix}-{number}") for number in range(count)]


def varied(prefix: str, count: int) -> list[dict]:
    """Of every ten, one each has volumes, a CSI volume, an init container, a probe and a new image."""

    def mounted(*volumes: dict) -> dict:
        mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
        return {"container": {"volumeMounts": mounts}, "volumes": list(volumes)}

    def settings(number: int) -> dict:
        probe = {"tcpSocket": {"port": 80}, "periodSeconds": 2}
        return {
            0: mounted({"name": "scratch", "emptyDir": {}}, {"name": "ca", "configMap": {"name": "kube-root-ca.crt"}}),
            1: mounted({"name": "data", "csi": {"driver": "csi.lab.test", "volumeAttributes": {"delayMs": "500"}}}),
            2: {"initContainers": [{"name": "prepare", "image": CACHED, "command": ["sleep", "0.3"]}]},
            3: {"container": {"command": ["sh", "-c", "sleep 1; exec httpd -f"], "readinessProbe": probe}},
            4: {"image": f"localhost:5000/{prefix}-{number}:ms500"},
        }.get(number % 10, {})

    return [pod(f"{prefix}-{number}", **settings(number)) for number in range(count)]


def probed(name: str, script: str) -> dict:
    probe = {"tcpSocket": {"port": 80}, "periodSeconds": 1}
    return pod(name, container={"command": ["sh", "-c", script], "readinessProbe": probe})


def stuck() -> list[dict]:
    """Ten that never turn Ready."""
    absent = {"name": "absent", "configMap": {"name": "absent"}}
    mounting = {"volumeMounts": [{"name": "absent", "mountPath": "/a"}]}
    return [
        *(probed(f"never-listens-{n}", "sleep inf") for n in range(3)),
        *(probed(f"wrong-port-{n}", "exec httpd -f -p 8080") for n in range(3)),
        *(pod(f"no-image-{n}", image="localhost:5000/app:missing") for n in range(2)),
        *(pod(f"no-volume-{n}", container=mounting, volumes=[absent]) for n in range(2)),
    ]


def names(pods: Iterable[dict]) -> list[str]:
    return [each["metadata"]["name"] for each in pods]


def create(lab: Lab, pods: Sequence[dict]) -> None:
    lab.run("kubectl", "create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": pods}))


def await_ready(lab: Lab, pods: Sequence[dict]) -> list[float]:
    """When a watch of our own showed each of them Ready."""
    command = [str(LAB), "run", "timeout", "300", "kubectl", "get", "pods", "--watch", "-o", READY_LINES]
    waiting, times = set(names(pods)), []
    watch = subprocess.Popen(command, env=lab.environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    assert watch.stdout
    # Closing the pipe ends kubectl at its next line.
    with watch.stdout as lines:
        for name, *ready in map(str.split, lines):
            if name in waiting and ready == ["True"]:
                waiting.remove(name)
                times.append(time.time())
            if not waiting:
                return times
    raise AssertionError(f"never Ready: {sorted(waiting)}")


def start(lab: Lab, pods: Sequence[dict]) -> list[float]:
    """The seconds that each took to be Ready."""
    began = time.time()
    create(lab, pods)
    return [ready - began for ready in await_ready(lab, pods)]


def warm_up(lab: Lab) -> None:
    start(lab, [pod("warm")])


def delete(lab: Lab, pods: Sequence[dict]) -> None:
    lab.run("kubectl", "delete", "pod", "--now", *names(pods))


def truth(lab: Lab, pods: Sequence[dict]) -> dict[str, list[dict]]:
    return json.loads(lab.run("python3", "reference.py", "--json", *names(pods)))


def judge(true_steps: dict[str, list[dict]], startups: Sequence[dict]) -> Verdict:
    """Each pod must have exactly one startup, and that one Ready."""
    verdict = Verdict(trusts_api_uncertainty=True)
    for name, expected in true_steps.items():
        found = [startup for startup in startups if startup["pod"]["name"] == name]
        assert [startup["outcome"] for startup in found] == ["ready"], name
        verdict.add(name, [Step(**step) for step in expected], found[0])
    return verdict
