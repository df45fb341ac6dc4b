"""What can be checked of docker-compose.yml without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from jaeger_bridge import TOOLS, await_health, free_addresses

pytestmark = pytest.mark.smoke
ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def services() -> dict[str, dict]:
    printed = subprocess.check_output([TOOLS / "clients/bin/docker-compose", "config", "--format=json"], cwd=ROOT)
    return json.loads(printed)["services"]


def mounted(service: dict, path: str) -> Path:
    """The repository's file that the container sees at `path`."""
    [volume] = [volume for volume in service["volumes"] if Path(path).is_relative_to(volume["target"])]
    return Path(volume["source"], Path(path).relative_to(volume["target"]))


def settings(service: dict, path: str) -> dict:
    return yaml.safe_load(mounted(service, path).read_text())


def flag(service: dict, name: str) -> str:
    [value] = [word.removeprefix(f"{name}=") for word in service["command"] if word.startswith(f"{name}=")]
    return value


def addresses(services: dict[str, dict]) -> set[str]:
    return {f"{name}:{port['target']}" for name, service in services.items() for port in service["ports"]}


def test_ports_are_on_loopback(services: dict[str, dict]) -> None:
    assert {port.get("host_ip") for service in services.values() for port in service["ports"]} == {"127.0.0.1"}


def test_images_are_pinned_to_the_documented_versions(services: dict[str, dict]) -> None:
    manual = (ROOT / "docs/demo.md").read_text()
    for name in services.keys() - {"podspan"}:
        version = re.search(r":v?(\d+\.\d+\.\d+)$", services[name]["image"])
        assert version, f"{name} is not pinned"
        assert f"{name.title()} {version[1]} " in manual


def test_every_path_exists_and_is_mounted_read_only(services: dict[str, dict]) -> None:
    build = services["podspan"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()
    for volume in (volume for service in services.values() for volume in service.get("volumes", [])):
        assert Path(volume["source"]).exists()
        assert volume["read_only"]


def test_the_demo_runs_with_its_arguments(services: dict[str, dict]) -> None:
    spare = iter(free_addresses().values())
    local = {"command": [re.sub(r"0\.0\.0\.0:\d+", lambda _: next(spare), w) for w in services["podspan"]["command"]]}
    with subprocess.Popen([os.environ["PODSPAN"], *local["command"]], env={}, stdout=subprocess.DEVNULL) as demo:
        try:
            metrics = f"{flag(local, '--metrics-listen')}/metrics"
            await_health(metrics)
            with urllib.request.urlopen(f"http://{metrics}", timeout=10) as answer:
                assert b"podspan_source_up" in answer.read()
        finally:
            demo.kill()


def test_prometheus_accepts_its_configuration_and_rules(services: dict[str, dict], tmp_path: Path) -> None:
    prometheus = services["prometheus"]
    for volume in prometheus["volumes"]:
        target = tmp_path / volume["target"].lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(volume["source"], target)
    path = flag(prometheus, "--config.file")
    check: list[str | Path] = [TOOLS / "prometheus/usr/bin/promtool", "check", "config", tmp_path / path.lstrip("/")]
    assert re.search(r"SUCCESS: [1-9]\d* rules found", subprocess.check_output(check, text=True))
    [job] = settings(prometheus, path)["scrape_configs"]
    port = flag(services["podspan"], "--metrics-listen").split(":")[1]
    assert job["static_configs"][0]["targets"] == [f"podspan:{port}"]


def test_traces_have_a_way_to_jaeger(services: dict[str, dict]) -> None:
    collector = settings(services["collector"], flag(services["collector"], "--config"))
    for role, names in collector["service"]["pipelines"]["traces"].items():
        assert set(names) == collector[role].keys()
    port = collector["receivers"]["otlp"]["protocols"]["http"]["endpoint"].split(":")[1]
    sent_to = services["podspan"]["environment"]["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
    assert sent_to == f"http://collector:{port}/v1/traces"
    [exporter] = collector["exporters"].values()
    assert exporter["endpoint"].split(":")[0] in services


def test_grafana_finds_its_data_sources_and_dashboards(services: dict[str, dict]) -> None:
    grafana = services["grafana"]
    provisioned = settings(grafana, "/etc/grafana/provisioning/datasources/podspan.yaml")["datasources"]
    sources = {source["type"]: source for source in provisioned}
    assert {urlsplit(source["url"]).netloc for source in provisioned} <= addresses(services)
    exemplars = sources["prometheus"]["jsonData"]["exemplarTraceIdDestinations"]
    assert {"name": "trace_id", "datasourceUid": sources["jaeger"]["uid"]} in exemplars
    assert flag(services["prometheus"], "--enable-feature") == "exemplar-storage"
    [provider] = settings(grafana, "/etc/grafana/provisioning/dashboards/podspan.yaml")["providers"]
    home = mounted(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home in mounted(grafana, provider["options"]["path"]).glob("*.json")
