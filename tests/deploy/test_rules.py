"""The rules under promtool, and what every alert must come with."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from test_dashboards import PROMTOOL

pytestmark = pytest.mark.smoke

ROOT = Path(__file__).resolve().parents[2]
RULE_FILES = sorted(ROOT.glob("deploy/rules/*.rules.yaml"))
TEST_FILES = sorted(ROOT.glob("deploy/rules/tests/*.yaml"))
ALERTS = [
    rule
    for file in RULE_FILES
    for group in yaml.safe_load(file.read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
]
CASES = [
    case
    for file in TEST_FILES
    for test in yaml.safe_load(file.read_text())["tests"]
    for case in test["alert_rule_test"]
]


def promtool(*arguments: str | Path) -> None:
    result = subprocess.run([PROMTOOL, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_rules_are_valid() -> None:
    promtool("check", "rules", "--lint-fatal", *RULE_FILES)


@pytest.mark.parametrize("file", TEST_FILES, ids=lambda file: file.stem)
def test_the_rules_pass_their_tests(file: Path) -> None:
    promtool("test", "rules", file)


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_an_alert_is_shown_firing_and_quiet(rule: dict) -> None:
    fires = {
        any(rule["labels"].items() <= alert["exp_labels"].items() for alert in case["exp_alerts"])
        for case in CASES
        if case["alertname"] == rule["alert"]
    }
    assert fires == {True, False}


def test_the_runbook_has_an_entry_for_each_alert_and_no_other() -> None:
    entries = re.findall(r"^## (Podspan\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert set(entries) == {rule["alert"] for rule in ALERTS}


def test_rules_name_only_metrics_that_the_agent_has() -> None:
    used = {name for file in RULE_FILES for name in re.findall(r"\b(podspan_\w+)\{", file.read_text())}
    catalog = (ROOT / "src/export/metrics/catalog.rs").read_text()
    assert used
    assert {name for name in used if f'"{name.removesuffix("_total")}' not in catalog} == set()


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_an_alert_has_an_owner_and_links_to_its_entry(rule: dict) -> None:
    assert rule["labels"].get("owner") == "platform" or "namespace, workload, finding, owner" in rule["expr"]
    assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{rule['alert'].lower()}"
