"""The logs and objects that the reference is built from, read once from the lab or from a saved folder."""

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import api

Log = list[tuple[float, str]]

KUBELET_STAMP = re.compile(r"[IWE](\d\d)(\d\d) ([\d:.]+) ")
POD_NAME = re.compile(r'"([a-z0-9-]+/[a-z0-9.-]+)"')
FINISHED = re.compile(r'container finished" podID=".+?" containerID="(\w+)" exitCode=(-?\d+)')
CREATED = re.compile(
    r'CreateContainer within sandbox \\"(?P<owner>\w+)\\".*?name:\W*(?P<name>[\w-]+).* container id \\"(?P<id>\w+)',
    re.I,
)
CREATED_BY_CRIO = re.compile(r'msg="Created container (?P<id>\w+): (?P<owner>[^/]+/[^/]+)/(?P<name>[\w-]+)"')
STARTING = re.compile(r'msg="(?:StartContainer for \\"|Starting container: )(\w+)(?:\\")?"')


@dataclass
class Instance:
    """One container in the runtime. The exit's time is when the kubelet noticed it."""

    id: str
    created: float
    start_requested: float | None = None
    exit: tuple[float, int] | None = None


def own_uid(pod: dict) -> str:
    """The UID that the node uses, which for a static pod is not its mirror's."""
    return pod["metadata"].get("annotations", {}).get("kubernetes.io/config.mirror", pod["metadata"]["uid"])


def lines(path: Path) -> list[str]:
    """The complete ones: the file may be being written."""
    return path.read_text(errors="replace").split("\n")[:-1]


def runtime_name() -> str:
    return "crio" if Path("/run/crio/crio.sock").exists() else "containerd"


def lab_files() -> dict[str, Path]:
    logs = Path(os.environ["LAB_STATE"]) / "log"
    runtime = logs / f"{runtime_name()}.log"
    return {"kubelet.log": logs / "kubelet.log", "runtime.log": runtime, "plugins.jsonl": Path("/run/truth.jsonl")}


def lab_volumes() -> list[dict]:
    return api.call("GET", "/api/v1/persistentvolumes")["items"]


def save(folder: Path, pods: list[dict]) -> None:
    """Keeps what `Evidence.saved` needs after the lab is gone."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, path in lab_files().items():
        shutil.copy(path, folder / name)
    (folder / "objects.json").write_text(json.dumps({"pods": pods, "volumes": lab_volumes()}))


class Evidence:
    def __init__(self, files: dict[str, Path], volumes: list[dict]) -> None:
        self.volumes = volumes
        self.plugin_calls: list[dict] = [json.loads(line) for line in lines(files["plugins.jsonl"])]
        self.by_pod: dict[str, Log] = defaultdict(list)
        # By name within the sandbox's id, or on CRI-O within NAMESPACE/POD.
        self.instances: dict[tuple[str, str], list[Instance]] = defaultdict(list)
        self.read_kubelet(files["kubelet.log"], self.read_runtime(files["runtime.log"]))

    @classmethod
    def of_lab(cls) -> "Evidence":
        return cls(lab_files(), lab_volumes())

    @classmethod
    def saved(cls, folder: Path) -> tuple["Evidence", list[dict]]:
        """With the pods that were played."""
        objects = json.loads((folder / "objects.json").read_text())
        files = {name: folder / name for name in ("kubelet.log", "runtime.log", "plugins.jsonl")}
        return cls(files, objects["volumes"]), objects["pods"]

    def read_runtime(self, path: Path) -> dict[str, Instance]:
        by_id: dict[str, Instance] = {}
        for line in lines(path):
            if found := CREATED.search(line) or CREATED_BY_CRIO.search(line):
                owner, name, key = found.group("owner", "name", "id")
                by_id[key] = Instance(key, datetime.fromisoformat(line.split('"')[1]).timestamp())
                self.instances[owner, name].append(by_id[key])
            elif (found := STARTING.search(line)) and found[1] in by_id:
                by_id[found[1]].start_requested = datetime.fromisoformat(line.split('"')[1]).timestamp()
        return by_id

    def read_kubelet(self, path: Path, instances: dict[str, Instance]) -> None:
        year = datetime.fromtimestamp(path.stat().st_mtime).year
        for line in lines(path):
            if not (stamp := KUBELET_STAMP.search(line)):
                continue
            time = datetime.fromisoformat(f"{year}-{stamp[1]}-{stamp[2]}T{stamp[3]}").timestamp()
            if (found := FINISHED.search(line)) and (instance := instances.get(found[1])):
                instance.exit = instance.exit or (time, int(found[2]))
            for name in set(POD_NAME.findall(line)):
                self.by_pod[name].append((time, line))

    def lives(self, pod: dict) -> Iterator[Log]:
        """The kubelet's lines about this name, cut each time that a pod of that name is removed."""
        source = "api" if own_uid(pod) == pod["metadata"]["uid"] else "file"
        life: Log = []
        for time, line in self.by_pod[f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"]:
            if '"SyncLoop ADD"' in line or life:
                life.append((time, line))
            if f'"SyncLoop REMOVE" source="{source}"' in line:
                yield life
                life = []
        yield life

    def kubelet_log(self, pod: dict) -> Log:
        def is_own(life: Log) -> bool:
            return any(own_uid(pod) in line and "status_manager" not in line for _, line in life)

        lives = list(self.lives(pod))
        # No line about a rejected pod need hold its UID.
        return next(filter(is_own, lives), lives[0] if len(lives) == 1 else [])
