"""Plays generated pods with several in flight: the next is created as one settles."""

import json
import queue
import sched
import sys
import threading
import time

import api
from generator import Workload, device_slices
from scenario import settled

IN_FLIGHT = 8
# On average. Two cores are saturated at a faster pace, and then the kubelet's own log lines come late.
SECONDS_PER_POD = 2
PATIENCE_SECONDS = 180
# Long enough for the agent to have read a settled pod's Events.
LINGER_SECONDS = 3


def keeps_probing(pod: dict) -> bool:
    return any("readinessProbe" in each for each in pod["spec"]["containers"] + pod["spec"].get("initContainers", []))


def launch(workload: Workload, timers: sched.scheduler) -> dict:
    for resource in workload.prerequisites:
        api.create(resource)
    pod = api.create(workload.pod)
    for delay, resource in workload.late_objects:
        timers.enter(delay, 0, api.create, (resource,))
    for delay in workload.updates:
        patch = {"metadata": {"annotations": {"lab.test/retry": str(delay)}}}
        timers.enter(delay, 0, api.call, ("PATCH", f"{api.PODS}/{pod['metadata']['name']}", patch))
    return pod


def play_stream(workloads: list[Workload]) -> list[dict]:
    """Each pod as it was when it settled."""
    changes: queue.SimpleQueue[dict] = queue.SimpleQueue()

    def watch() -> None:
        for pod in api.watch_pods():
            changes.put(pod)

    threading.Thread(target=watch, daemon=True).start()
    for resource in device_slices(workloads):
        api.create(resource)
    timers, waiting = sched.scheduler(), workloads[::-1]
    starting: dict[str, dict] = {}
    done: list[dict] = []
    began = progress = time.monotonic()
    while waiting or starting:
        allowed = IN_FLIGHT + (time.monotonic() - began) // SECONDS_PER_POD
        while waiting and len(starting) < IN_FLIGHT and len(starting) + len(done) < allowed:
            pod = launch(waiting.pop(), timers)
            starting[pod["metadata"]["name"]] = pod
        if time.monotonic() > progress + PATIENCE_SECONDS:
            statuses = {name: pod["status"] for name, pod in starting.items()}
            sys.exit(f"generated pods did not settle: {json.dumps(statuses, indent=1)}")
        try:
            pod = changes.get(timeout=min(timers.run(blocking=False) or 1, 0.5))
        except queue.Empty:
            continue
        if (name := pod["metadata"].get("name")) not in starting:
            continue
        starting[name] = pod
        if settled(pod):
            done.append(starting.pop(name))
            progress = time.monotonic()
            # Readiness probes go on for ever, and those of a hundred pods would saturate the node.
            if keeps_probing(pod):
                timers.enter(LINGER_SECONDS, 0, api.call, ("DELETE", f"{api.PODS}/{name}"))
    time.sleep(LINGER_SECONDS)
    return done
