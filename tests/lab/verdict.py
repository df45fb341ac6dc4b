"""Compares reported startups with the truth. Every judgement of times and steps is made here."""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from containers import NOTABLE_QUEUE
from step import Step

# Of the waits, only these claim that something happened which the logs can confirm.
JUDGED_WAITS = {"wait.pull_queue", "wait.backoff"}
PROBES = {"startup_probe", "readiness_probe"}
# A reported step that is further than this many seconds from every dated attempt is taken for an undated one.
UNDATED_DISTANCE = 1


def instant(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def length(interval: dict) -> float:
    return instant(interval["end"]) - instant(interval["start"]) if "end" in interval else 0


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[int(share * (len(values) - 1))] if values else 0


def unexplained_seconds(startup: dict) -> float:
    return sum(s.get("criticalSeconds", 0) for s in startup.get("steps", []) if s["kind"] == "wait.unexplained")


@dataclass
class End:
    """One end of a reported step against the true one, in milliseconds. A late report has a positive offset."""

    pod: str
    kind: str
    subject: str
    side: str
    offset: float
    uncertainty: float
    source: str
    # Whether only what lies beyond the uncertainty counts as error.
    coarse: bool

    @property
    def overclaim(self) -> float:
        return max(0, abs(self.offset) - self.uncertainty)

    @property
    def error(self) -> float:
        return self.overclaim if self.coarse else abs(self.offset)

    def __str__(self) -> str:
        return f"{self.pod} {self.kind} {self.subject} {self.side}"


def share_within(ends: Sequence[End]) -> float:
    return sum(not end.overclaim for end in ends) / len(ends) if ends else 1


def claim(step: dict) -> tuple[str, str, str]:
    """The kind, subject and outcome that the truth must hold for this reported step."""
    kind, subject, reason = step["kind"], step.get("subject", ""), step.get("reason")
    if reason == "interrupted" or "end" not in step:
        return kind, subject, "begun"
    if step["outcome"] != "error":
        return kind, subject, "ok"
    # A container that exits under a probe is reported as that probe's failure.
    return "run" if kind in PROBES and reason != "probe_failed" else kind, subject, "error"


def pair_up(true: list[Step], reported: list[dict]) -> Iterator[tuple[Step | None, dict | None]]:
    """The nearest in time first, so that one lost attempt does not shift the others. None stands for no partner."""

    def distance(step: Step, given: dict) -> float:
        return abs(instant(given["end"]) - step.end) if step.end else UNDATED_DISTANCE

    candidates = sorted(
        (distance(step, given), not step.required, one, other)
        for one, step in enumerate(true)
        for other, given in enumerate(reported)
        if step.longest is None or length(given) <= step.longest + NOTABLE_QUEUE
    )
    single_true, single_reported = dict(enumerate(true)), dict(enumerate(reported))
    for _, _, one, other in candidates:
        if one in single_true and other in single_reported:
            yield single_true.pop(one), single_reported.pop(other)
    yield from ((step, None) for step in single_true.values())
    yield from ((None, given) for given in single_reported.values())


@dataclass
class Verdict:
    """What is wrong is listed as `POD KIND SUBJECT`, and sometimes why."""

    # Counts an end that only the API shows with what lies beyond its uncertainty, as a busy node calls for.
    trusts_api_uncertainty: bool = False
    steps: int = 0
    missing: list[str] = field(default_factory=list)
    invented: list[str] = field(default_factory=list)
    ends: list[End] = field(default_factory=list)
    uncertainties: list[float] = field(default_factory=list)
    seconds: float = 0
    unexplained: float = 0

    def add(self, pod: str, truth: Sequence[Step], startup: dict, coarse_kinds: Collection[str] = ()) -> None:
        """Judges a pod's first startup. Errors of the coarse kinds count only beyond their uncertainty."""
        true, reported = defaultdict(list), defaultdict(list)
        for step in truth:
            true[step.kind, step.subject, str(step.outcome)].append(step)
        for given in startup.get("steps", []):
            if given["kind"] in JUDGED_WAITS or not given["kind"].startswith("wait."):
                reported[claim(given)].append(given)
        # A back-off that is cut short needs the same failure as one that ends.
        true |= {(kind, subject, "begun"): each for (kind, subject, _), each in true.items() if kind == "wait.backoff"}
        for key in dict.fromkeys([*true, *reported]):
            kind, subject, outcome = key
            label = f"{pod} {kind} {subject}"
            if outcome == "ok":
                self.add_successes(pod, true[key], reported[key], kind in coarse_kinds)
            elif outcome == "error":
                self.add_failures(label, true[key], reported[key])
            elif not true[key]:
                self.invented.append(f"{label}: it never began")
        self.seconds += sum(step.get("criticalSeconds", 0) for step in startup.get("steps", []))
        self.unexplained += unexplained_seconds(startup)

    def add_successes(self, pod: str, true: list[Step], reported: list[dict], coarse: bool) -> None:
        for step, given in pair_up(true, reported):
            self.steps += bool(step and step.required)
            if step and given:
                self.add_ends(pod, step, given, coarse)
            elif given:
                took = f"{length(given):.3f} s"
                self.invented.append(f"{pod} {given['kind']} {given.get('subject', '')}: {took} that did not happen")
            elif step and step.required:
                self.missing.append(f"{pod} {step.kind} {step.subject}")

    def add_ends(self, pod: str, step: Step, given: dict, coarse: bool) -> None:
        uncertainty, source = given.get("uncertaintySeconds", 0) * 1000, given.get("source", "")
        if step.end:
            self.uncertainties.append(uncertainty)
        for side, time in (("start", step.start), ("end", step.end)):
            if time:
                offset = (instant(given[side]) - time) * 1000
                lenient = coarse or (self.trusts_api_uncertainty and side == "end" and source == "pods")
                self.ends.append(End(pod, step.kind, step.subject, side, offset, uncertainty, source, lenient))

    def add_failures(self, label: str, true: list[Step], reported: list[dict]) -> None:
        """An agent may see fewer attempts than were made, but never more."""
        count = sum(max(1, given.get("count", 1)) for given in reported)
        if count > len(true):
            reasons = ", ".join(sorted({given.get("reason", "") for given in reported}))
            self.invented.append(f"{label}: {count} failures ({reasons}) where there were {len(true)}")
        if any(step.required for step in true):
            self.steps += 1
            if not count:
                self.missing.append(f"{label}: its failure")

    @property
    def errors(self) -> list[tuple[float, str]]:
        return [(end.error, str(end)) for end in self.ends]

    @property
    def overclaims(self) -> list[tuple[float, str]]:
        return [(end.overclaim, str(end)) for end in self.ends]

    def error(self, share: float) -> float:
        return percentile([end.error for end in self.ends], share)

    def overclaim(self, share: float) -> float:
        return percentile([end.overclaim for end in self.ends], share)

    @property
    def median_error(self) -> float:
        """Infinite if there were steps to time and none was reported."""
        return statistics.median([end.error for end in self.ends] or [math.inf if self.steps else 0])

    @property
    def within(self) -> float:
        return share_within(self.ends)

    @property
    def median_uncertainty(self) -> float:
        return statistics.median(self.uncertainties or [0])

    @property
    def unexplained_share(self) -> float:
        return self.unexplained / self.seconds if self.seconds else 0

    def __str__(self) -> str:
        return (
            f"{self.steps - len(self.missing)}/{self.steps} steps, "
            f"error median {self.median_error:.1f} ms, p95 {self.error(0.95):.1f} ms, max {self.error(1):.1f} ms; "
            f"{len(self.invented)} invented; {self.within:.1%} of ends within their uncertainty, "
            f"whose median is {self.median_uncertainty:.1f} ms; "
            f"beyond it p95 {self.overclaim(0.95):.1f} ms, max {self.overclaim(1):.1f} ms; "
            f"{self.unexplained_share:.1%} of the time unexplained"
        )
