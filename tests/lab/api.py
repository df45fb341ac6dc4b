"""The lab's API server, asked directly: starting kubectl again and again would disturb the times being measured."""

import json
import os
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from http.client import HTTPResponse, HTTPSConnection
from pathlib import Path

PODS = "/api/v1/namespaces/default/pods"
CLUSTER_SCOPED = {"PersistentVolume", "ResourceSlice"}


@cache
def trusting(authority: Path) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=authority)


@contextmanager
def request(method: str, path: str, body: dict | None = None) -> Iterator[HTTPResponse]:
    state = Path(os.environ["LAB_STATE"])
    headers = {
        "Authorization": f"Bearer {(state / 'tokens.csv').read_text().partition(',')[0]}",
        "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
    }
    with closing(HTTPSConnection("127.0.0.1", context=trusting(state / "ca.crt"))) as server:
        server.request(method, path, json.dumps(body) if body else None, headers)
        yield server.getresponse()


def call(method: str, path: str, body: dict | None = None) -> dict:
    """The reply, which is empty if the object does not exist."""
    with request(method, path, body) as reply:
        answer = json.load(reply)
        if reply.status == 404 and method != "POST":
            return {}
        assert reply.status < 300, answer
        return answer


def create(resource: dict) -> dict:
    group = "/api/v1" if resource["apiVersion"] == "v1" else f"/apis/{resource['apiVersion']}"
    scope = "" if resource["kind"] in CLUSTER_SCOPED else "/namespaces/default"
    return call("POST", f"{group}{scope}/{resource['kind'].lower()}s", resource)


def watch_pods() -> Iterator[dict]:
    """Every pod as it is now, and then as each change leaves it."""
    with request("GET", f"{PODS}?watch=true") as reply:
        for line in reply:
            yield json.loads(line)["object"]
