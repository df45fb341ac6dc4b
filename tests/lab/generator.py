"""Random pods for the lab, each of which ends up Ready or completed. The same seed gives the same pods.

Usage: generator.py COUNT [SEED] prints them as JSON; score.py --generate plays them.
"""

import json
import random
import sys
from dataclasses import asdict, dataclass, field

REGISTRY = "localhost:5000"
CACHED = f"{REGISTRY}/app:1"
SCRATCH = "scratch"
# Neighbours in the sequence start together, so they can ask for one image at the same time.
PODS_PER_SHARED_IMAGE = 6
MOST_DEVICES_PER_SLICE = 128


@dataclass
class Workload:
    """A pod and what it needs. Delays count in seconds from the pod's creation."""

    pod: dict
    prerequisites: list[dict] = field(default_factory=list)
    late_objects: list[tuple[float, dict]] = field(default_factory=list)
    # An update makes the kubelet retry a failed claim at once, instead of after a minute.
    updates: list[float] = field(default_factory=list)


def resource(kind: str, name: str, api_version: str = "v1", **body: object) -> dict:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}


def first_time(marker: str, command: str) -> str:
    """Shell that runs the command only once in the pod's life."""
    return f"test -e /{SCRATCH}/{marker} || {{ touch /{SCRATCH}/{marker}; {command}; }}"


class PodBuilder:
    def __init__(self, seed: int, number: int) -> None:
        self.random = random.Random(f"{seed}/{number}")
        self.name = f"g{seed}-{number}"
        self.shared_image = f"{REGISTRY}/shared-{seed}-{number // PODS_PER_SHARED_IMAGE}:ms1200"
        self.workload = Workload({})
        self.volumes: list[dict] = []
        self.is_job = self.chance(0.12)
        # A Job is not restarted, so only failures outside its containers can heal.
        faults = ["pull", "network", "mount", "late_config", "claim", "late_secret"]
        faults += [] if self.is_job else ["init", "hook", "crash", "startup_probe"]
        self.fault = self.random.choice(faults) if self.chance(0.3) else None

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pause(self, longest: float) -> str:
        return f"sleep {self.random.uniform(0.05, longest):.2f}"

    def delay_ms(self, longest: int) -> str:
        return str(self.random.randrange(0, longest, 50))

    def require(self, kind: str, name: str, api_version: str = "v1", **body: object) -> str:
        self.workload.prerequisites.append(resource(kind, name, api_version, **body))
        return name

    def arrive_late(self, kind: str) -> str:
        name = f"{self.name}-late"
        self.workload.late_objects.append((round(self.random.uniform(1, 4), 2), resource(kind, name)))
        return name

    def claimed_volume(self, name: str, driver: str) -> dict:
        size, modes = {"storage": "1Gi"}, ["ReadWriteOnce"]
        attributes = {"delayMs": self.delay_ms(800), "stageMs": self.delay_ms(600)}
        csi = {"driver": driver, "volumeHandle": name, "volumeAttributes": attributes}
        owner = {"namespace": "default", "name": name}
        volume = {"capacity": size, "accessModes": modes, "claimRef": owner, "csi": csi}
        claim = {"accessModes": modes, "resources": {"requests": size}, "volumeName": f"pv-{name}"}
        self.require("PersistentVolume", f"pv-{name}", spec=volume)
        return {"persistentVolumeClaim": {"claimName": self.require("PersistentVolumeClaim", name, spec=claim)}}

    def inline_csi(self, failures: int = 0) -> dict:
        attributes = {"delayMs": self.delay_ms(1500), "failures": str(failures), "files": "20"}
        return {"csi": {"driver": "csi.lab.test", "volumeAttributes": attributes}}

    def volume_source(self, kind: str, name: str) -> dict:
        labels = {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}
        match kind:
            case "config":
                return {"configMap": {"name": self.require("ConfigMap", name, data={"a": "b"})}}
            case "secret":
                return {"secret": {"secretName": self.require("Secret", name, stringData={"a": "b"})}}
            case "projected":
                config = {"configMap": {"name": self.require("ConfigMap", name, data={"a": "b"})}}
                return {"projected": {"sources": [config, {"downwardAPI": labels}]}}
            case "downward":
                return {"downwardAPI": labels}
            case "host":
                return {"hostPath": {"path": f"/run/host-paths/{name}", "type": "DirectoryOrCreate"}}
            case "csi":
                return self.inline_csi()
            case "claimed":
                return self.claimed_volume(name, "csi.lab.test")
            case "attached":
                return self.claimed_volume(name, "disk.lab.test")
            case _:
                return {"emptyDir": self.random.choice([{}, {"medium": "Memory"}])}

    def add_volumes(self) -> None:
        weights = dict(empty=4, config=4, secret=4, projected=2, downward=2, host=2, csi=3, claimed=2, attached=1)
        count = self.random.choice([0, 0, 1, 1, 2, 3, 6])
        for number, kind in enumerate(self.random.choices(list(weights), list(weights.values()), k=count)):
            name = f"{kind}{number}"
            self.volumes.append({"name": name, **self.volume_source(kind, f"{self.name}-{name}")})
        if self.fault == "mount":
            self.volumes.append({"name": "flaky", **self.inline_csi(failures=self.random.randint(1, 3))})
        elif self.fault == "late_config":
            self.volumes.append({"name": "late", "configMap": {"name": self.arrive_late("ConfigMap")}})
        elif self.fault in ("init", "hook", "crash", "startup_probe"):
            self.volumes.append({"name": SCRATCH, "emptyDir": {}})

    def device_claims(self) -> list[dict]:
        names = [f"{self.name}-{n}-dra{self.delay_ms(900)}" for n in range(self.random.choice([0] * 12 + [1, 1, 2]))]
        if self.fault == "claim":
            names.append(f"{self.name}-drafail1-dra{self.delay_ms(500)}")
            self.workload.updates = [6, 12]
        spec = {"devices": {"requests": [{"name": "device", "exactly": {"deviceClassName": "lab"}}]}}
        for name in names:
            self.require("ResourceClaim", name, "resource.k8s.io/v1", spec=spec)
        return [{"name": f"device{number}", "resourceClaimName": name} for number, name in enumerate(names)]

    def container(self, name: str, script: str) -> dict:
        tag = self.random.choice([f"ms{self.delay_ms(2500)}", f"ms{self.delay_ms(500)}", "mb3"])
        images: list[dict] = [
            {"image": CACHED},
            {"image": f"{REGISTRY}/{self.name}-{name}:{tag}"},
            {"image": self.shared_image},
            {"image": CACHED, "imagePullPolicy": "Always"},
        ]
        [image] = self.random.choices(images, [55, 25, 10, 10])
        mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in self.volumes]
        return {"name": name, **image, "command": ["sh", "-c", script], "volumeMounts": mounts}

    def probe(self, port: int) -> dict:
        handlers: list[dict] = [
            {"exec": {"command": ["test", "-e", "/tmp/up"]}},
            {"tcpSocket": {"port": port}},
            {"httpGet": {"port": port, "path": "/up"}},
        ]
        timing = {
            "periodSeconds": self.random.choice([1, 1, 2, 3]),
            "initialDelaySeconds": self.random.choice([0, 0, 0, 2]),
        }
        return self.random.choice(handlers) | timing | {"failureThreshold": 30, "timeoutSeconds": 5}

    def hook(self) -> dict:
        handlers: list[dict] = [
            {"exec": {"command": ["sh", "-c", self.pause(1.5)]}},
            {"sleep": {"seconds": 1}},
            {"httpGet": {"host": "127.0.0.1", "port": 5000, "path": f"/sleep/ms{self.delay_ms(1500)}"}},
        ]
        return self.random.choices(handlers, [2, 1, 1])[0]

    def server(self, name: str, port: int) -> dict:
        container = self.container(name, f"{self.pause(3)}; touch /tmp/up; exec httpd -f -p {port} -h /tmp")
        for probe, probability in (("startupProbe", 0.2), ("readinessProbe", 0.35)):
            if self.chance(probability):
                container[probe] = self.probe(port)
        if self.chance(0.15):
            container["lifecycle"] = {"postStart": self.hook()}
        return container

    def break_container(self, container: dict, port: int) -> None:
        command = container["command"]
        match self.fault:
            case "pull":
                container["image"] = f"{REGISTRY}/{self.name}-flaky:fail1-ms{self.delay_ms(800)}"
            case "late_secret":
                container["envFrom"] = [{"secretRef": {"name": self.arrive_late("Secret")}}]
            case "hook":
                script = first_time("hooked", f"{self.pause(0.8)}; exit 1")
                container["lifecycle"] = {"postStart": {"exec": {"command": ["sh", "-c", script]}}}
            case "crash":
                command[-1] = f"{first_time('crashed', self.pause(1.5) + '; exit 2')}; {command[-1]}"
                # Without a probe the pod would be Ready before the crash, and a hook would die with its container.
                container["readinessProbe"] = self.probe(port)
                container.pop("lifecycle", None)
            case "startup_probe":
                serve = f"touch /tmp/up; exec httpd -f -p {port} -h /tmp"
                command[-1] = f"{first_time('hung', 'exec sleep inf')}; {serve}"
                container["startupProbe"] = self.probe(port) | {"periodSeconds": 1, "failureThreshold": 3}

    def build(self) -> Workload:
        self.add_volumes()
        claims = self.device_claims()
        inits = [self.container(f"init{n}", self.pause(1)) for n in range(self.random.choice([0, 0, 0, 1, 1, 2]))]
        if self.fault == "init":
            inits.append(self.container("flaky", first_time("failed", f"{self.pause(0.5)}; exit 3")))
        if self.chance(0.18):
            sidecar = self.server("sidecar", 9000) | {"restartPolicy": "Always"}
            inits.insert(self.random.randint(0, len(inits)), sidecar)
        if self.is_job:
            apps = [self.container("job", self.random.choice(["true", self.pause(1)]))]
        else:
            apps = [self.server(f"app{n}", 8080 + n) for n in range(self.random.choice([1, 1, 1, 2, 2, 3]))]
        victim = self.random.randrange(len(apps))
        self.break_container(apps[victim], 8080 + victim)
        apps[0]["resources"] = {"claims": [{"name": claim["name"]} for claim in claims]}
        spec = {
            "terminationGracePeriodSeconds": 1,
            "restartPolicy": "Never" if self.is_job else "Always",
            "automountServiceAccountToken": self.chance(0.85),
            "securityContext": {"fsGroup": 2000} if self.chance(0.1) else {},
            "volumes": self.volumes,
            "resourceClaims": claims,
            "initContainers": inits,
            "containers": apps,
        }
        network = f"-cni{self.delay_ms(1500)}" if self.chance(0.25) else ""
        self.workload.pod = resource("Pod", self.name + network + "-cnifail1" * (self.fault == "network"), spec=spec)
        return self.workload


def generate(count: int, seed: int) -> list[Workload]:
    """A pod depends only on the seed and its number, so a shorter run is the beginning of a longer one."""
    return [PodBuilder(seed, number).build() for number in range(count)]


def device_slices(workloads: list[Workload]) -> list[dict]:
    """A device for every claim, since a running pod keeps its own and the lab has only eight."""
    slices, claims = [], sum(len(workload.pod["spec"]["resourceClaims"]) for workload in workloads)
    for first in range(0, claims, MOST_DEVICES_PER_SLICE):
        name = f"{workloads[0].pod['metadata']['name']}-{first}"
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        devices = [{"name": f"d{number}"} for number in range(min(claims - first, MOST_DEVICES_PER_SLICE))]
        spec = {"driver": "dra.lab.test", "nodeName": "lab-node", "pool": pool, "devices": devices}
        slices.append(resource("ResourceSlice", name, "resource.k8s.io/v1", spec=spec))
    return slices


if __name__ == "__main__":
    count, seed = map(int, [*sys.argv[1:], "1"][:2])
    print(json.dumps([asdict(workload) for workload in generate(count, seed)], indent=1))
