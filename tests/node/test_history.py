"""The chart for a company: answers that outlast pods and agents, and answers for people with few rights."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

import crowd
from cluster import Release, installed
from harness import PODSPAN, ClusterService, Lab, running_lab, start_jaeger, wait_for
from workloads import explained

SLOW_PROBE = {"command": ["sh", "-c", "sleep 1; exec httpd -f -p 8080"]} | {
    "readinessProbe": {"tcpSocket": {"port": 8080}, "initialDelaySeconds": 4, "periodSeconds": 5}
}


@dataclass
class Company:
    lab: Lab
    release: Release
    jaeger: str
    folder: Path

    def kubeconfig(self, user: str, *groups: str) -> str:
        config = json.loads(self.lab.run("kubectl", "config", "view", "--minify", "--flatten", "-o", "json"))
        config["users"][0]["user"] |= {"as": user, "as-groups": list(groups)}
        (self.folder / user).write_text(json.dumps(config))
        return f"--kubeconfig={self.folder / user}"


@pytest.fixture(scope="module")
def company(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Company]:
    folder = tmp_path_factory.mktemp("history")
    with running_lab(LAB_VERBOSITY="2") as lab:
        otlp, ui = start_jaeger(lab, folder)
        # Jaeger listens on the node's loopback.
        settings = ["hostNetwork=true", f"otlp.endpoint={otlp}", "stuckAfter=15s", "users.groups={oncall}"]
        with installed(lab, folder, *settings, "podEvents.enabled=true", "podEvents.slowerThan=3s") as release:
            ClusterService(lab, folder, environment={"OTEL_EXPORTER_OTLP_ENDPOINT": otlp})
            crowd.warm_up(lab)
            lab.outlive_probe_period()
            yield Company(lab, release, ui, folder)


@pytest.mark.smoke
def test_a_deleted_pod_is_explained_alike_by_a_new_agent_and_by_jaeger(company: Company) -> None:
    lab = company.lab
    crowd.start(lab, [crowd.pod("gone", "localhost:5000/gone:fail1", SLOW_PROBE)])
    wait_for(lambda: explained(lab, "gone")["startups"][0]["outcome"] == "ready", "the startup's end")
    [live] = explained(lab, "gone")["startups"]
    assert live["findings"]
    assert live["advice"]
    lab.run("kubectl", "delete", "pod", "gone")
    wait_for(lambda: "stopped in" in lab.run(PODSPAN, "explain", "gone", "--jaeger", company.jaeger), "the termination")
    company.release.kubectl("rollout", "restart", "daemonset/podspan")
    company.release.await_rollout()

    assert explained(lab, "gone")["startups"] == [live]
    from_the_agent = lab.run(PODSPAN, "explain", "gone")
    print(f"\n{from_the_agent}")
    alone = ["env", "KUBECONFIG=/dev/null", str(PODSPAN), "explain", "gone", "--jaeger", company.jaeger]
    assert json.loads(lab.run(*alone, "-o", "json"))["startups"] == [live]
    assert lab.run(*alone) == from_the_agent


@pytest.mark.smoke
def test_a_developer_who_may_only_view_reads_the_cause_in_describe(company: Company) -> None:
    lab, developer = company.lab, company.kubeconfig("developer")
    lab.run("kubectl", "create", "namespace", "shop")
    lab.run("kubectl", "-n", "shop", "create", "rolebinding", "view", "--clusterrole=view", "--user=developer")
    wait_for(lambda: lab.attempt("kubectl", "-n", "shop", "get", "sa", "default").returncode == 0, "the account")
    pods = [crowd.pod("quick"), crowd.pod("slow", container=SLOW_PROBE), crowd.pod("typo", "localhost:5000/a:missing")]
    lab.run("kubectl", "-n", "shop", "create", "-f", "-", stdin="\n".join(map(json.dumps, pods)))

    def told(pod: str) -> list[str]:
        return re.findall(
            r"Warning +(\w+Startup .*)", lab.run("kubectl", developer, "-n", "shop", "describe", "pod", pod)
        )

    wait_for(lambda: told("typo"), "the Event on the stuck pod", 40)
    [slow], [stuck] = told("slow"), told("typo")
    print(f"\n{slow}\n{stuck}")
    assert re.match(r"SlowStartup .*Ready after .*Advice: .*readinessProbe", slow)
    assert re.match(r"StuckStartup .*\[image_missing\]", stuck)
    assert slow.split()[-1] == explained(lab, "slow", "-n", "shop")["startups"][0]["traceId"]
    assert told("quick") == []
    assert "permission missing" in lab.attempt(PODSPAN, "explain", "slow", "-n", "shop", developer).stderr
    wait_for(
        lambda: "[image_missing]" in lab.attempt(PODSPAN, "explain", "typo", "--jaeger", company.jaeger).stdout,
        "its trace",
    )


def test_the_named_group_may_run_every_client_command(company: Company) -> None:
    lab, member = company.lab, company.kubeconfig("engineer", "oncall")
    crowd.start(lab, [crowd.pod("asked")])
    for command in (["explain", "asked", "--follow"], ["top", "-A"], ["status"]):
        result = lab.attempt(PODSPAN, *command, member)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
        assert lab.attempt(PODSPAN, *command, company.kubeconfig("visitor", "guests")).returncode == 1


def test_two_revisions_are_compared_from_jaeger(company: Company) -> None:
    lab = company.lab
    lab.run("kubectl", "create", "deployment", "web", "--replicas=2", f"--image={crowd.CACHED}")
    lab.run("kubectl", "rollout", "status", "deployment/web")
    lab.run("kubectl", "set", "image", "deployment/web", "*=localhost:5000/web:lag3000")
    lab.run("kubectl", "rollout", "status", "deployment/web")
    compare = [str(PODSPAN), "compare", "deploy/web@1", "deploy/web@2", "--jaeger", company.jaeger, "--statistic=max"]
    wait_for(lambda: "2 before, 2 after" in lab.attempt(*compare).stdout, "both rollouts in Jaeger", 60)
    result = lab.attempt(*compare, "--max-step", "pull=2s")
    print(f"\n{result.stdout}")
    assert (result.returncode, "Over budget" in result.stdout) == (1, True)
    assert "no rollout of revision 9" in lab.attempt(*compare[:3], "deploy/web@9", *compare[4:]).stderr
