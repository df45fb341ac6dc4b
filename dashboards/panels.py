"""Grafana's JSON for the few kinds of panel that the dashboards use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24
ON_TIME_RANGE_CHANGE = 2


@dataclass(frozen=True)
class Query:
    expr: str
    legend: str = "__auto"
    exemplars: bool = False
    objective: bool = False


def thresholds(base: str, *steps: tuple[float, str]) -> Json:
    return {"mode": "absolute", "steps": [{"value": value, "color": color} for value, color in [(None, base), *steps]]}


NEUTRAL = thresholds("blue")
NONE_IS_GOOD = thresholds("green", (1, "red"))


def panel(kind: str, title: str, description: str, unit: str, queries: Sequence[Query], *, instant: bool) -> Json:
    targets = [
        {
            "refId": chr(ord("A") + index),
            "datasource": DATASOURCE,
            "expr": query.expr,
            "legendFormat": query.legend,
            "exemplar": query.exemplars,
            "instant": instant,
            "range": not instant,
        }
        for index, query in enumerate(queries)
    ]
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": DATASOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": {"unit": unit}, "overrides": []},
    }


def stat(title: str, description: str, unit: str, query: Query, colors: Json = NEUTRAL) -> Json:
    result = panel("stat", title, description, unit, [query], instant=True)
    result["fieldConfig"]["defaults"]["thresholds"] = colors
    return result | {"options": {"reduceOptions": {"calcs": ["lastNotNull"]}, "graphMode": "none"}}


def ranking(title: str, description: str, unit: str, query: Query) -> Json:
    result = panel("bargauge", title, description, unit, [query], instant=True)
    result["fieldConfig"]["defaults"] |= {"min": 0, "thresholds": NEUTRAL, "displayName": "${__series.name}"}
    options = {"reduceOptions": {"calcs": ["lastNotNull"]}, "orientation": "horizontal", "displayMode": "basic"}
    return result | {"options": options}


def graph(title: str, description: str, unit: str, *queries: Query, stacked: bool = False) -> Json:
    result = panel("timeseries", title, description, unit, queries, instant=False)
    style = {"fillOpacity": 70, "lineWidth": 0, "stacking": {"mode": "normal"}} if stacked else {"showPoints": "auto"}
    result["fieldConfig"]["defaults"] |= {"min": 0, "custom": style}
    result["fieldConfig"]["overrides"] = [dashed(query.legend) for query in queries if query.objective]
    legend = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}
    return result | {"options": {"legend": legend, "tooltip": {"mode": "multi", "sort": "desc"}}}


def dashed(series: str) -> Json:
    properties = [
        {"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [10, 10]}},
        {"id": "color", "value": {"mode": "fixed", "fixedColor": "red"}},
    ]
    return {"matcher": {"id": "byName", "options": series}, "properties": properties}


def heatmap(title: str, description: str, buckets: str) -> Json:
    result = panel("heatmap", title, description, "short", [Query(buckets, "{{le}}", exemplars=True)], instant=False)
    result["targets"][0]["format"] = "heatmap"
    options = {
        "calculate": False,
        "color": {"mode": "scheme", "scheme": "Blues", "steps": 64},
        "exemplars": {"color": "magenta"},
        "filterValues": {"le": 1e-9},
        "yAxis": {"unit": "s"},
    }
    return result | {"options": options, "maxDataPoints": 60}


def label_variable(name: str, label: str, series: str) -> Json:
    return {
        "type": "query",
        "name": name,
        "label": label,
        "datasource": DATASOURCE,
        "query": f"label_values({series}, {name})",
        "refresh": ON_TIME_RANGE_CHANGE,
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".+",
    }


def dashboard(name: str, description: str, *rows: Sequence[Json]) -> Json:
    """The panels of a row share its width equally."""
    panels: list[Json] = []
    top = 0
    for row in rows:
        width, height = GRID_WIDTH // len(row), 4 if row[0]["type"] == "stat" else 8
        for column, each in enumerate(row):
            position = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": position} | each)
        top += height
    # Not "All" at first: `up` would then cover every target that Prometheus has.
    job = label_variable("job", "Job", "podspan_build_info") | {"current": {"text": ["podspan"], "value": ["podspan"]}}
    variables = [
        {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
        job,
        label_variable("instance", "Instance", 'podspan_build_info{job=~"$job"}'),
    ]
    return {
        "uid": f"podspan-{name}",
        "title": f"podspan / {name.capitalize()}",
        "description": description,
        "tags": ["podspan"],
        "editable": False,
        "graphTooltip": 1,
        "schemaVersion": 36,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "links": [
            {"type": "dashboards", "title": "podspan", "tags": ["podspan"], "includeVars": True, "keepTime": True}
        ],
        "templating": {"list": variables},
        "panels": panels,
    }
