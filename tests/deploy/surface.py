"""Lists what programs may rely on in a build: `surface.py BINARY CHECKOUT`, one fact to a line."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import yaml

ROUTES = {
    "Startups": ["/", "/api/v1/startups", "/api/v1/startups/TRACE", "/api/v1/watch"],
    "Metrics": ["/metrics", "/healthz", "/readyz"],
}


def printed(*command: str | Path) -> str:
    return subprocess.check_output(command, env={}, text=True)


def paths(value: object, prefix: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield prefix + key
            yield from paths(inner, f"{prefix}{key}.")
    elif isinstance(value, list):
        for inner in value:
            yield from paths(inner, prefix)


def flags(binary: Path) -> Iterator[str]:
    commands = printed(binary, "--help").split("Commands:\n")[1].split("\n\n")[0]
    for command in set(re.findall(r"^  (\w+)", commands, re.M)) - {"help"}:
        text = printed(binary, command, "--help")
        for names in re.findall(r"^ {2,6}((?:-\w, )?--[\w-]+)", text, re.M):
            yield from (f"flag {command} {name}" for name in names.split(", "))
        yield from (f"variable {command} {name}" for name in re.findall(r"\[env:\s+(\w+)", text))


def messages(checkout: Path) -> Iterator[str]:
    for file in (checkout / "proto/podspan/v1").glob("*.proto"):
        text = re.sub(r"\s*//.*", "", file.read_text())
        for name, body in re.findall(r"^(?:message|service|enum) (\w+) \{\n(.*?)^\}", text, re.M | re.S):
            yield from (f"proto {name}: {line}" for line in re.findall(r"^\s*(.+);", body, re.M))


def replayed(binary: Path, checkout: Path) -> Iterator[str]:
    document = json.loads(printed(binary, "replay", checkout / "tests/recordings/shop.jsonl", "--output", "json"))
    yield from (f"json {path}" for path in paths(document))
    yield from (f"step {step['kind']}" for startup in document["startups"] for step in startup["steps"])


def series(text: str) -> Iterator[str]:
    yield from (f"metric {family}" for family in re.findall(r"^# TYPE (.+)", text, re.M))
    for name, labels in re.findall(r"^(\w+)\{(.*?)\} ", text, re.M):
        yield from (f"label {name} {label}" for label in re.findall(r'(\w+)="', labels))


def served(binary: Path) -> Iterator[str]:
    command = [str(binary), "demo", "--api-listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]
    get = build_opener(ProxyHandler({})).open
    with subprocess.Popen(command, env={}, stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert demo.stdout
            addresses: dict[str, str] = {}
            for line in demo.stdout:
                addresses.update(re.findall(r"^(\w+) +(http://[\d.:]+)", line))
                if line.startswith("Serving"):
                    break
            trace = json.load(get(f"{addresses['Startups']}/api/v1/startups"))["startups"][0]["traceId"]
            for listener, routes in ROUTES.items():
                for route in routes:
                    try:
                        with get(addresses[listener] + route.replace("TRACE", trace)) as reply:
                            yield f"route {route} {reply.headers.get_content_type()}"
                    except HTTPError as error:
                        yield f"route {route} {error.code}"
            yield from series(get(f"{addresses['Metrics']}/metrics").read().decode())
        finally:
            demo.kill()


def chart(checkout: Path) -> Iterator[str]:
    yield from (f"value {path}" for path in paths(yaml.safe_load((checkout / "deploy/chart/values.yaml").read_text())))


def surface(binary: Path, checkout: Path) -> set[str]:
    return {*flags(binary), *messages(checkout), *replayed(binary, checkout), *served(binary), *chart(checkout)}


if __name__ == "__main__":
    print(*sorted(surface(*map(Path, sys.argv[1:3]))), sep="\n")
