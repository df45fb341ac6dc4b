"""The dashboards against their generator, Grafana's schema and the rules of Grafana's dashboard-linter."""

import enum
import json
import os
import re
import shutil
import subprocess
import sys
import types
import typing
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.cog.runtime import panelcfg_config
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

pytestmark = pytest.mark.smoke

FOLDER = Path(__file__).resolve().parents[2] / "dashboards"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
PROMTOOL = Path(os.environ.get("LAB_TOOLS", CACHE / "node-lab")) / "prometheus/usr/bin/promtool"
NAMES = ("agent", "fleet", "steps")
UNITS = {value for name, value in vars(units).items() if name[0].isupper()}
EXCLUSIONS = yaml.safe_load((FOLDER / ".lint").read_text())["exclusions"]
OWN_WINDOW = {entry["panel"] for entry in EXCLUSIONS["target-rate-interval-rule"]["entries"]}
DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}

register_default_plugins()


def load(name: str) -> dict:
    return json.loads((FOLDER / f"{name}.json").read_text())


def has_type(value: object, hint: object) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(has_type(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(has_type(each, arguments[0]) for each in value)
    kind = origin or hint
    assert isinstance(kind, type), hint
    if issubclass(kind, enum.Enum):
        return value in list(kind)
    return isinstance(value, int | float if kind is float else kind)


def mistyped(model: object) -> Iterator[str]:
    if isinstance(model, list):
        for each in model:
            yield from mistyped(each)
    elif hasattr(model, "to_json"):
        for field, hint in typing.get_type_hints(type(model)).items():
            value = getattr(model, field)
            if not has_type(value, hint):
                yield f"{type(model).__name__}.{field} cannot be {value!r}"
            yield from mistyped(value)


def dropped(given: object, kept: typing.Any) -> Iterator[str]:  # noqa: ANN401
    if isinstance(given, dict):
        for key, value in given.items():
            yield from dropped(value, kept[key]) if key in kept else [f"{key} is no field"]
    elif isinstance(given, list):
        for pair in zip(given, kept, strict=True):
            yield from dropped(*pair)


def schema_errors(dashboard: dict) -> list[str]:
    """Grafana generates these models from its schema. They load anything, so their types are enforced here."""
    model = Dashboard.from_json(dashboard)
    unknown = [f"{panel['type']} is no panel" for panel in dashboard["panels"] if not panelcfg_config(panel["type"])]
    return [*unknown, *mistyped(model), *dropped(dashboard, json.loads(JSONEncoder().encode(model)))]


def query_errors(title: str, expr: str) -> Iterator[str]:
    for name, matchers in re.findall(r"\b(podspan_\w+|scrape_\w+|up)\b(\{[^}]*\})?", expr):
        of_cluster = name.startswith(("podspan_rollout", "podspan_unscheduled"))
        needed = ['job="podspan-cluster"'] if of_cluster else ['job=~"$job"', 'instance=~"$instance"']
        if not all(matcher in matchers for matcher in needed):
            yield f"{name} lacks a matcher"
    if re.search(r"(?<!rate\()(?<!increase\()\b\w+_total\b", expr):
        yield "a counter is not rated"
    if set(re.findall(r"\[(.*?)\]", expr)) - {"$__rate_interval"} and title not in OWN_WINDOW:
        yield "a window is not $__rate_interval"


def lint_errors(dashboard: dict) -> Iterator[str]:
    if dashboard["editable"]:
        yield "it is editable"
    variables = {variable["name"]: variable for variable in dashboard["templating"]["list"]}
    if [name for name, variable in variables.items() if variable["type"] == "datasource"] != ["datasource"]:
        yield "it needs one data source variable"
    wanted = {"type": "query", "datasource": DATASOURCE, "multi": True, "allValue": ".+", "refresh": 2}
    for name in ("job", "instance"):
        yield from (f"{name} has the wrong {key}" for key in wanted if variables.get(name, {}).get(key) != wanted[key])
    for panel in dashboard["panels"]:
        yield from (f"a panel has no {key}" for key in ("title", "description", "targets") if not panel.get(key))
        if panel["fieldConfig"]["defaults"].get("unit") not in UNITS:
            yield "a unit is unknown"
        if any(each["datasource"] != DATASOURCE for each in [panel, *panel["targets"]]):
            yield "a data source is fixed"
        for target in panel["targets"]:
            yield from query_errors(panel["title"], target["expr"])


def promql_errors(dashboard: dict) -> list[str]:
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            [series] = re.findall(r"^label_values\((.+), \w+\)$", variable["query"])
            queries.append(series)
    rules = [{"record": f"q{index}", "expr": re.sub(r"\$__\w+", "5m", expr)} for index, expr in enumerate(queries)]
    file = yaml.safe_dump({"groups": [{"name": "queries", "rules": rules}]})
    result = subprocess.run([PROMTOOL, "check", "rules"], input=file, capture_output=True, text=True)
    return [result.stdout + result.stderr] if result.returncode else []


def errors(dashboard: dict) -> list[str]:
    return [*schema_errors(dashboard), *lint_errors(dashboard), *promql_errors(dashboard)]


def test_the_files_are_what_the_generator_writes(tmp_path: Path) -> None:
    for script in FOLDER.glob("*.py"):
        shutil.copy(script, tmp_path)
    subprocess.run([sys.executable, tmp_path / "generate.py"], check=True)
    written, committed = ({file.name: file.read_text() for file in each.glob("*.json")} for each in (tmp_path, FOLDER))
    assert written.keys() == {f"{name}.json" for name in NAMES}
    assert written == committed, "run dashboards/generate.py"


@pytest.mark.parametrize("name", NAMES)
def test_a_dashboard_is_valid(name: str) -> None:
    assert errors(load(name)) == []


def with_query(expr: str) -> Callable[[dict], None]:
    return lambda panel: panel["targets"][0].update(expr=expr.replace("{}", '{job=~"$job", instance=~"$instance"}'))


BREAKAGES: dict[str, Callable[[dict], None]] = {
    "GridPos.w cannot be 'wide'": lambda panel: panel["gridPos"].update(w="wide"),
    "mode cannot be 'all'": lambda panel: panel["options"]["tooltip"].update(mode="all"),
    "exemplar cannot be 'yes'": lambda panel: panel["targets"][0].update(exemplar="yes"),
    "opacity is no field": lambda panel: panel["fieldConfig"]["defaults"]["custom"].update(opacity=1),
    "lines is no panel": lambda panel: panel.update(type="lines"),
    "a panel has no description": lambda panel: panel.update(description=""),
    "a unit is unknown": lambda panel: panel["fieldConfig"]["defaults"].update(unit="seconds"),
    "a data source is fixed": lambda panel: panel["datasource"].update(uid="mine"),
    "up lacks a matcher": with_query("sum(up)"),
    "a counter is not rated": with_query("podspan_startups_total{}"),
    "a window is not": with_query("rate(podspan_startups_total{}[5m])"),
    "parse error": with_query("sum(up{}"),
}


@pytest.mark.parametrize("complaint", BREAKAGES)
def test_a_broken_dashboard_is_refused(complaint: str) -> None:
    dashboard = load("fleet")
    BREAKAGES[complaint](next(panel for panel in dashboard["panels"] if panel["type"] == "timeseries"))
    assert complaint in "\n".join(errors(dashboard))
