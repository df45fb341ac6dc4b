"""What `podspan run` does on containerd 2.1, judged by what the containers, the runtime and the drivers saw."""

import json
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from bare_node import (
    MANIFESTS,
    RECEIVER_PORT,
    RUNTIME_SOCKET,
    BareNode,
    bare_node,
    duration,
    plain_pod,
    seconds,
    steps,
)
from harness import HERE, Process, Receiver, wait_for

STUCK = MANIFESTS / "stuck.yaml"


@pytest.fixture(scope="module")
def shared_node(tmp_path_factory: pytest.TempPathFactory) -> Iterator[BareNode]:
    with bare_node(tmp_path_factory.mktemp("run"), LAB_RUNTIME_OTLP=f"http://127.0.0.1:{RECEIVER_PORT}") as node:
        yield node


@pytest.fixture
def node(shared_node: BareNode) -> Iterator[BareNode]:
    """Every test also proves that its runs left nothing behind."""
    shared_node.lab.run("rm", "-rf", "/run/notes")
    before = shared_node.inventory()
    yield shared_node
    assert shared_node.inventory() - before == set()


def announcements(stderr: str) -> list[bool]:
    return [not withdrawn for withdrawn in re.findall(r": (no longer )?ready to start containers", stderr)]


@pytest.mark.smoke
def test_a_container_gets_its_environment_volumes_and_device(node: BareNode) -> None:
    result = node.run(MANIFESTS / "equipped.yaml")
    result.ready()
    notes = node.notes("equipped")
    [address] = re.findall(r"eth0 +inet ([\d.]+)", "\n".join(notes))
    variables = {"PLAIN=text", "EXPANDED=text-too", "COLOUR=green", "PASSWORD=open-sesame", "POD=equipped"}
    files = {"/settings/colour:green", "/login/password:open-sesame", "/about/tier:web", "/data/0"}
    assert {*variables, f"ADDRESS={address}", "LAB_DEVICE=present", *files} <= set(notes)
    assert "open-sesame" not in result.stdout + result.stderr


def test_sidecars_gate_what_follows_and_stop_last_in_reverse(node: BareNode) -> None:
    startup = node.run(MANIFESTS / "sidecars.yaml").ready()
    notes = node.notes("sidecars")
    assert notes[:6] == [f"{name} {turn}" for name in ("first", "second", "app") for turn in ("started", "serving")]
    assert [note for note in notes if note.endswith("stopped")] == ["app stopped", "second stopped", "first stopped"]
    for name in ("first", "second", "app"):
        assert notes.index(f"{name} preStop") < notes.index(f"{name} stopped")
    for sidecar, follower in (("first", "second"), ("second", "app")):
        [probe], [create] = steps(startup, "startup_probe", sidecar), steps(startup, "create", follower)
        assert seconds(probe["end"]) <= seconds(create["start"])


def test_a_grpc_probe_waits_for_its_service(node: BareNode, tmp_path: Path) -> None:
    server = Process(node.lab, [sys.executable, HERE / "health_server.py", "9555"], tmp_path / "log")
    server.wait_until(lambda: "listening" in server.log.read_text(), "the health server listened")
    pod = plain_pod("grpc")
    pod["spec"]["hostNetwork"] = True
    pod["spec"]["containers"][0]["readinessProbe"] = {"grpc": {"port": 9555, "service": "shop"}, "periodSeconds": 1}
    node.run([pod], "--timeout", "8s").ready()
    assert server.log.read_text().count("checked") == 2


@pytest.mark.parametrize(("name", "ending"), [("hangs", "sleep 60"), ("fails", "exit 1")])
def test_ready_to_start_comes_before_a_slow_pull(node: BareNode, tmp_path: Path, name: str, ending: str) -> None:
    heard, image = tmp_path / "heard", f"{name}:ms1000"
    listener = f'echo "$PODSPAN_POD $PODSPAN_READY_TO_START $(date +%s.%N)" >>{heard}; {ending}'
    result = node.run([plain_pod(f"{name}-cni300", image)], "--on-ready-to-start", listener)
    startup = result.ready()
    pod, ready, time = heard.read_text().splitlines()[0].split()
    [network], [download] = node.truth("network", f"{name}-cni300/eth0"), node.truth("download", image)
    assert (pod.split("/")[-1], ready, announcements(result.stderr)[0]) == (f"{name}-cni300", "true", True)
    assert network["end"] < float(time) < download["end"] - 0.5
    [sandbox], [pull] = steps(startup, "sandbox"), steps(startup, "pull")
    assert seconds(pull["start"]) - seconds(sandbox["end"]) < duration(pull) / 2, "the listener held the pull back"


def test_a_sandbox_killed_mid_start_is_withdrawn_and_replaced(node: BareNode, tmp_path: Path) -> None:
    run = node.start(STUCK, "--on-ready-to-start", f"echo $PODSPAN_READY_TO_START >>{tmp_path}/heard")
    node.take_note("stuck")
    [sandbox] = node.sandboxes()
    node.lab.run("ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "KILL", sandbox)
    result = run.result()
    startup = result.ready()
    assert announcements(result.stderr)[:3] == [True, False, True]
    assert (tmp_path / "heard").read_text().split()[:3] == ["true", "false", "true"]
    assert [step["attempt"] for step in steps(startup, "sandbox")] == [1, 2]
    assert [step["outcome"] for step in steps(startup, "init")] == ["error", "ok"]


def test_restart_all_containers_keeps_the_pod_and_runs_init_again(node: BareNode) -> None:
    def runtime_log() -> str:
        return node.lab.run("sh", "-c", 'cat "$LAB_STATE/log/containerd.log"')

    earlier = len(runtime_log())
    result = node.run(MANIFESTS / "restart-all.yaml")
    startup = result.ready()
    first, second = (note.split() for note in node.notes("restart-all"))
    address, namespace = first
    assert second[:3] == [address, namespace, "tried"]
    assert second[-1] == "farewell", "the first 0.log is gone"
    assert len(steps(startup, "sandbox")) == 1
    assert [step["outcome"] for step in steps(startup, "init", "setup")] == ["ok", "ok"]
    assert "Pending" not in result.stderr.partition("Running")[2]

    log = runtime_log()[earlier:].replace('\\"', "")
    created = re.findall(r"Name:(\w+),Attempt:0,\} returns container id (\w+)", log)
    first_round = log[: log.index("Name:setup,Attempt:1")]
    removed = {name: first_round.index(f"RemoveContainer for {id_} returns") for name, id_ in created}
    assert removed.keys() == {"setup", "sidecar", "trigger", "bystander"}
    assert max(removed, key=removed.__getitem__) == "trigger"


def test_a_timeout_fails_the_pod(node: BareNode) -> None:
    result = node.run(STUCK, "--timeout", "2s")
    [startup] = result.startups
    assert (result.status != 0, startup["outcome"]) == (True, "failed")
    assert len(steps(startup, "init")) == 1


def test_ctrl_c_reports_and_cleans_up(node: BareNode) -> None:
    run = node.start(STUCK)
    node.take_note("stuck")
    run.send(signal.SIGINT)
    result = run.result()
    assert (result.status != 0, [startup["outcome"] for startup in result.startups]) == (True, ["deleted"])


def test_the_next_run_clears_a_killed_one_but_no_foreign_sandbox(node: BareNode) -> None:
    def cri(method: str, request: dict) -> dict:
        schema = ("-import-path", HERE.parents[1] / "proto/drive/cri", "-proto", "runtime.proto")
        target = (f"unix://{RUNTIME_SOCKET}", f"runtime.v1.RuntimeService/{method}")
        return json.loads(node.lab.run("grpcurl", "-plaintext", *schema, "-d", json.dumps(request), *target))

    namesake = {"metadata": {"name": "stuck", "namespace": "default", "uid": "foreign"}, "hostname": "stuck"}
    foreign = cri("RunPodSandbox", {"config": namesake})
    before = node.inventory()
    run = node.start(STUCK)
    node.take_note("stuck")
    run.send(signal.SIGKILL)
    run.result()
    left = "".join(f"\n{thing}" for thing in node.inventory() - before)
    for thing in ("sandbox or container", "mount /var/lib", "/run/netns/", "/run/prepared/", "\n/var/lib/podspan/"):
        assert thing in left

    node.run([plain_pod("next")]).ready()
    assert node.inventory() == before
    assert "NOTREADY" not in cri("PodSandboxStatus", foreign)["status"].get("state", "")
    cri("StopPodSandbox", foreign)
    cri("RemovePodSandbox", foreign)


@pytest.mark.parametrize(("code", "outcome", "succeeds"), [(0, "completed", True), (3, "failed", False)])
def test_the_exit_status_follows_the_worst_pod(node: BareNode, code: int, outcome: str, succeeds: bool) -> None:
    job = plain_pod("job", script=f"exit {code}")
    job["spec"]["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 1}}
    result = node.run([job, plain_pod("server")])
    outcomes = {startup["pod"]["name"]: startup["outcome"] for startup in result.startups}
    assert (result.status == 0, outcomes) == (succeeds, {"job": outcome, "server": "ready"})


def test_a_misspelt_field_is_refused_before_anything_starts(node: BareNode) -> None:
    pod = plain_pod("misspelt")
    pod["spec"]["containers"][0]["comand"] = ["true"]
    result = node.run([plain_pod("innocent"), pod])
    assert result.status != 0
    assert "spec.containers[0].comand" in result.stderr
    assert node.truth("network", "innocent/eth0") == []


def test_what_only_a_cluster_can_give_gets_a_stand_in_and_a_warning(node: BareNode) -> None:
    pod = plain_pod("stand-ins")
    pod["metadata"]["annotations"] = {"empty": None}
    pod["spec"]["restartPolicy"] = "Never"
    pod["spec"]["volumes"] = [
        {"name": "share", "persistentVolumeClaim": {"claimName": "share"}},
        {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
    ]
    check = {
        "name": "check",
        "image": pod["spec"]["containers"][0]["image"],
        "command": ["sh", "-ec", 'touch /share/file; test -s /token/token; ping -c 1 "$HOST"'],
        "env": [{"name": "HOST", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("share", "token")],
    }
    pod["spec"]["initContainers"] = [check]
    result = node.run([pod])
    assert (result.status, result.stderr.count("stands in")) == (0, 3), result.stderr


def test_repeats_run_as_many_at_a_time_as_asked(node: BareNode) -> None:
    result = node.run([plain_pod("again-cni300")], "--repeat", "4", "--parallel", "2")
    assert (result.status, [startup["outcome"] for startup in result.startups]) == (0, ["ready"] * 4)
    assert len({startup["pod"]["uid"] for startup in result.startups}) == 4
    times = [(seconds(startup["start"]), seconds(startup["end"])) for startup in result.startups]
    assert max(sum(start <= moment < end for start, end in times) for moment, _ in times) == 2


def test_calls_are_spans_under_their_steps_with_the_runtimes_beneath(node: BareNode, tmp_path: Path) -> None:
    receiver = Receiver(node.lab, tmp_path, "grpc", RECEIVER_PORT, "equipped")
    manifest = tmp_path / "cold.yaml"
    manifest.write_text((MANIFESTS / "equipped.yaml").read_text().replace("app:equipped", "app:traced"))
    startup = node.run(manifest, environment=receiver.environment).ready()

    def children(parents: set[str], method: str, from_runtime: bool) -> set[str]:
        return {
            span.span_id.hex()
            for service, span in receiver.trace(startup["traceId"])
            if span.parent_span_id.hex() in parents
            and span.name.endswith(method)
            and (service == "containerd") == from_runtime
        }

    def calls(kind: str, method: str) -> set[str]:
        return children({step["id"] for step in steps(startup, kind)}, method, from_runtime=False)

    exported = {span.span_id.hex() for _, span in receiver.trace(startup["traceId"])}
    assert {step["id"] for step in startup["steps"]} <= exported
    assert calls("volume", "NodePublishVolume")
    assert calls("dra", "NodePrepareResources")
    runtime_calls = {
        "sandbox": "RunPodSandbox",
        "pull": "PullImage",
        "create": "CreateContainer",
        "start": "StartContainer",
        "post_start": "ExecSync",
    }
    assert [kind for kind, method in runtime_calls.items() if not calls(kind, method)] == []
    wait_for(
        lambda: all(children(calls(kind, method), method, from_runtime=True) for kind, method in runtime_calls.items()),
        "containerd's span beneath each call",
        10,
    )
    assert all(b"open-sesame" not in request for _, request in receiver.requests())
