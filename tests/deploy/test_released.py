"""What programs could rely on in the last release is still there. The folder `released` says what that was."""

import os
from pathlib import Path

import pytest
import yaml

from surface import surface
from test_chart_templates import ROOT, render

pytestmark = pytest.mark.smoke

RELEASED = Path(__file__).with_name("released")


def test_no_flag_route_field_metric_or_chart_value_is_gone() -> None:
    released = set((RELEASED / "surface.txt").read_text().splitlines())
    assert {line.split()[0] for line in released} >= {"flag", "route", "proto", "json", "step", "metric", "value"}
    assert sorted(released - surface(Path(os.environ["PODSPAN"]), ROOT)) == []


def test_its_values_file_still_installs_the_same_agent() -> None:
    values = yaml.safe_load((RELEASED / "values.yaml").read_text())
    [kept], [new] = render(values, "DaemonSet"), render({}, "DaemonSet")
    assert kept["spec"]["template"]["spec"]["containers"] == new["spec"]["template"]["spec"]["containers"]
