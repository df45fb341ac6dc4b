"""The true steps of a pod's containers: pulls, creation, start, hooks, probes and exits.

The kubelet logs an Event from a queue, up to a tenth of a second late on a busy node. So an Event is dated by the
earliest line that proves it had happened: its own, the pod worker's next one, or the runtime's of the next call.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from evidence import Evidence, Instance, Log
from step import Step, begun, failure, optional

UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "µs": 1e-6}
# A shorter queue need not be reported.
NOTABLE_QUEUE = 0.1
# A shorter one is the hand-over between two goroutines, which a pull that waits for nothing has too.
SHORTEST_QUEUE = 0.001
PULL_PARTS = ("pull.resolve", "pull.download", "pull.unpack")

EVENT = re.compile(r'fieldPath="spec\.(?:initC|c)ontainers\{(.+?)\}".*? reason="(\w+)" message=(.*)')
LAUNCHING = re.compile(r'"Creating container in pod" containerType=".+?" container="(.+?)"')
LAUNCH_OVER = re.compile(r'"(Creating container in pod|Completed init container|SyncPod exit|Failed to execute PostS)')
PROBED = re.compile(r'"Probe (succeeded|failed|errored)".*probeType="(Startup|Readiness)".*?containerName="(.+?)"')
PULL_REFUSED = re.compile(r"Failed to pull image|Failed to apply default image tag|pull policy of Never")
IMAGE_STATUS = re.compile(r"Error: (ErrImage|ImagePull|InvalidImageName|ImageInspect|RegistryUnavailable)")


@dataclass
class Launch:
    """One pass of the pod worker over a container, from its image to its hook."""

    container: str
    sandbox: str
    began: float
    configured: float = math.inf
    over: float = math.inf
    events: dict[str, tuple[float, str]] = field(default_factory=dict)
    probes: list[tuple[float, str, bool]] = field(default_factory=list)
    killed: float | None = None
    failed_startup_probe: bool = False
    failed_liveness_probe: bool = False


def seconds(duration: str) -> float:
    return sum(float(count) * UNITS[unit] for count, unit in re.findall(r"([\d.]+)(ms|µs|h|m|s)", duration))


def launches(log: Log) -> list[Launch]:
    found_launches: list[Launch] = []
    latest: dict[str, Launch] = {}
    running: dict[str, Launch] = {}
    sandbox = ""
    for time, line in log:
        if found_launches and LAUNCH_OVER.search(line):
            found_launches[-1].over = min(found_launches[-1].over, time)
        if found := re.search(r'"Created PodSandbox for pod" podSandboxID="(\w+)"', line):
            sandbox = found[1]
        elif found := LAUNCHING.search(line):
            latest[found[1]] = Launch(found[1], sandbox, time)
            found_launches.append(latest[found[1]])
        elif '"Creating hosts mount for container"' in line and found_launches:
            found_launches[-1].configured = min(found_launches[-1].configured, time)
        elif (found := EVENT.search(line)) and found[1] in latest:
            name, reason, message = found.groups()
            if PULL_REFUSED.search(message) and reason != "BackOff":
                reason = "Refused"
            if not IMAGE_STATUS.search(message):
                latest[name].events.setdefault(reason, (time, message))
            launch = running.get(name)
            if launch and "failed liveness probe" in message:
                launch.failed_liveness_probe = True
            if reason == "Started":
                running[name] = latest[name]
        elif (found := PROBED.search(line)) and found[3] in running:
            running[found[3]].probes.append((time, found[2].lower(), found[1] == "succeeded"))
        elif (found := re.search(r'containerName="(.+?)"', line)) and (launch := running.get(found[1])):
            if '"Killing container with a grace period' in line:
                launch.killed = launch.killed or time
            launch.failed_startup_probe |= "failed startup probe" in line
        if (found := re.search(r"Init container (\S+) failed startup probe", line)) and found[1] in running:
            running[found[1]].failed_startup_probe = True
    return found_launches


def pull_steps(subject: str, end: float, message: str) -> Iterator[Step]:
    if took := re.search(r"in (\S+) \((\S+) including waiting", message):
        pulling, queued = end - seconds(took[1]), end - seconds(took[2])
        yield Step("pull", subject, pulling, end)
        yield from (optional(part, subject) for part in PULL_PARTS)
        if (wait := pulling - queued) > NOTABLE_QUEUE:
            yield Step("wait.pull_queue", subject, queued, pulling)
        elif wait > SHORTEST_QUEUE:
            yield Step("wait.pull_queue", subject, queued, pulling, required=False, longest=wait)


def image_steps(launch: Launch, until: float) -> Iterator[Step]:
    name, events = launch.container, launch.events
    if "Pulling" in events:
        yield from (begun(kind, name) for kind in ("pull", "wait.pull_queue", *PULL_PARTS))
    if "Pulled" in events:
        time, message = events["Pulled"]
        yield from pull_steps(name, min(time, launch.configured), message)
    elif "Refused" in events and events["Refused"][0] <= until:
        yield failure("pull", name)
        # The kubelet does not say how much of a failed pull was queue.
        yield Step("wait.pull_queue", name, required=False, longest=events["Refused"][0] - launch.began)


def probe_steps(launch: Launch, spec: dict, until: float) -> Iterator[Step]:
    """A probe has no single beginning, so only its end is given."""
    name = launch.container
    for probe in ("startup", "readiness"):
        if settings := spec.get(f"{probe}Probe"):
            yield from (begun(f"{probe}_probe", name), begun("probe.attempt", name))
            in_a_row = 0
            for time, _, passed in (attempt for attempt in launch.probes if attempt[1] == probe):
                in_a_row = in_a_row + 1 if passed else 0
                if in_a_row == settings.get("successThreshold", 1):
                    if time <= until:
                        yield Step(f"{probe}_probe", name, end=time)
                    break
                if not passed and time <= until:
                    yield optional("probe.attempt", name, "error")
    if launch.failed_startup_probe and launch.killed and launch.killed <= until:
        yield failure("startup_probe", name)
    if launch.failed_liveness_probe:
        yield optional("readiness_probe", name, "error")


def exit_steps(launch: Launch, kind: str, instance: Instance | None, until: float) -> Iterator[Step]:
    name = launch.container
    yield begun(kind, name)
    if launch.killed and launch.killed <= until:
        yield from (optional("teardown", name), optional("teardown"))
    if instance and instance.exit and not (launch.killed and launch.killed > until):
        noticed, code = instance.exit
        # A kill is told by its cause, and a Job may be Ready before it ends.
        required = noticed <= until and not launch.killed and (kind == "init" or code != 0)
        yield Step(kind, name, outcome="error" if code else "ok", required=required)
        if code == 0:
            yield optional("wait.backoff", name)


def launch_steps(launch: Launch, spec: dict, is_init: bool, instance: Instance | None, until: float) -> Iterator[Step]:
    name, times = launch.container, {reason: time for reason, (time, _) in launch.events.items()}
    yield from image_steps(launch, until)
    if "Pulled" not in times:
        return
    yield begun("create", name)
    if "Created" not in times:
        yield from [failure("create", name)] * ("Failed" in times)
        return
    created = min(times["Created"], (instance and instance.start_requested) or math.inf)
    yield from (Step("create", name, min(times["Pulled"], launch.configured), created), begun("start", name))
    if "Started" not in times:
        yield from [failure("start", name)] * ("Failed" in times)
        return
    yield Step("start", name, created, min(times["Started"], launch.over))
    if "postStart" in spec.get("lifecycle", {}):
        yield begun("post_start", name)
        if "FailedPostStartHook" in times:
            yield failure("post_start", name)
        elif launch.over <= until:
            yield Step("post_start", name, end=launch.over)
    yield from probe_steps(launch, spec, until)
    yield from exit_steps(launch, "init" if is_init else "run", instance, until)


def container_steps(pod: dict, log: Log, evidence: Evidence, until: float) -> Iterator[Step]:
    inits = {each["name"]: each for each in pod["spec"].get("initContainers", [])}
    specs = inits | {each["name"]: each for each in pod["spec"]["containers"]}
    for launch in launches(log):
        if (spec := specs.get(launch.container)) and launch.began <= until:
            owners = launch.sandbox, f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
            instances = (each for owner in owners for each in evidence.instances[owner, launch.container])
            instance = next((each for each in instances if launch.began <= each.created <= launch.over), None)
            is_init = launch.container in inits and spec.get("restartPolicy") != "Always"
            yield from launch_steps(launch, spec, is_init, instance, until)
