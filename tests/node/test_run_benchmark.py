"""`podspan run` against its targets. Each figure compares medians that were measured in this one run."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from bare_node import RECEIVER_PORT, bare_node, duration, pods, scenario, seconds, steps
from conftest import UnderKubelet
from harness import Receiver

pytestmark = pytest.mark.benchmark

CHAINS = 5
SHOPS = 3

Interval = tuple[float, float]


@dataclass
class Measured:
    # Each startup with the times of its runtime calls.
    chains: list[tuple[dict, list[Interval]]]
    serial_shops: list[dict]
    overlapped_shops: list[dict]


def cold_shop(tag: str) -> list[dict]:
    """The shop with images that the node has never seen, and nothing to wait for once its app has started."""
    objects = scenario("shop")
    [pod] = pods(objects)
    [app] = pod["spec"]["containers"]
    del app["readinessProbe"], app["lifecycle"]
    for container in [*pod["spec"]["initContainers"], app]:
        container["image"] += f"-{tag}"
    return objects


@pytest.fixture(scope="module")
def measured(tmp_path_factory: pytest.TempPathFactory) -> Measured:
    folder = tmp_path_factory.mktemp("benchmark")
    found = Measured([], [], [])
    with bare_node(folder) as node:
        receiver = Receiver(node.lab, folder, "grpc", RECEIVER_PORT, "chain")
        for _ in range(CHAINS):
            chain = node.run(scenario("init-chain"), environment=receiver.environment).ready()
            calls = [
                (span.start_time_unix_nano / 1e9, span.end_time_unix_nano / 1e9)
                for _, span in receiver.trace(chain["traceId"])
                if span.kind == Span.SPAN_KIND_CLIENT and not span.name.endswith("GetContainerEvents")
            ]
            found.chains.append((chain, calls))
        for number in range(SHOPS):
            found.serial_shops.append(node.run(cold_shop(f"serial{number}")).ready())
            found.overlapped_shops.append(node.run(cold_shop(f"overlapped{number}"), "--overlap-pulls").ready())
    return found


def share_outside(startup: dict, intervals: Iterable[Interval]) -> float:
    reached, end, covered = seconds(startup["start"]), seconds(startup["end"]), 0.0
    for low, high in sorted(intervals):
        covered += max(0, min(high, end) - max(low, reached))
        reached = max(reached, high)
    return 1 - covered / duration(startup)


def test_the_chain_is_ready_four_times_sooner(under_kubelet: UnderKubelet, measured: Measured) -> None:
    kubelet = median(map(duration, under_kubelet.chains))
    driven = median(duration(chain) for chain, _ in measured.chains)
    print(f"\ninit-chain is Ready in {kubelet:.2f} s under the kubelet, {driven:.2f} s here: {kubelet / driven:.1f}x")
    assert kubelet / driven >= 4


def test_under_five_percent_is_outside_calls_and_containers(measured: Measured) -> None:
    """The target is judged to the runtime's report of an exit, since no client of it can act sooner."""
    to_report, to_exit = [], []
    for chain, calls in measured.chains:
        inits = steps(chain, "init")
        runs = [(seconds(step["start"]), seconds(step["end"])) for step in inits]
        lags = [float(step["attributes"]["podspan.exit_reported_after_seconds"]) for step in inits]
        assert len(runs) == 5
        to_report.append(share_outside(chain, calls + runs))
        own_runs = [(start, end - lag) for (start, end), lag in zip(runs, lags, strict=True)]
        to_exit.append(share_outside(chain, calls + own_runs))
    print(f"\noutside calls and runs: {median(to_report):.1%} if a run ends when the runtime reports the exit,")
    print(f"and {median(to_exit):.1%} if it ends with the process")
    assert median(to_report) < 0.05


def test_overlapping_pulls_starts_the_app_two_seconds_sooner(measured: Measured) -> None:
    def until_the_app_starts(shop: dict) -> float:
        assert sorted(step["subject"] for step in steps(shop, "pull")) == ["app", "migrate", "proxy"]
        [start] = steps(shop, "start", "app")
        return seconds(start["end"]) - seconds(shop["start"])

    serial = median(map(until_the_app_starts, measured.serial_shops))
    overlapped = median(map(until_the_app_starts, measured.overlapped_shops))
    saved = serial - overlapped
    print(f"\nthe shop's app starts after {serial:.2f} s, {overlapped:.2f} s with --overlap-pulls: {saved:.2f} s less")
    assert saved >= 2
