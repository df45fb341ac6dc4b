"""The steps of a release that need no account, and its workflow under actionlint."""

import hashlib
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml

from test_chart_templates import ROOT, render, run

pytestmark = pytest.mark.smoke


def test_the_workflow_passes_actionlint() -> None:
    result = run("actionlint", ROOT / ".github/workflows/release.yaml")
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_files_of_a_release_agree_with_each_other(tmp_path: Path) -> None:
    dist, unpacked, repository = tmp_path / "dist", tmp_path / "unpacked", "Example/podspan"
    steps = [("archive", os.environ["PODSPAN"], "linux", "amd64"), ("chart", repository), ("krew", repository)]
    for step in [*steps, ("checksums",)]:
        result = run("env", f"DIST={dist}", ROOT / "deploy/release", *step)
        assert result.returncode == 0, result.stderr
    checked = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=dist, text=True)
    assert checked.count(": OK") == len(steps)

    plugin = yaml.safe_load((dist / "podspan.krew.yaml").read_text())["spec"]
    [platform], version = plugin["platforms"], plugin["version"].removeprefix("v")
    archive = dist / platform["uri"].removeprefix(f"https://github.com/{repository}/releases/download/v{version}/")
    assert platform["sha256"] == hashlib.sha256(archive.read_bytes()).hexdigest()
    assert platform["selector"]["matchLabels"] == {"os": "linux", "arch": "amd64"}
    with tarfile.open(archive) as tar:
        tar.extractall(unpacked, filter="data")
    assert run(unpacked / platform["bin"], "--version").stdout.split() == ["podspan", version]

    chart = dist / f"podspan-{version}.tgz"
    [agents] = render({}, "DaemonSet", chart)
    assert agents["spec"]["template"]["spec"]["containers"][0]["image"] == f"ghcr.io/example/podspan:{version}"
    [rules] = render({"prometheusRule": {"enabled": True}}, "PrometheusRule", chart)
    runbook = rules["spec"]["groups"][-1]["rules"][0]["annotations"]["runbook_url"]
    assert runbook.startswith(f"https://github.com/{repository}/blob/v{version}/docs/runbook.md#")
