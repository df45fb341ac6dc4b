"""Every scenario in full, with an agent that has only the pod watch judged beside the main one."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from harness import HERE, LAB_FOLDER, Agent, running_lab

SCENARIOS = LAB_FOLDER / "scenarios"
RECORDINGS = HERE.parent / "recordings"
# The fixtures of versions 1 and 4 of the recording format.
FROZEN_RECORDINGS = {"shop.jsonl", "crio-shop.jsonl"}


def settings(folder: Path) -> dict[str, str]:
    file = folder / "settings.env"
    words = shlex.split(file.read_text(), comments=True) if file.exists() else []
    return dict(word.split("=", 1) for word in words)


def names(folder: str) -> list[str]:
    return [f"{folder}/{file.stem}" for file in sorted((SCENARIOS / folder).glob("*.yaml"))]


# A sandbox on CRI-O has no process to kill, so `crio` has a lost one of its own.
ON_CRIO = [name for name in names(".") if name != "./lost-sandbox"] + names("crio")
PULLS = ["./pull-queue", "./shared-pulls", "./refused-images", "./failed-pull-first", "./retries", "./look-alikes"]
CRIO, INTENTS = {"LAB_RUNTIME": "crio"}, {"LAB_FEATURE_GATES": "KubeletEnsureSecretPulledImages=true"}
# The lab's settings, the scenarios, and what their recordings' names begin with if they are kept.
PLAYS: dict[str, tuple[dict[str, str], list[str], str | None]] = {
    "containerd-2.1": ({}, names("."), ""),
    "containerd-1.7": ({"LAB_CONTAINERD": "1.7"}, names("."), None),
    "tuned": (settings(SCENARIOS / "tuned"), names("tuned"), ""),
    "slow-api": (settings(SCENARIOS / "slow-api"), names("slow-api"), ""),
    "multus": (settings(SCENARIOS / "multus"), names("multus"), ""),
    "kubelet-1.36": (settings(SCENARIOS / "restart-all"), names("."), None),
    "restart-all": (settings(SCENARIOS / "restart-all"), names("restart-all"), ""),
    "crio": (CRIO, ON_CRIO, "crio-"),
    "crio-parallel": (CRIO | {"LAB_KUBELET_CONFIG": "serializeImagePulls: false"}, ["tuned/parallel-pulls"], "crio-"),
    "crio-multus": (CRIO | settings(SCENARIOS / "multus"), names("multus"), "crio-"),
    "crio-intents": (CRIO | INTENTS, PULLS, "crio-intents-"),
}


def test_every_scenario_is_played() -> None:
    played = {SCENARIOS / f"{name}.yaml" for _, scenarios, _ in PLAYS.values() for name in scenarios}
    assert played == set(SCENARIOS.rglob("*.yaml"))


@pytest.mark.parametrize("play", PLAYS)
def test_every_millisecond_has_its_true_cause(play: str, tmp_path: Path) -> None:
    lab_settings, scenarios, prefix = PLAYS[play]
    recording, parts = tmp_path / "node.jsonl", tmp_path / "parts"
    parts.mkdir()
    with running_lab(**lab_settings) as lab:
        agent = Agent(lab, tmp_path, "--record", recording)
        coarse = Agent(lab, tmp_path, "--sources", "pods", "--record", tmp_path / "coarse.jsonl", number=1)
        files: list[str | Path] = ["--recording", recording, "--split", parts, "--truth", tmp_path / "truth.json"]
        files += ["--save", tmp_path]
        limits = ["--median-ms", "5", "--within", "0.95", "--by-kind"]
        score = lab.score(scenarios, "--coarse-agent", f"http://{coarse.api_address}", *limits, *files)
        (tmp_path / "score.txt").write_text(score.stdout + score.stderr)
        agent.stop()
        coarse.stop()
    if os.environ.get("REFRESH_RECORDINGS") and prefix is not None:
        for part in parts.iterdir():
            if prefix + part.name not in FROZEN_RECORDINGS:
                shutil.copy(part, RECORDINGS / (prefix + part.name))
    assert score.returncode == 0, score.stdout + score.stderr
