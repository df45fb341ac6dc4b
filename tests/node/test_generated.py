"""Random pods, several at once, and the scorer's own ability to tell a wrong answer."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import pytest

from harness import Agent, running_lab
from judge import main as judge
from step import Step, begun, optional

PULLS = {"serial": "", "parallel": "serializeImagePulls: false"}
# Some steps of these pods, such as a TCP probe's, show only in the status. Their uncertainty bounds them.
LIMITS = ["--median-ms", "5", "--within", "0.95", "--p95-ms", "inf", "--max-ms", "inf"]


@pytest.mark.parametrize(
    ("pulls", "count", "seed"),
    [pytest.param("serial", 12, 1, marks=pytest.mark.smoke), ("serial", 100, 1), ("parallel", 100, 2)],
)
def test_every_true_step_is_reported_and_no_other(pulls: str, count: int, seed: int, tmp_path: Path) -> None:
    with running_lab(LAB_KUBELET_CONFIG=PULLS[pulls]) as lab:
        agent = Agent(lab, tmp_path, "--record", tmp_path / "node.jsonl")
        files: list[str | Path] = ["--truth", tmp_path / "truth.json", "--save", tmp_path]
        score = lab.score([], "--generate", str(count), "--seed", str(seed), "--by-kind", *LIMITS, *files)
        (tmp_path / "score.txt").write_text(score.stdout + score.stderr)
        agent.stop()
    assert score.returncode == 0, score.stdout + score.stderr


TRUTH = [
    Step("pull", "app", 100, 102),
    Step("wait.pull_queue", "app", 99.95, 100, required=False, longest=0.05),
    Step("readiness_probe", "app", end=105),
    *[optional("probe.attempt", "app", "error")] * 2,
    begun("run", "app"),
]


def reported(kind: str, start: float, end: float, reason: str = "", **more: object) -> dict:
    times = {key: datetime.fromtimestamp(time, UTC).isoformat() for key, time in (("start", start), ("end", end))}
    outcome = {"outcome": "error" if reason else "ok", "reason": reason}
    return {"kind": kind, "subject": "app", **times, **outcome, "count": 1, "uncertaintySeconds": 0.01, **more}


PULL, PROBE = reported("pull", 100.002, 102.002), reported("readiness_probe", 102, 105.001)


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([PULL, PROBE], None),
        ([PULL, PROBE, reported("wait.pull_queue", 99.95, 100)], None),
        ([PULL, PROBE, reported("probe.attempt", 103, 103, "probe_failed", count=2)], None),
        ([PULL, PROBE, reported("run", 102, 105, "interrupted")], None),
        ([PROBE], "MISSING shop pull app"),
        ([PULL, PROBE, reported("post_start", 102, 103)], "INVENTED shop post_start app"),
        ([PULL, PROBE, reported("post_start", 102, 103, "interrupted")], "INVENTED shop post_start app"),
        ([PULL, PROBE, reported("pull", 103, 104)], "INVENTED shop pull app"),
        ([PULL, PROBE, reported("wait.pull_queue", 98, 100)], "INVENTED shop wait.pull_queue app"),
        ([PULL, PROBE, reported("wait.backoff", 99, 100)], "INVENTED shop wait.backoff app"),
        ([PULL, PROBE, reported("pull", 99, 99, "pull_failed")], "1 failures (pull_failed) where there were 0"),
        ([PULL, PROBE, reported("probe.attempt", 103, 103, "probe_failed", count=16)], "where there were 2"),
        ([PULL | {"uncertaintySeconds": 0.001}, PROBE], "33.3% of ends are within their uncertainty"),
        ([each | {"uncertaintySeconds": 1} for each in (PULL, PROBE)], "the median uncertainty is 1000.0 ms"),
    ],
)
def test_the_scorer_can_tell(
    steps: list[dict], complaint: str | None, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    truth, document = tmp_path / "truth.json", tmp_path / "startups.json"
    truth.write_text(json.dumps({"shop": list(map(asdict, TRUTH))}))
    document.write_text(json.dumps({"startups": [{"pod": {"name": "shop", "uid": "1"}, "steps": steps}]}))

    status = judge([str(truth), str(document), *LIMITS, "--median-uncertainty-ms", "25"])

    printed = capsys.readouterr().out
    assert status == int(complaint is not None), printed
    assert (complaint or "0 invented") in printed
