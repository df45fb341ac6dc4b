"""Each trouble has the right first finding under a real kubelet, and its innocent look-alikes have none."""

import json
from pathlib import Path

import pytest
import yaml

import crowd
import troubles
from diagnosis import codes, diagnose, startups
from harness import HERE, PODSPAN, Agent, wait_for
from images import debian_layer, import_layer
from troubles import SERVE, TCP, WORK, app

JAVA_APP = """
public class App {
    public static void main(String[] arguments) throws Exception {
        com.sun.net.httpserver.HttpServer.create(new java.net.InetSocketAddress(8080), 0).start();
    }
}
"""


def manifest(name: str) -> list[dict]:
    return list(yaml.safe_load_all((HERE / f"manifests/{name}.yaml").read_text()))


@pytest.mark.smoke
def test_a_probe_that_cannot_pass_is_named_within_15_seconds(agent: Agent) -> None:
    assert max(diagnose(agent, troubles.HOPELESS_PROBES, troubles.INNOCENT).values()) <= 15


@pytest.mark.smoke
def test_kills_and_exits_are_told_apart(agent: Agent) -> None:
    diagnose(agent, troubles.ENDINGS)
    text = agent.lab.run(PODSPAN, "explain", "too-small", "--agent", f"http://{agent.api_address}")
    assert "for lack of memory, with a limit of 32Mi" in text.split("\n\n")[1]
    for code, count in (("out_of_memory", 2), ("crashed_after_ready", 1)):
        series = f'podspan_findings_total{{code="{code}",namespace="default"}}'
        wait_for(lambda: agent.sum(series) == count, series)  # noqa: B023
    assert "liveness_kill" in agent.log.read_text()


@pytest.mark.smoke
def test_a_cpu_limit_is_blamed_only_if_it_is_reached(agent: Agent) -> None:
    init = {"name": "migrate", "image": crowd.CACHED, "command": ["sh", "-c", WORK]}
    throttled = [
        crowd.pod("throttled", container=troubles.THROTTLED),
        crowd.pod("throttled-init", initContainers=[init | {"resources": troubles.TENTH_OF_A_CORE}]),
    ]
    roomy = crowd.pod("roomy", container=app(f"{WORK}; {SERVE}", resources={"limits": {"cpu": "1200m"}}))
    diagnose(agent, [("cpu_throttled", pod) for pod in throttled], [roomy])


def test_a_busy_node_is_told_from_a_limit(agent: Agent) -> None:
    burn = "for core in $(seq $(nproc)); do while :; do :; done & done; wait"
    neighbour = crowd.pod("neighbour", container={"command": ["sh", "-c", burn], "resources": {"requests": {"cpu": 1}}})
    crowd.start(agent.lab, [neighbour])
    modest = crowd.pod("modest", container=app(f"{WORK}; {SERVE}", resources={"requests": {"cpu": "50m"}}))
    try:
        diagnose(agent, [("cpu_starved", modest)])
    finally:
        crowd.delete(agent.lab, [neighbour])


def test_an_eviction_and_a_claim_that_is_used_twice(agent: Agent) -> None:
    *storage, twice = manifest("claim-twice")
    crowd.create(agent.lab, storage)
    diagnose(agent, [("evicted", troubles.EVICTED), ("claim_used_twice", twice)], seconds=150)


def test_a_child_killed_for_memory_is_found_whatever_the_exit_code(agent: Agent) -> None:
    diagnose(agent, [("out_of_memory", pod) for pod in manifest("child-oom")])


def test_advice_spares_a_mesh_and_promises_a_late_app_no_more_than_it_knows(agent: Agent) -> None:
    crowd.create(agent.lab, manifest("injected-proxy") + manifest("slow-health"))

    def ended() -> list[dict]:
        known = startups(agent).items()
        return [each for name, each in sorted(known) if name.startswith(("reviews-", "spring")) and "end" in each]

    wait_for(lambda: len(ended()) == 3, "the pods to be Ready", 60)
    meshed, *late = ended()
    agent.lab.run("kubectl", "delete", "--now", "deployment/reviews", "pod/spring", "pod/spring2")
    assert [codes(startup) for startup in (meshed, *late)] == [[], [], []]
    assert {advice["change"] for advice in meshed["advice"]} <= {"pre_pull", "probe_timing"}
    assert not any("istio" in advice["patch"] for advice in meshed["advice"])
    for startup in late:
        [wait] = [step for step in startup["steps"] if step["kind"] == "wait.probe"]
        assert wait["criticalSeconds"] <= 10.1
        assert (startup["advice"][0]["change"], startup["advice"][0]["savingLowSeconds"]) == ("probe_timing", 0)


def test_a_real_jvm_and_a_real_postgresql(agent: Agent, tmp_path: Path) -> None:
    layer = debian_layer("openjdk-17-jdk-headless", "postgresql-15", "dash", "coreutils")
    import_layer(agent.lab, tmp_path, "lab.test/debian:1", layer, {"User": "999", "Env": ["PATH=/bin:/usr/bin"]})
    java = app('echo "$APP" >/tmp/App.java; exec /usr/lib/jvm/java-17-*/bin/java /tmp/App.java')
    java |= {"env": [{"name": "APP", "value": JAVA_APP}], "resources": {"limits": {"cpu": "200m"}}}
    # As after a restore: it listens at once, and refuses clients until its recovery ends, 15 s later.
    recovery = """
        PATH=/usr/lib/postgresql/15/bin:$PATH; export PGDATA=/tmp/data PGHOST=/tmp
        initdb --no-sync >/dev/null; touch $PGDATA/standby.signal
        (sleep 15; pg_ctl promote) &
        exec postgres -k /tmp -c hot_standby=off
    """
    is_ready = TCP | {"tcpSocket": None, "exec": {"command": ["/usr/lib/postgresql/15/bin/pg_isready", "-h", "/tmp"]}}
    postgres = app(recovery, readinessProbe=is_ready, livenessProbe=is_ready | {"periodSeconds": 2})
    for code, name, container in (("cpu_throttled", "jvm", java), ("liveness_kill", "postgres", postgres)):
        diagnose(agent, [(code, crowd.pod(name, "lab.test/debian:1", container))])
    wait_for(lambda: "end" in startups(agent)["postgres"], "its end")
    advice = {name: startups(agent)[name]["advice"][0]["change"] for name in ("jvm", "postgres")}
    assert advice == {"jvm": "cpu_limit", "postgres": "add_startup_probe"}


def test_with_only_the_api_it_says_what_it_cannot_see(agent: Agent, tmp_path: Path) -> None:
    restricted = Agent(agent.lab, tmp_path, "--sources", "pods,events", number=1)
    diagnose(restricted, [("source_down", crowd.pod("unseen", container=app("exec httpd -f -p 9090")))])
    assert "cgroups" in json.dumps(startups(restricted)["unseen"]["findings"])
    restricted.stop()
