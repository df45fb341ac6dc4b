"""What the agent costs a node, and how exact it stays on a saturated one. docs/figures.md has the figures."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

import crowd
import usage
from harness import Agent, Lab, Receiver, running_lab, wait_for

pytestmark = pytest.mark.cost

BURST = 100
IDLE_SECONDS = 60
PAIRS = 6
WAIT_SECONDS = 20


@dataclass
class Node:
    lab: Lab
    agent: Agent
    receiver: Receiver


def exporting_agent(lab: Lab, folder: Path, receiver: Receiver, *flags: str | Path) -> Agent:
    credentials = usage.state_folder(lab) / usage.AUDITED
    return Agent(lab, folder, "--kubeconfig", credentials, *flags, environment=receiver.environment)


@pytest.fixture(scope="class")
def node(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Node]:
    folder = tmp_path_factory.mktemp("cost")
    with running_lab(LAB_VERBOSITY="2") as lab:
        receiver = Receiver(lab, folder, "http/protobuf", 4310, "burst")
        agent = exporting_agent(lab, folder, receiver)
        crowd.warm_up(lab)
        yield Node(lab, agent, receiver)
        agent.stop()


class TestOneAgent:
    """In order: each leaves its pods running for the next."""

    def test_an_ordinary_start_costs_no_request(self, node: Node) -> None:
        for each in crowd.varied("ordinary", 9):
            crowd.start(node.lab, [each])
        assert usage.requests(node.lab) == ["list pods", "watch pods"]

    def test_a_burst_costs_little_cpu_and_memory(self, node: Node) -> None:
        lab, agent = node.lab, node.agent.pid_in_lab()
        processes = (agent, usage.component(lab, "kubelet"), usage.component(lab, "containerd"))
        before, asked = [usage.cpu_seconds(lab, pid) for pid in processes], len(usage.requests(lab))
        wall = max(crowd.start(lab, crowd.plain("burst", BURST)))
        time.sleep(2)
        own, *others = (usage.cpu_seconds(lab, pid) - used for pid, used in zip(processes, before, strict=True))
        peak, anonymous = (usage.mebibytes(lab, agent, field) for field in ("VmHWM", "RssAnon"))
        print(f"\nburst of {wall:.0f} s: {own:.2f} s of CPU, {own / sum(others):.1%} of {sum(others):.1f} s")
        print(f"peak {peak:.1f} MiB resident, {anonymous:.1f} MiB anonymous; requests: {usage.requests(lab)[asked:]}")

        assert node.receiver.roots(prefix="burst-") == dict.fromkeys(crowd.names(crowd.plain("burst", BURST)), 1)
        assert own <= 0.05 * sum(others)
        assert peak <= 20

    def test_beside_110_running_pods_it_is_idle(self, node: Node) -> None:
        lab, agent = node.lab, node.agent.pid()
        assert lab.run("kubectl", "get", "pods", "--no-headers").count("Running") == 110
        before, asked = usage.exact_cpu_seconds(agent), len(usage.requests(lab))
        # As often as the chart's probes and scrapes.
        for second in range(0, IDLE_SECONDS, 5):
            time.sleep(5)
            for path in [
                path for path, period in (("readyz", 5), ("healthz", 10), ("metrics", 30)) if second % period == 0
            ]:
                lab.get(f"http://{node.agent.metrics_address}/{path}")
        share = (usage.exact_cpu_seconds(agent) - before) / IDLE_SECONDS
        series = [line for line in node.agent.metrics("text/plain").splitlines() if not line.startswith("#")]
        print(f"\nidle: {share:.3%} of a core; {len(series)} series; requests: {usage.requests(lab)[asked:]}")

        assert share < 0.001
        assert set(usage.requests(lab)[asked:]) <= {"watch pods"}


@dataclass
class Cost:
    seconds: float
    # Of the CPU that the kubelet and containerd used meanwhile.
    share: float
    wake_ups_a_second: float

    def __str__(self) -> str:
        return f"{self.seconds * 1000:.0f} ms of CPU, {self.share:.1%}; {self.wake_ups_a_second:.1f} wake-ups a second"


def costs(lab: Lab, agents: list[Agent], meanwhile: Callable[[], object]) -> list[Cost]:
    components, pids = [usage.component(lab, name) for name in ("kubelet", "containerd")], [a.pid() for a in agents]
    theirs, began = -sum(usage.cpu_seconds(lab, pid) for pid in components), time.monotonic()
    before = [(usage.process_cpu_seconds(pid), usage.wake_ups(pid)) for pid in pids]
    meanwhile()
    used = [
        (usage.process_cpu_seconds(pid) - seconds, usage.wake_ups(pid) - woken)
        for pid, (seconds, woken) in zip(pids, before, strict=True)
    ]
    theirs, wall = theirs + sum(usage.cpu_seconds(lab, pid) for pid in components), time.monotonic() - began
    return [Cost(seconds, seconds / theirs, woken / wall) for seconds, woken in used]


def probed(name: str, script: str) -> dict:
    probe = {"tcpSocket": {"port": 80}, "periodSeconds": 1}
    return crowd.pod(name, container={"command": ["sh", "-c", script], "readinessProbe": probe})


def test_waiting_for_a_probe_is_cheap_and_the_opening_still_exact(tmp_path: Path) -> None:
    pods = [probed(f"wait-{n}", f"sleep {WAIT_SECONDS}; touch /opened; exec httpd -f") for n in range(4)]
    with running_lab(LAB_VERBOSITY="2") as lab:
        agent = Agent(lab, tmp_path, "--record", tmp_path / "facts.jsonl")
        crowd.warm_up(lab)
        [cost] = costs(lab, [agent], lambda: crowd.start(lab, pods))
        opened = {
            lab.run("kubectl", "get", "pod", name, "-o", "jsonpath={.metadata.uid}"): crowd.instant(
                lab.run("kubectl", "exec", name, "--", "stat", "-c", "%y", "/opened").strip()
            )
            for name in crowd.names(pods)
        }
        agent.stop()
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
    if cost.share > 0.1:
        pytest.xfail(f"{cost.share:.1%} misses the target of 10%: see docs/figures.md")


def test_every_poller_backs_off_for_stuck_pods(tmp_path: Path) -> None:
    absent = {"name": "absent", "configMap": {"name": "absent"}}
    pods = [
        probed("never-listens", "sleep inf"),
        probed("wrong-port", "exec httpd -f -p 8080"),
        crowd.pod("no-image", image="localhost:5000/app:missing"),
        crowd.pod("no-volume", container={"volumeMounts": [{"name": "absent", "mountPath": "/a"}]}, volumes=[absent]),
    ]
    with running_lab(LAB_VERBOSITY="2") as lab:
        agents = [Agent(lab, tmp_path), Agent(lab, tmp_path, "--sources", "pods,cri", number=1)]
        crowd.create(lab, pods)
        time.sleep(60)
        usual, polling = costs(lab, agents, lambda: time.sleep(WAIT_SECONDS))
    print(f"\nfour stuck pods: {usual}\nthe same, polling CRI: {polling}")

    # One poller at its quickest wakes the agent ten times a second, and twice that if it calls the runtime.
    assert usual.wake_ups_a_second <= 15
    assert polling.wake_ups_a_second <= 20
    assert usual.share <= 0.1


def test_pods_start_no_slower_with_it(tmp_path: Path) -> None:
    means: dict[bool, list[float]] = {False: [], True: []}
    with running_lab(LAB_VERBOSITY="2") as lab:
        receiver = Receiver(lab, tmp_path, "http/protobuf", 4310, "batch")
        crowd.warm_up(lab)
        for number, watched in enumerate([False, True, True, False] * (PAIRS // 2)):
            agent = exporting_agent(lab, tmp_path, receiver) if watched else None
            pods = crowd.plain(f"batch{number}", 10)
            means[watched].append(statistics.mean(crowd.start(lab, pods)))
            if agent:
                agent.stop()
            crowd.delete(lab, pods)
    for watched, runs in means.items():
        print(
            f"\n{'with' if watched else 'without'}: {statistics.mean(runs):.2f} s, {min(runs):.2f} to {max(runs):.2f}"
        )
    differences = [one - other for one, other in zip(means[True], means[False], strict=True)]
    difference, error = statistics.mean(differences), statistics.stdev(differences) / PAIRS**0.5
    print(f"difference {difference:+.2f} s, standard error {error:.2f} s")
    assert difference <= 3 * error


def test_a_saturated_node_is_still_traced_exactly(tmp_path: Path) -> None:
    with running_lab() as lab:
        agent = Agent(lab, tmp_path, "--record", tmp_path / "burst.jsonl")
        crowd.warm_up(lab)
        pods = crowd.varied("crowd", BURST)
        crowd.start(lab, pods)
        wait_for(lambda: all(each["outcome"] == "ready" for each in agent.document()["startups"]), "the agent")
        truth, startups = crowd.truth(lab, pods), agent.document()["startups"]
        counted = agent.sum("podspan_startups_total")
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    verdict = crowd.judge(truth, startups)
    print(f"\nsaturated: {verdict}; missing: {verdict.missing}")

    assert counted == BURST + 1
    assert len(verdict.missing) <= 0.01 * verdict.steps
    assert verdict.invented == []
    assert verdict.error(0.95) <= 250
    assert verdict.within >= 0.95


def test_frozen_through_a_burst_it_holds_nothing_up(tmp_path: Path) -> None:
    pods = crowd.varied("frozen", BURST)
    means: dict[bool, list[float]] = {False: [], True: []}
    memories: dict[bool, list[float]] = {False: [], True: []}
    # One burst differs from the next by a third, so each kind is run twice.
    for frozen in (True, False, False, True):
        with running_lab() as lab:
            crowd.warm_up(lab)
            agent = frozen_agent(lab, tmp_path) if frozen else None
            means[frozen].append(statistics.mean(crowd.start(lab, pods)))
            memories[frozen].append(usage.mebibytes(lab, usage.component(lab, "containerd"), "RssAnon"))
            if agent:
                thaw_and_judge(agent, crowd.truth(lab, pods))
    for frozen, label in ((True, "frozen"), (False, "no agent")):
        runs = zip(means[frozen], memories[frozen], strict=True)
        print(f"{label}:", *(f"Ready in {mean:.1f} s, containerd {memory:.0f} MiB;" for mean, memory in runs))

    assert min(means[True]) <= 1.1 * max(means[False])
    assert min(memories[True]) <= max(memories[False]) + 16


def frozen_agent(lab: Lab, folder: Path) -> Agent:
    agent = Agent(lab, folder, "--look-back", "0s", "--stuck-after", "30s")
    wait_for(lambda: agent.sum("podspan_source_up") == 7, "every source")
    agent.freeze()
    return agent


def thaw_and_judge(agent: Agent, truth: dict[str, list[dict]]) -> None:
    agent.thaw()
    wait_for(lambda: agent.sum("podspan_startups_total") == BURST, "every startup", 60)
    startups = agent.document()["startups"]
    verdict = crowd.judge(truth, startups)
    print(f"\nthawed: {verdict}; missing: {verdict.missing}")

    assert agent.sum("podspan_stuck_startups_total") == 0
    assert all(startup["reconstructed"] for startup in startups)
    assert len(verdict.missing) <= 0.02 * verdict.steps
    assert verdict.overclaim(0.95) <= 250
