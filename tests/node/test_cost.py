"""What the agent costs a node, with every source and output on. docs/figures.md has the figures.

The tests share one agent and run in order, so the peak of its memory covers all that went before.
"""

import json
import re
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

import crowd
import usage
from crowd import BURST, probed
from harness import Agent, Lab, Receiver, running_lab, wait_for

pytestmark = pytest.mark.cost

MINUTE = 60
WAIT_SECONDS = 20
WATCH_SECONDS = 50


@dataclass
class Cost:
    seconds: float
    # The CPU time of the kubelet and containerd meanwhile.
    theirs: float
    wall: float
    wake_ups: int

    @property
    def share(self) -> float:
        return self.seconds / self.theirs

    @property
    def cores(self) -> float:
        return self.seconds / self.wall

    def __str__(self) -> str:
        used = f"{self.seconds * 1000:.0f} ms of CPU in {self.wall:.0f} s, {self.cores:.3%} of a core"
        return f"{used}, {self.share:.1%} of their {self.theirs:.1f} s; {self.wake_ups} wake-ups"


@dataclass
class Node:
    lab: Lab
    agent: Agent
    receiver: Receiver
    began: float

    def costs(self, meanwhile: Callable[[], object], *others: Agent) -> list[Cost]:
        components = [usage.component(self.lab, name) for name in ("kubelet", "containerd")]
        pids = [agent.pid() for agent in (self.agent, *others)]
        theirs, began = -sum(usage.cpu_seconds(self.lab, pid) for pid in components), time.monotonic()
        before = [(usage.process_cpu_seconds(pid), usage.wake_ups(pid)) for pid in pids]
        meanwhile()
        used = [
            (usage.process_cpu_seconds(pid) - seconds, usage.wake_ups(pid) - woken)
            for pid, (seconds, woken) in zip(pids, before, strict=True)
        ]
        theirs, wall = theirs + sum(usage.cpu_seconds(self.lab, pid) for pid in components), time.monotonic() - began
        return [Cost(seconds, theirs, wall, woken) for seconds, woken in used]

    def await_log(self, message: str, prefix: str, count: int) -> list[float]:
        """The times of the agent's lines about these pods. It writes each just after it has counted the trace."""

        def times() -> list[str]:
            return re.findall(rf'^(\S+) .*{message}.* pod="{prefix}-', self.agent.log.read_text(), re.M)

        wait_for(lambda: len(times()) >= count, f"{count} times {message!r}", 300)
        return list(map(crowd.instant, times()))

    def peak(self) -> float:
        peak, anonymous = (usage.mebibytes(self.lab, self.agent.pid_in_lab(), it) for it in ("VmHWM", "RssAnon"))
        print(f"peak {peak:.1f} MiB resident, {anonymous:.1f} MiB anonymous")
        return peak

    def clear(self) -> None:
        self.lab.run("kubectl", "delete", "pods", "--all", "--now")


@pytest.fixture(scope="module")
def node(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Node]:
    folder = tmp_path_factory.mktemp("cost")
    with running_lab(LAB_VERBOSITY="2") as lab:
        receiver = Receiver(lab, folder, "http/protobuf", 4310, "burst")
        flags = ("--kubeconfig", usage.state_folder(lab) / usage.AUDITED, "--pod-events")
        began = time.monotonic()
        agent = Agent(lab, folder, *flags, environment=receiver.environment | {"OTEL_METRICS_EXPORTER": "otlp"})
        crowd.warm_up(lab)
        yield Node(lab, agent, receiver, began)
        agent.stop()


def test_waiting_for_a_probe_is_cheap_and_the_opening_still_exact(tmp_path: Path, node: Node) -> None:
    lab, pods = node.lab, [probed(f"wait-{n}", f"sleep {WAIT_SECONDS}; touch /opened; exec httpd -f") for n in range(4)]
    recording = Agent(lab, tmp_path, "--record", tmp_path / "facts.jsonl", number=1)
    [cost] = node.costs(lambda: crowd.start(lab, pods))
    opened = {
        lab.run("kubectl", "get", "pod", name, "-o", "jsonpath={.metadata.uid}"): crowd.instant(
            lab.run("kubectl", "exec", name, "--", "stat", "-c", "%y", "/opened").strip()
        )
        for name in crowd.names(pods)
    }
    recording.stop()
    crowd.delete(lab, pods)
    print(f"\nfour pods wait {WAIT_SECONDS} s: {cost}")

    facts = [json.loads(line)["fact"] for line in (tmp_path / "facts.jsonl").read_text().splitlines()[1:]]
    openings = [fact for fact in facts if "port_opened" in fact["what"]]
    assert sorted(fact["pod"] for fact in openings) == sorted(opened)
    for fact in openings:
        at, slack = fact["at"] / 1e6, fact["what"]["port_opened"]["slack"] / 1e6
        # The file is made just before the server starts.
        assert at - slack - 0.1 <= opened[fact["pod"]] <= at
        assert slack <= WAIT_SECONDS / 50 + 0.1
    assert cost.share <= 0.2
    usage.note_targets(share=(cost.share, 0.1))


def test_an_ordinary_start_costs_no_request_and_its_trace_comes_at_once(node: Node) -> None:
    ready: dict[str, float] = {}
    for each in crowd.varied("ordinary", 9):
        crowd.create(node.lab, [each])
        [ready[each["metadata"]["name"]]] = crowd.await_ready(node.lab, [each])
        time.sleep(0.7)
    wait_for(lambda: len(node.receiver.roots("ordinary-")) == len(ready), "the traces")
    delays = [max(arrival for arrival, _ in node.receiver.spans(name)) - at for name, at in ready.items()]
    print(f"\nReady to trace delivered: median {statistics.median(delays):.2f} s, at most {max(delays):.2f} s")

    first, *rest = usage.requests(node.lab)
    assert (first, set(rest)) == ("list pods", {"watch pods"})
    assert len(rest) <= 1 + (time.monotonic() - node.began) // WATCH_SECONDS
    assert statistics.median(delays) <= 0.3


def test_a_burst_costs_little_cpu_and_memory_and_is_counted_at_once(node: Node) -> None:
    pods, asked, delay = crowd.plain("burst", BURST), len(usage.requests(node.lab)), []

    def burst() -> None:
        crowd.create(node.lab, pods)
        last_ready = max(crowd.await_ready(node.lab, pods))
        delay.append(max(node.await_log("startup finished", "burst", BURST)) - last_ready)
        time.sleep(2)

    [cost] = node.costs(burst)
    print(f"\nburst: {cost}; the last was counted {delay[0]:.2f} s after Ready")
    print("requests:", usage.requests(node.lab)[asked:])
    peak = node.peak()

    assert node.receiver.roots(prefix="burst-") == dict.fromkeys(crowd.names(pods), 1)
    assert delay[0] <= 1
    assert peak <= 20
    assert cost.share <= 0.05
    usage.note_targets(share=(cost.share, 0.02), mebibytes=(peak, 15))


def test_beside_110_running_pods_it_is_idle(node: Node) -> None:
    lab = node.lab
    assert lab.run("kubectl", "get", "pods", "--no-headers").count("Running") == 110
    asked = len(usage.requests(lab))

    def as_the_chart_probes_and_scrapes() -> None:
        for second in range(0, MINUTE, 5):
            time.sleep(5)
            for path, period in (("readyz", 5), ("healthz", 10), ("metrics", 30)):
                if second % period == 0:
                    lab.get(f"http://{node.agent.metrics_address}/{path}")

    [cost] = node.costs(as_the_chart_probes_and_scrapes)
    requests = usage.requests(lab)
    told = lab.run(
        "kubectl", "get", "events", "--field-selector", "reason=SlowStartup", "-o", "jsonpath={..involvedObject.name}"
    ).split()
    print(f"\nidle: {cost}")
    node.clear()

    assert cost.cores < 0.001
    # The Events on the burst's slowest pods are still going out, each with one request.
    assert set(requests[asked:]) - {"create events"} == {"watch pods"}
    assert requests.count("create events") <= len(set(told))


def test_a_burst_of_full_pods_and_their_deletion_cost_little(node: Node) -> None:
    volumes: list[dict] = [
        {"name": "scratch", "emptyDir": {}},
        {"name": "ca", "configMap": {"name": "kube-root-ca.crt"}},
        {"name": "data", "csi": {"driver": "csi.lab.test"}},
    ]
    app = {
        "command": ["sh", "-c", "trap exit TERM; httpd -f & wait"],
        "readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 5},
        "volumeMounts": [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes],
    }
    sidecar = {"name": "proxy", "image": crowd.CACHED, "restartPolicy": "Always"}
    pods = [crowd.pod(f"full-{n}", container=app, volumes=volumes, initContainers=[sidecar]) for n in range(BURST)]

    def start() -> None:
        crowd.start(node.lab, pods)
        node.await_log("startup finished", "full", BURST)

    def delete() -> None:
        node.lab.run("kubectl", "delete", "pods", "--all", "--wait=false")
        node.await_log("pod stopped", "full", BURST)

    [starting], [stopping] = node.costs(start), node.costs(delete)
    share = (starting.seconds + stopping.seconds) / (starting.theirs + stopping.theirs)
    print(f"\nfull pods start: {starting}\nand are deleted: {stopping}\ntogether: {share:.1%}")

    assert node.peak() <= 24
    assert share <= 0.08
    usage.note_targets(share=(share, 0.03))


def test_every_poller_backs_off_for_stuck_pods(node: Node, tmp_path: Path) -> None:
    # The kubelet clears up after the burst for a while, which would flatter the ratio.
    wait_for(lambda: not node.lab.run("ls", "/var/lib/kubelet/pods"), "the kubelet to have cleared up", MINUTE)
    # As on CRI-O, which has no event stream.
    polling_agent = Agent(node.lab, tmp_path, "--sources", "pods,cri,files,ports,cgroups,events", number=1)
    crowd.create(node.lab, crowd.stuck())
    time.sleep(MINUTE)
    usual, polling = node.costs(lambda: time.sleep(MINUTE / 2), polling_agent)
    polling_agent.stop()
    print(f"\nten stuck pods: {usual}\nthe same, polling CRI: {polling}")

    # One poller at its quickest wakes the agent ten times a second, and twice that if it calls the runtime.
    assert usual.wake_ups <= 15 * usual.wall
    assert polling.wake_ups <= 20 * polling.wall
    assert usual.share <= 0.1
    usage.note_targets(cores=(usual.cores, 0.001), polling_cores=(polling.cores, 0.001))
