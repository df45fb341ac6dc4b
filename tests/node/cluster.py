"""The chart, installed in the lab with an image made from the binary under test."""

import io
import json
import os
import re
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from harness import HERE, PODSPAN, Lab, Process, wait_for
from images import import_layer

CHART = HERE.parents[1] / "deploy/chart"


def import_image(lab: Lab, folder: Path) -> None:
    """Gives every node the chart's default image: the binary and its libraries, run as the Dockerfile runs it."""
    if built := os.environ.get("IMAGE_ARCHIVE"):
        for node in lab.nodes():
            node.run("ctr", "--namespace", "k8s.io", "images", "import", Path(built).resolve())
        return
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
        tar.add(PODSPAN, "usr/local/bin/podspan")
        for library in re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", PODSPAN], text=True)):
            tar.add(library)
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    settings = {"Entrypoint": ["/usr/local/bin/podspan"], "User": "65532:65532"}
    for node in lab.nodes():
        import_layer(node, folder, f"podspan:{version}", layer.getvalue(), settings)


class Release:
    """`helm install` into a new namespace that enforces a Pod Security level. Settings are as for `--set`."""

    def __init__(self, lab: Lab, folder: Path, namespace: str, level: str, *settings: str) -> None:
        self.lab, self.folder, self.namespace = lab, folder, namespace
        lab.run("kubectl", "create", "namespace", namespace)
        lab.run("kubectl", "label", "namespace", namespace, f"pod-security.kubernetes.io/enforce={level}")
        lab.run("helm", "install", "podspan", CHART, "--namespace", namespace, *(f"--set={each}" for each in settings))
        wait_for(lambda: any(pod["status"]["phase"] == "Running" for pod in self.pods()), "the agent's pod", 60)
        self.await_rollout()

    def kubectl(self, *arguments: str) -> str:
        return self.lab.run("kubectl", "--namespace", self.namespace, *arguments)

    def pods(self) -> list[dict]:
        return json.loads(self.kubectl("get", "pods", "-l", "app.kubernetes.io/name=podspan", "-o", "json"))["items"]

    def pod(self) -> dict:
        [pod] = self.pods()
        return pod

    def sources(self) -> dict[str, bool]:
        """Whether each source is up, scraped at the pod's address as Prometheus would."""
        metrics = self.lab.get(f"http://{self.pod()['status']['podIP']}:9464/metrics")
        return {name: up == "1" for name, up in re.findall(r'^podspan_source_up\{source="(\w+)"\} (\d)', metrics, re.M)}

    def document(self) -> dict:
        """It needs `forward(9465)`."""
        return json.loads(self.lab.get("http://127.0.0.1:9465/api/v1/startups"))

    def upgrade(self, *settings: str) -> None:
        """Goes back to the chart's defaults with these settings, and undoes any change that was made by hand."""
        flags = ["--reset-values", "--force-conflicts", *(f"--set={each}" for each in settings)]
        self.lab.run("helm", "upgrade", "podspan", CHART, "--namespace", self.namespace, *flags)
        self.await_rollout()

    def await_rollout(self) -> None:
        self.kubectl("rollout", "status", "daemonset/podspan", "--timeout", "120s")

    def forward(self, port: int) -> str:
        """Forwards this port of the node to the API until the lab ends, and returns its URL."""
        url = f"http://127.0.0.1:{port}"
        command = ["kubectl", "--namespace", self.namespace, "port-forward", "daemonset/podspan", f"{port}:api"]
        forwarder = Process(self.lab, command, self.folder / f"forward-{port}.log")
        forwarder.wait_until(lambda: self.lab.answers(f"{url}/api/v1/startups"), "the API answered")
        return url


@contextmanager
def installed(lab: Lab, folder: Path, *settings: str) -> Iterator[Release]:
    """The chart in the namespace `podspan`. The agent's log is left in the folder."""
    import_image(lab, folder)
    release = Release(lab, folder, "podspan", "privileged", *settings)
    try:
        yield release
    finally:
        (folder / "agent.log").write_text(release.kubectl("logs", "daemonset/podspan"))
