"""Every scenario in full, with an agent that has only the pod watch judged beside the main one."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from harness import HERE, LAB_FOLDER, Agent, running_lab

SCENARIOS = LAB_FOLDER / "scenarios"
SUBFOLDERS = sorted(file.parent.name for file in SCENARIOS.glob("*/settings.env"))
RECORDINGS = HERE.parent / "recordings"
# The fixture of version 1 of the recording format.
FROZEN_RECORDING = "shop.jsonl"


def settings(folder: Path) -> dict[str, str]:
    file = folder / "settings.env"
    words = shlex.split(file.read_text(), comments=True) if file.exists() else []
    return dict(word.split("=", 1) for word in words)


@pytest.mark.parametrize(
    ("containerd", "folder"), [("2.1", "."), ("1.7", "."), *(("2.1", folder) for folder in SUBFOLDERS)]
)
def test_every_millisecond_has_its_true_cause(containerd: str, folder: str, tmp_path: Path) -> None:
    scenarios = [f"{folder}/{file.stem}" for file in sorted((SCENARIOS / folder).glob("*.yaml"))]
    recording, parts = tmp_path / "node.jsonl", tmp_path / "parts"
    parts.mkdir()
    with running_lab(LAB_CONTAINERD=containerd, **settings(SCENARIOS / folder)) as lab:
        agent = Agent(lab, tmp_path, "--record", recording)
        coarse = Agent(lab, tmp_path, "--sources", "pods", "--record", tmp_path / "coarse.jsonl", number=1)
        files: list[str | Path] = ["--recording", recording, "--split", parts, "--truth", tmp_path / "truth.json"]
        files += ["--save", tmp_path]
        limits = ["--median-ms", "5", "--within", "0.95", "--by-kind"]
        score = lab.score(scenarios, "--coarse-agent", f"http://{coarse.api_address}", *limits, *files)
        (tmp_path / "score.txt").write_text(score.stdout + score.stderr)
        agent.stop()
        coarse.stop()
    if os.environ.get("REFRESH_RECORDINGS") and containerd == "2.1":
        shutil.copytree(parts, RECORDINGS, ignore=shutil.ignore_patterns(FROZEN_RECORDING), dirs_exist_ok=True)
    assert score.returncode == 0, score.stdout + score.stderr
