"""A node with no kubelet, for many pod objects on a real API server. Runs inside the lab.

phantom.py create COUNT    makes the node and that many pods on it
phantom.py ready           reports each new pod that has the label `app` as Ready, until it is ended
"""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import api

NODE = "phantom"
# As large as a usual application's.
SPEC = {
    "nodeName": NODE,
    "terminationGracePeriodSeconds": 0,
    "tolerations": [{"operator": "Exists"}],
    "containers": [
        {
            "name": name,
            "image": "localhost:5000/app:1",
            "env": [{"name": f"V{n}", "value": "x" * 30} for n in range(15)],
        }
        for name in ("app", "proxy")
    ],
}


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def keep_node_ready() -> None:
    """Or the control plane would mark all of its pods as not Ready."""
    while True:
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now()}
        api.call("PATCH", f"/api/v1/nodes/{NODE}/status", {"status": {"conditions": [ready]}})
        time.sleep(10)


def report_ready(name: str) -> None:
    kinds = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": now()} for kind in kinds]
    api.call("PATCH", f"{api.PODS}/{name}/status", {"status": {"phase": "Running", "conditions": conditions}})


def main(command: str, count: str = "0") -> None:
    if command == "create":
        api.call("POST", "/api/v1/nodes", {"metadata": {"name": NODE}, "spec": {"unschedulable": True}})
    threading.Thread(target=keep_node_ready, daemon=True).start()
    with ThreadPoolExecutor(4) as pool:
        if command == "create":
            pods = ({"metadata": {"name": f"idle-{n}"}, "spec": SPEC} for n in range(int(count)))
            list(pool.map(lambda pod: bool(api.call("POST", api.PODS, pod)), pods))
            return
        with api.request("GET", f"{api.PODS}?watch=true&labelSelector=app") as reply:
            for event in map(json.loads, reply):
                if event["type"] == "ADDED":
                    pool.submit(report_ready, event["object"]["metadata"]["name"])


if __name__ == "__main__":
    main(*sys.argv[1:])
