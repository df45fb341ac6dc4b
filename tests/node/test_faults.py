"""The agent, and what it stands on, break while pods are starting. Tests share a lab until its API server dies."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import crowd
import usage
from harness import HERE, NO_COLLECTOR, PODSPAN, Agent, ClusterService, Lab, Process, Receiver, running_lab, wait_for
from workloads import install, workload

pytestmark = pytest.mark.fault


@dataclass
class Node:
    lab: Lab
    receiver: Receiver
    folder: Path
    agents: list[Agent] = field(default_factory=list)

    def agent(self, *flags: str | Path, collector: bool = True, state: str | Path = "", look_back: str = "0s") -> Agent:
        """Those of one test share their state, and ignore the pods of earlier tests."""
        flags = ("--state-dir", state or self.folder / "state", "--look-back", look_back, *flags)
        folder = self.folder / str(len(self.agents))
        folder.mkdir()
        agent = Agent(self.lab, folder, *flags, environment=self.receiver.environment if collector else NO_COLLECTOR)
        self.agents.append(agent)
        agent.await_sources()
        return agent

    def take_away(self, component: str, seconds: int) -> None:
        self.lab.run("./act", "take-away", component, str(seconds))
        wait_for(lambda: self.lab.attempt("kubectl", "get", "pods").returncode == 0, "the API server", 60)

    def judge(self, pods: Sequence[dict], startups: Sequence[dict]) -> crowd.Verdict:
        """Every time must be right, or say how wrong it may be."""
        truth = crowd.truth(self.lab, pods)
        (self.folder / "truth.json").write_text(json.dumps(truth))
        verdict = crowd.judge(truth, startups)
        print(f"\n{verdict}; missing: {verdict.missing}")
        assert verdict.overclaim(0.95) <= 250
        assert verdict.overclaim(1) <= 1000
        return verdict


def slow(prefix: str) -> list[dict]:
    """Each is in the middle of a different step for the first few seconds."""
    probe = {"tcpSocket": {"port": 80}, "periodSeconds": 1}
    return [
        crowd.pod(f"{prefix}-cni3000"),
        crowd.pod(f"{prefix}-pulling", f"localhost:5000/{prefix}:ms3000"),
        crowd.pod(f"{prefix}-init", initContainers=[{"name": "nap", "image": crowd.CACHED, "command": ["sleep", "3"]}]),
        crowd.pod(
            f"{prefix}-probed", container={"command": ["sh", "-c", "sleep 3; httpd -f"], "readinessProbe": probe}
        ),
    ]


def missing_despite_evidence(verdict: crowd.Verdict) -> list[str]:
    """Only leases show a queue, and they leave no trace. One that no agent saw is in its pull's uncertainty."""
    assert verdict.invented == []
    return [step for step in verdict.missing if " wait.pull_queue " not in step]


def startups(agent: Agent) -> list[dict]:
    return agent.document().get("startups", [])


def outcomes(agent: Agent) -> dict[str, str]:
    return {startup["pod"]["name"]: startup["outcome"] for startup in startups(agent)}


def await_count(agent: Agent, count: int) -> None:
    wait_for(lambda: agent.sum("podspan_startups_total") >= count, f"{count} startups", 60)
    assert agent.sum("podspan_startups_total") == count


@dataclass
class SharedLab:
    """Started when a test first needs it, and again after `close`."""

    folders: pytest.TempPathFactory
    stack: ExitStack = field(default_factory=ExitStack)
    running: tuple[Lab, Receiver] | None = None

    def open(self) -> tuple[Lab, Receiver]:
        if not self.running:
            # An earlier `open` that failed may have left its lab up.
            self.close()
            lab = self.stack.enter_context(running_lab())
            receiver = Receiver(lab, self.folders.mktemp("faults"), "http/protobuf", 4310, "none")
            crowd.warm_up(lab)
            self.running = lab, receiver
        return self.running

    def close(self) -> None:
        self.running = None
        self.stack.close()


@pytest.fixture(scope="module")
def shared(tmp_path_factory: pytest.TempPathFactory) -> Iterator[SharedLab]:
    with closing(SharedLab(tmp_path_factory)) as shared:
        yield shared


@pytest.fixture
def node(shared: SharedLab, tmp_path: Path) -> Iterator[Node]:
    node = Node(*shared.open(), tmp_path)
    api_server = usage.component(node.lab, "apiserver")
    yield node
    for agent in node.agents:
        if agent.nsenter.poll() is None:
            agent.kill()
    if usage.component(node.lab, "apiserver") != api_server:
        # After an outage the kubelet and the control plane back off, and may not see the next test's pods for a minute.
        shared.close()
        return
    node.lab.run("kubectl", "delete", "deployments", "--all", "--cascade=foreground")
    node.lab.run("kubectl", "delete", "pods", "--field-selector", "metadata.name!=warm", "--now", "--wait=false")


@pytest.mark.parametrize("ending", [pytest.param("kill", marks=pytest.mark.smoke), "stop"])
def test_the_next_agent_counts_and_exports_each_startup_once(node: Node, ending: str) -> None:
    lab = node.lab
    early, caught, unseen = crowd.plain(f"{ending}-early", 2), slow(ending), crowd.varied(f"{ending}-unseen", 5)
    stuck, doomed = (crowd.pod(f"{ending}-{name}", "localhost:5000/app:missing") for name in ("stuck", "doomed"))
    first = node.agent("--stuck-after", "6s", collector=False)
    crowd.create(lab, [stuck, doomed])
    crowd.start(lab, early)
    wait_for(lambda: first.sum("podspan_stuck_startups_total") == 2, "two stuck pods")
    crowd.create(lab, caught)
    time.sleep(2)
    traces = {startup["pod"]["name"]: startup["traceId"] for startup in startups(first)}
    assert first.sum("podspan_startups_total") == len(early)
    getattr(first, ending)()

    crowd.create(lab, unseen)
    crowd.delete(lab, [doomed])
    crowd.await_ready(lab, caught + unseen)
    time.sleep(5)
    second = node.agent("--stuck-after", "6s", "--record", node.folder / "second.jsonl")
    await_count(second, len(caught + unseen) + 1)

    # The early ones come from the first agent's history.
    expected = dict.fromkeys(crowd.names(early + caught + unseen), "ready")
    assert outcomes(second) == expected | {f"{ending}-stuck": "starting", f"{ending}-doomed": "deleted"}
    assert (second.sum("podspan_stuck_startups_total"), second.sum("podspan_stuck_pods")) == (0, 1)
    assert {each["pod"]["name"] for each in startups(second) if not each.get("reconstructed")} == {*crowd.names(early)}
    assert missing_despite_evidence(node.judge(caught + unseen, startups(second))) == []
    crowd.delete(lab, [stuck])
    everyone = dict.fromkeys(crowd.names([*early, *caught, *unseen, stuck, doomed]), 1)
    wait_for(lambda: node.receiver.roots(f"{ending}-") == everyone, "one root span for each pod")
    for name, trace in traces.items():
        spans = [span for _, span in node.receiver.spans(name)]
        assert {span.trace_id.hex() for span in spans} == {trace}
        assert len({span.span_id for span in spans}) == len(spans)

    second.stop()
    third = node.agent()
    crowd.start(lab, [crowd.pod(f"{ending}-last")])
    time.sleep(6)
    deleted = dict.fromkeys(crowd.names([stuck, doomed]), "deleted")
    assert outcomes(third) == expected | deleted | {f"{ending}-last": "ready"}
    assert third.sum("podspan_startups_total") == 1
    assert node.receiver.roots(f"{ending}-") == everyone | {f"{ending}-last": 1}


@pytest.mark.smoke
def test_on_a_new_node_recent_pods_are_rebuilt_and_old_ones_are_not(node: Node) -> None:
    devices = {"devices": {"requests": [{"name": "device", "exactly": {"deviceClassName": "lab"}}]}}
    claim = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": "dra700"},
        "spec": devices,
    }
    uses = {"resources": {"claims": [{"name": "gpu"}]}}
    device = crowd.pod("new-device", container=uses, resourceClaims=[{"name": "gpu", "resourceClaimName": "dra700"}])
    crowd.start(node.lab, [crowd.pod("old")])
    time.sleep(2)
    began, done, starting = time.time(), [*crowd.varied("new", 5), device], slow("new")
    crowd.create(node.lab, [claim])
    crowd.start(node.lab, done)
    crowd.create(node.lab, starting)
    time.sleep(2)
    agent = node.agent("--record", node.folder / "new.jsonl", look_back=f"{time.time() - began + 1.5:.1f}s")
    await_count(agent, len(done + starting))

    assert outcomes(agent) == dict.fromkeys(crowd.names(done + starting), "ready")
    assert all(startup["reconstructed"] for startup in startups(agent))
    assert missing_despite_evidence(node.judge(done + starting, startups(agent))) == []


def test_a_silent_watch_is_noticed_within_a_minute_and_loses_nothing(node: Node) -> None:
    lab, pods, watched = node.lab, crowd.varied("silent", 4), 'podspan_source_up{source="pods"}'
    proxy = Process(lab, [sys.executable, HERE / "proxy.py", "3128"], node.folder / "proxy.log")
    proxy.wait_until(lambda: "ready" in proxy.log.read_text(), "it listened")
    config = json.loads(lab.run("kubectl", "config", "view", "--flatten", "-o", "json"))
    config["clusters"][0]["cluster"]["proxy-url"] = "http://127.0.0.1:3128"
    (node.folder / "kubeconfig").write_text(json.dumps(config))
    flags = ("--kubeconfig", node.folder / "kubeconfig")
    agent, service = (
        node.agent(*flags),
        ClusterService(lab, node.folder, *flags, "--record", node.folder / "cluster.jsonl"),
    )
    proxy.freeze()
    began = time.monotonic()
    crowd.start(lab, pods)
    applied = time.monotonic()
    install(lab, workload("Deployment", "unheard"))
    took = time.monotonic() - applied
    wait_for(lambda: agent.sum(watched) == service.sum(watched) == 0, "both", 60 - (time.monotonic() - began))
    print(f"\nnoticed after {time.monotonic() - began:.0f} s")
    proxy.thaw()
    await_count(agent, len(pods) + 1)
    wait_for(lambda: service.sum("podspan_rollouts_total") == 1, "the rollout")

    assert all(startup["reconstructed"] for startup in startups(agent))
    assert node.judge(pods, startups(agent)).missing == []
    [rollout] = service.listed("rollouts")
    assert (rollout["workload"], rollout["outcome"]) == ("unheard", "complete")
    # Both of its ends come from times that are cut to whole seconds.
    assert rollout["durationSeconds"] == pytest.approx(took, abs=2)
    service.stop()
    proxy.kill()


def test_a_watch_that_has_expired_is_begun_again(node: Node) -> None:
    lab, pods = node.lab, crowd.varied("expired", 5)
    agent = node.agent("--kubeconfig", usage.state_folder(lab) / usage.AUDITED, "--stuck-after", "10s")
    asked = len(usage.requests(lab))
    # A new API server has no history from before its start, and the agent sleeps through the refusals.
    agent.freeze()
    for batch in (pods[:2], pods[2:4]):
        crowd.create(lab, batch)
        node.take_away("apiserver", 0)
    crowd.create(lab, pods[4:])
    crowd.await_ready(lab, pods)
    time.sleep(5)
    agent.thaw()
    await_count(agent, len(pods))

    assert [request for request in usage.requests(lab)[asked:] if "pods" in request] == [
        "watch pods",
        "list pods",
        "watch pods",
    ]
    assert node.judge(pods, startups(agent)).missing == []
    assert (agent.sum("podspan_stuck_startups_total"), agent.log.read_text().count("WARN")) == (0, 1)


@pytest.mark.parametrize(
    ("component", "seconds"),
    [
        pytest.param("apiserver", 0, marks=pytest.mark.smoke),
        *((component, 0) for component in ("containerd", "kubelet")),
        *((component, 60) for component in ("containerd", "kubelet", "apiserver")),
    ],
)
def test_a_component_goes_away(node: Node, component: str, seconds: int) -> None:
    prefix = f"{component}{seconds}"
    agent = node.agent("--record", node.folder / "node.jsonl")
    caught, later = slow(prefix), crowd.varied(f"{prefix}-later", 5)
    crowd.create(node.lab, caught)
    time.sleep(1.5)
    node.take_away(component, seconds)
    crowd.await_ready(node.lab, caught)
    agent.await_sources(60)
    crowd.start(node.lab, later)
    await_count(agent, len(caught + later))

    assert outcomes(agent) == dict.fromkeys(crowd.names(caught + later), "ready")
    assert agent.sum("podspan_restarts_total") == 0
    for startup in startups(agent):
        shares = sum(step.get("criticalSeconds", 0) for step in startup["steps"])
        assert shares == pytest.approx(startup["durationSeconds"], abs=0.001)
    verdict = node.judge(caught + later, startups(agent))
    assert [step for step in verdict.missing if "-later-" in step] == []
    wait_for(lambda: node.receiver.roots(prefix) == dict.fromkeys(crowd.names(caught + later), 1), "the traces")


def test_each_slow_pod_gets_one_event_despite_a_kill_an_outage_and_a_damaged_file(node: Node) -> None:
    lab, pods, outbox = node.lab, crowd.plain("told", 3), node.folder / "state/events-1"
    flags = ("--pod-events", "--pod-events-slower-than", "0s")

    def told() -> list[str]:
        events = json.loads(lab.run("kubectl", "get", "events", "--field-selector", "reason=SlowStartup", "-o", "json"))
        return sorted(event["involvedObject"]["name"] for event in events["items"])

    first = node.agent(*flags, "--pod-events-per-minute", "1")
    crowd.start(lab, pods)
    wait_for(lambda: len(told()) == 1 and len(list(outbox.iterdir())) == 2, "two Events to be waiting")
    first.kill()
    (outbox / "podspan.damaged").write_text("{")
    (usage.state_folder(lab) / "apiserver.away").touch()
    lab.run("kill", "-KILL", usage.component(lab, "apiserver"))
    second = Process(lab, [PODSPAN, "watch", "--state-dir", outbox.parent, *flags], node.folder / "second.log")
    second.wait_until(lambda: "on a slow pod yet" in second.log.read_text(), "its first attempt had failed")
    (usage.state_folder(lab) / "apiserver.away").unlink()
    wait_for(lambda: not list(outbox.iterdir()), "the Events to be sent", 60)
    second.stop()

    assert told() == crowd.names(pods)
    assert "podspan.damaged is damaged" in second.log.read_text()


@pytest.mark.smoke
def test_a_full_disk_loses_no_startup_and_counts_none_twice(node: Node) -> None:
    lab, disk = node.lab, "/run/small"
    lab.run("mount", "--mkdir", "-t", "tmpfs", "-o", "size=256k", "small", disk)
    first = node.agent("--record", f"{disk}/node.jsonl", state=f"{disk}/state")

    def fill_while_starting(agent: Agent, pods: list[dict], total: int) -> None:
        fill = ("sh", "-c", f"cat /dev/zero >>{disk}/filler")
        lab.attempt(*fill)
        crowd.create(lab, pods)
        wait_for(lambda: agent.sum("podspan_state_up") == 0, "the state to fail")
        # Emptying the state has freed a little.
        lab.attempt(*fill)
        await_count(agent, total)

    fill_while_starting(first, crowd.plain("full-a", 3), 3)
    assert first.sum("podspan_recording_dropped_facts_total") > 0
    lab.run("rm", f"{disk}/filler")
    wait_for(lambda: first.sum("podspan_state_up") == 1, "the state to be saved again")
    wait_for(
        lambda: len(lab.attempt("find", f"{disk}/state/history-1/startups", "-name", "0*").stdout.split()) == 3,
        "history",
    )
    lab.run(PODSPAN, "replay", f"{disk}/node.jsonl")
    fill_while_starting(first, crowd.plain("full-b", 3), 6)
    wait_for(lambda: len(node.receiver.roots("full-")) == 6, "the traces")
    traces = {startup["traceId"]: startup["pod"]["name"] for startup in startups(first)}
    first.kill()
    # The history may have put a trace in the room that emptying the state freed.
    files = lab.run("find", f"{disk}/state/history-1/startups", "-name", "0*")
    stored = {name for trace, name in traces.items() if trace in files}
    assert stored >= set(crowd.names(crowd.plain("full-a", 3)))

    second = node.agent(state=f"{disk}/state", look_back="5m")
    crowd.start(lab, [crowd.pod("full-last")])
    time.sleep(6)
    assert outcomes(second) == dict.fromkeys([*stored, "full-last"], "ready")
    assert second.sum("podspan_startups_total") == 1
    assert sorted(node.receiver.roots("full-").values()) == [1] * 7
    assert first.log.read_text().count("cannot keep state") == 2
