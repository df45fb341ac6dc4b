"""A canary in each place where a workload keeps or spills a secret reaches nothing that the agent gives out."""

import base64
import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Agent, Lab, Receiver, running_lab, wait_for

pytestmark = [pytest.mark.fault, pytest.mark.smoke]

# A canary of output is spelt `can''ary` in its script, so that only the output holds it.
MANIFEST = """
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData: {file: canary-secret-volume, variable: canary-secret-env}
---
apiVersion: v1
kind: Pod
metadata: {name: ready, annotations: {note: canary-annotation}}
spec:
  volumes: [{name: keys, secret: {secretName: keys}}]
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [sh, -c, "sleep inf # canary-command"]
      args: [canary-argument]
      env:
        - {name: LITERAL, value: canary-env-value}
        - {name: SECRET, valueFrom: {secretKeyRef: {name: keys, key: variable}}}
      volumeMounts: [{name: keys, mountPath: /keys}]
---
apiVersion: v1
kind: Pod
metadata: {name: no-start}
spec:
  containers: [{name: app, image: "localhost:5000/app:1", command: [/canary-start-command, canary-start-argument]}]
---
apiVersion: v1
kind: Pod
metadata: {name: http-probe}
spec:
  containers:
    - name: app
      image: localhost:5000/app:1
      command:
        - sh
        - -c
        - echo can''ary-http-body >/tmp/b; echo E404:/tmp/b >/tmp/conf; sleep 2; exec httpd -f -p 8080 -c /tmp/conf
      readinessProbe:
        periodSeconds: 1
        httpGet: {port: 8080, path: "/up?key=canary-http-query", httpHeaders: [{name: Key, value: canary-http-header}]}
---
apiVersion: v1
kind: Pod
metadata: {name: exec-probe}
spec:
  containers:
    - name: app
      image: localhost:5000/app:1
      readinessProbe:
        periodSeconds: 1
        exec: {command: [sh, -c, "echo can''ary-probe-output; false canary-probe-command"]}
---
apiVersion: v1
kind: Pod
metadata: {name: hook}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: localhost:5000/app:1
      lifecycle: {postStart: {exec: {command: [sh, -c, "echo can''ary-hook-output; false canary-hook-command"]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: last-words}
spec:
  initContainers:
    - name: setup
      image: localhost:5000/app:1
      command: [sh, -c, "echo can''ary-termination-message >/dev/termination-log; exit 1"]
  containers: [{name: app, image: "localhost:5000/app:1"}]
"""
PODS = {"ready", "no-start", "http-probe", "exec-probe", "hook", "last-words"}
WARNINGS = {"no-start": "Failed", "http-probe": "Unhealthy", "exec-probe": "Unhealthy", "hook": "FailedPostStartHook"}
# The kubelet keeps these from the API: a Secret is only named, and a failed HTTP probe is told by its status.
ONLY_ON_THE_NODE = {"canary-secret-volume", "canary-secret-env", "canary-http-body"}
CANARY = r"canary(?:-[a-z]+)+"
ALL = set(re.findall(CANARY, MANIFEST.replace("''", "")))


@dataclass
class Run:
    in_the_api: set[str]
    in_events: set[str]
    on_the_node: set[str]
    token: str
    # Everything that the agent gave out, and what a second one did with --keep-workload-output.
    outputs: dict[str, str]
    kept_on_request: str


def with_decoded(text: str) -> str:
    """The text, followed by whatever in it reads as base64 from any offset."""
    runs = [run[offset:] for run in set(re.findall(r"[\w+/-]{16,}", text, re.ASCII)) for offset in range(4)]
    decoded = (base64.urlsafe_b64decode(run[: len(run) // 4 * 4]).decode("latin-1") for run in runs)
    return "\n".join([text, *decoded])


def canaries(text: str) -> set[str]:
    text = with_decoded(text)
    return {canary for canary in ALL if canary in text}


def warnings_read(recording: Path) -> set[tuple[str, str]]:
    """The pod and the reason of each Event that reached the engine."""
    facts = [json.loads(line).get("fact", {}) for line in recording.read_text().rpartition("\n")[0].splitlines()]
    told = [(fact.get("pod"), fact["what"]) for fact in facts if isinstance(fact.get("what"), dict)]
    names = {uid: what["spec"]["name"] for uid, what in told if "spec" in what}
    return {(names[uid], what["warning"]["reason"]) for uid, what in told if "warning" in what}


def replies(lab: Lab, agent: Agent) -> dict[str, str]:
    """Every route that tells of startups. The page has no data but its settings and the event stream."""
    api, service = f"http://{agent.api_address}", "podspan.v1.Startups"
    grpcurl = ("grpcurl", "-plaintext", "-max-time", "1")
    traces = [startup["traceId"] for startup in agent.document()["startups"]]
    return {
        "JSON": lab.get(f"{api}/api/v1/startups") + "".join(lab.get(f"{api}/api/v1/startups/{id}") for id in traces),
        "event stream": lab.attempt("curl", "-sN", "--noproxy", "*", "--max-time", "1", f"{api}/api/v1/watch").stdout,
        "gRPC list": lab.run(*grpcurl, agent.api_address, f"{service}/ListStartups"),
        "gRPC stream": lab.attempt(*grpcurl, agent.api_address, f"{service}/WatchStartups").stdout,
        "page": lab.get(f"{api}/") + lab.get(f"{api}/page/settings.json"),
        "metrics": agent.metrics("text/plain") + agent.metrics("application/openmetrics-text"),
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory: pytest.TempPathFactory) -> Run:
    folder = tmp_path_factory.mktemp("secrets")
    recording = folder / "node.jsonl"
    with running_lab() as lab:
        receiver = Receiver(lab, folder, "grpc", 4310, "ready")
        flags = ("--stuck-after", "3s", "--events-per-minute", "600")
        verbose = receiver.environment | {"RUST_LOG": "trace"}
        agent = Agent(lab, folder, *flags, "--record", recording, "--trace-agent", environment=verbose)
        opted_in = Agent(lab, folder, *flags, "--keep-workload-output", number=1)
        lab.run("kubectl", "apply", "-f", "-", stdin=MANIFEST)

        seen: set[str] = set()

        def all_reached_the_api() -> bool:
            seen.update(canaries(lab.run("kubectl", "get", "pods,events", "-o", "json")))
            return seen >= ALL - ONLY_ON_THE_NODE

        wait_for(all_reached_the_api, "the canaries to reach the API", 40)
        wait_for(lambda: warnings_read(recording) >= set(WARNINGS.items()), "the agent to read the Events")
        wait_for(lambda: "canary-probe-output" in json.dumps(opted_in.document()), "the output that was asked for")
        in_events = canaries(lab.run("kubectl", "get", "events", "-o", "json"))
        address = lab.run("kubectl", "get", "pod", "http-probe", "-o", "jsonpath={.status.podIP}")
        on_the_node = lab.run("kubectl", "exec", "ready", "--", "sh", "-c", "env; cat /keys/file")
        on_the_node += lab.run(
            "curl", "-s", "--noproxy", "*", "--retry", "5", "--retry-connrefused", f"{address}:8080/up"
        )
        applied = lab.run("kubectl", "apply", "view-last-applied", "pod/ready")
        assert {"canary-annotation", "canary-env-value"} <= canaries(applied)

        outputs = {f"{name}, under way": text for name, text in replies(lab, agent).items()}
        state = ("find", "/var/lib/podspan", "-type", "f", "-print", "-exec", "cat", "-v", "{}", "+")
        outputs["state, under way"] = lab.run(*state)
        kept_on_request = json.dumps(opted_in.document())
        lab.run("kubectl", "delete", "pods", "--all", "--now", "--wait=false")
        wait_for(lambda: all("end" in each for each in agent.document()["startups"]), "the startups to end")
        outputs |= {f"{name}, ended": text for name, text in replies(lab, agent).items()}
        outputs["state, ended"] = lab.run(*state)
        opted_in.stop()
        agent.stop()
        outputs |= {
            "state, stopped": lab.run(*state),
            "spans": b"".join(request for _, request in receiver.requests()).decode("latin-1"),
            "log": agent.log.read_text(errors="replace"),
            "recording": recording.read_text(),
        }
        token = lab.run("sh", "-c", 'cut -d, -f1 "$LAB_STATE/tokens.csv"').strip()
    return Run(seen, in_events, canaries(on_the_node), token, outputs, kept_on_request)


def test_no_output_holds_a_canary_or_the_agents_own_token(run: Run) -> None:
    for name, text in run.outputs.items():
        leak = re.search(f"canary|can''ary|{run.token}", with_decoded(text))
        assert leak is None, f"{name}: {leak.string[max(leak.start() - 300, 0) : leak.end() + 40]}"


def test_every_canary_was_within_the_agents_reach(run: Run) -> None:
    assert run.in_the_api | run.on_the_node == ALL
    assert run.in_events >= {"canary-start-command", "canary-http-query", "canary-probe-output"}


def test_the_outputs_that_were_searched_tell_of_those_pods(run: Run) -> None:
    for name, text in run.outputs.items():
        if name.startswith(("JSON", "event stream", "gRPC", "spans", "log", "recording", "state, under way")):
            assert all(pod in text for pod in PODS), name
    assert "podspan_startups_total" in run.outputs["metrics, ended"]
    assert "TRACE" in run.outputs["log"]


def test_the_search_finds_output_that_was_asked_for_and_encoded_text(run: Run) -> None:
    assert canaries(run.kept_on_request) >= {"canary-probe-output", "canary-start-command"}
    assert canaries("x" + base64.b64encode(b"a canary-annotation here").decode()) == {"canary-annotation"}
