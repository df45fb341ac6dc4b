"""A lab with no kubelet, `podspan run` on it, and ways to read what it reports."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import yaml

from harness import HERE, LAB, LAB_FOLDER, PODSPAN, Lab, running_lab, wait_for

SCENARIOS = (
    "shop",
    "init-chain",
    "post-start",
    "probe-period",
    "pull-queue",
    "retries",
    "sidecar-crash",
    "many-containers",
)
MANIFESTS = HERE / "manifests"
RECEIVER_PORT = 4310
RUNTIME_SOCKET = "/run/containerd/containerd.sock"

# One line for each thing that a pod can leave on the node. The runtime keeps /run/netns itself mounted.
INVENTORY = """
ctr -n k8s.io containers list -q | sed 's/^/sandbox or container /'
findmnt -rn -o TARGET | grep -vx /run/netns | sed 's/^/mount /'
find /run/netns /run/prepared /var/log/pods -mindepth 1 -maxdepth 1 2>/dev/null
find /var/lib/cni/networks -name '10.*' 2>/dev/null
find /var/lib/podspan -mindepth 3 2>/dev/null
true
"""


def scenario(*names: str) -> list[dict]:
    """The scenarios' objects, with a short grace period: their `sleep` ignores SIGTERM."""
    texts = [(LAB_FOLDER / "scenarios" / f"{name}.yaml").read_text() for name in names]
    objects = [document for text in texts for document in yaml.safe_load_all(text)]
    for pod in pods(objects):
        pod["spec"]["terminationGracePeriodSeconds"] = 1
    return objects


def pods(objects: Sequence[dict]) -> list[dict]:
    return [document for document in objects if document["kind"] == "Pod"]


def plain_pod(name: str, image: str = "app:1", script: str = "trap exit TERM; sleep inf & wait") -> dict:
    container = {"name": "app", "image": f"localhost:5000/{image}", "command": ["sh", "-c", script]}
    spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def duration(interval: dict) -> float:
    return seconds(interval["end"]) - seconds(interval["start"])


def steps(startup: dict, kind: str, subject: str | None = None) -> list[dict]:
    return [step for step in startup["steps"] if step["kind"] == kind and subject in (None, step["subject"])]


def by_pod(document: dict) -> dict[str, dict]:
    return {startup["pod"]["name"]: startup for startup in document["startups"]}


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def startups(self) -> list[dict]:
        assert self.stdout, self.stderr
        return json.loads(self.stdout)["startups"]

    def ready(self) -> dict:
        """The only startup, which must have succeeded."""
        [startup] = self.startups
        assert (self.status, startup["outcome"]) == (0, "ready"), self.stderr
        return startup


class Run:
    """`podspan run`, under way. Its input and output stay in a folder of their own."""

    def __init__(
        self, lab: Lab, folder: Path, manifest: Path | Sequence[dict], *flags: str | Path, environment: dict[str, str]
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="run-", dir=folder))
        if not isinstance(manifest, Path):
            (self.folder / "pods.yaml").write_text(yaml.safe_dump_all(manifest))
            manifest = self.folder / "pods.yaml"
        timeout = [] if "--timeout" in flags else ["--timeout", "45s"]
        with (self.folder / "stdout").open("w") as stdout, (self.folder / "stderr").open("w") as stderr:
            self.nsenter = subprocess.Popen(
                [LAB, "run", PODSPAN, "run", manifest, "--output", "json", *timeout, *flags],
                env=lab.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )

    def send(self, number: signal.Signals) -> None:
        # nsenter passes on no signal.
        os.kill(int(subprocess.check_output(["pgrep", "--parent", str(self.nsenter.pid)])), number)

    def result(self) -> Result:
        status = self.nsenter.wait(timeout=70)
        return Result(status, (self.folder / "stdout").read_text(), (self.folder / "stderr").read_text())


class BareNode:
    def __init__(self, lab: Lab, folder: Path) -> None:
        self.lab, self.folder = lab, folder
        self.empty = self.inventory()

    def start(
        self, manifest: Path | Sequence[dict], *flags: str | Path, environment: dict[str, str] | None = None
    ) -> Run:
        return Run(self.lab, self.folder, manifest, *flags, environment=environment or {})

    def run(
        self, manifest: Path | Sequence[dict], *flags: str | Path, environment: dict[str, str] | None = None
    ) -> Result:
        return self.start(manifest, *flags, environment=environment).result()

    def inventory(self) -> set[str]:
        return set(self.lab.run("sh", "-c", INVENTORY).splitlines())

    def leftovers(self) -> set[str]:
        return self.inventory() - self.empty

    def sandboxes(self) -> list[str]:
        selector = 'labels."io.cri-containerd.kind"==sandbox'
        return self.lab.run("ctr", "-n", "k8s.io", "containers", "list", "-q", selector).split()

    def notes(self, name: str) -> list[str]:
        """The lines that a pod of `manifests/` wrote to its hostPath volume."""
        return self.lab.attempt("cat", f"/run/notes/{name}").stdout.splitlines()

    def take_note(self, name: str) -> None:
        """Waits for the pod to write there, and removes the note."""
        wait_for(lambda: self.lab.attempt("rm", f"/run/notes/{name}").returncode == 0, f"the note {name}", 10)

    def truth(self, step: str, subject: str) -> list[dict]:
        records = map(json.loads, self.lab.run("cat", "/run/truth.jsonl").splitlines())
        return [record for record in records if (record["step"], record["subject"]) == (step, subject)]


@contextmanager
def bare_node(folder: Path, containerd: str = "2.1", **settings: str) -> Iterator[BareNode]:
    """A fresh node that already has the sandbox image and `app:1`, as the scenarios expect."""
    with running_lab(LAB_CLUSTER="off", LAB_CONTAINERD=containerd, **settings) as lab:
        node = BareNode(lab, folder)
        node.run([plain_pod("warm")]).ready()
        yield node
