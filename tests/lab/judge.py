"""Scores a startups document against a saved truth, with no lab. See README.md."""

import argparse
import json
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from step import Step
from verdict import End, Verdict, length, percentile, share_within


def add_limits(parser: argparse.ArgumentParser, p95_ms: float, max_ms: float) -> None:
    parser.add_argument("--median-ms", type=float, default=10)
    parser.add_argument("--p95-ms", type=float, default=p95_ms)
    parser.add_argument("--max-ms", type=float, default=max_ms)
    parser.add_argument("--within", type=float, default=0, metavar="SHARE", help="of ends, within their uncertainty")
    parser.add_argument("--median-uncertainty-ms", type=float, default=math.inf)
    parser.add_argument("--coarse", action="store_true", help="judge only reported times, within their uncertainty")
    parser.add_argument("--by-kind", action="store_true", help="print a table of errors for each kind and end")
    parser.add_argument("--worst", type=int, default=10, metavar="N", help="how many overclaims to print")


def broken_sums(name: str, startup: dict) -> Iterator[str]:
    steps = startup.get("steps", [])
    if abs(sum(s.get("criticalSeconds", 0) for s in steps) - length(startup)) > 0.001:
        yield f"{name}: the critical path does not add up to the startup"
    if any(not 0 <= s.get("criticalSeconds", 0) <= length(s) + 0.001 for s in steps):
        yield f"{name}: a step's share of the critical path is outside the step"


def broken_limits(verdict: Verdict, limits: argparse.Namespace, coarse: bool) -> Iterator[str]:
    ceilings = [
        ("median error", verdict.median_error, limits.median_ms),
        ("p95 error", verdict.error(0.95), limits.p95_ms),
        ("largest error", verdict.error(1), limits.max_ms),
        ("median uncertainty", verdict.median_uncertainty, math.inf if coarse else limits.median_uncertainty_ms),
    ]
    yield from (f"the {what} is {value:.1f} ms, over {most:g}" for what, value, most in ceilings if value > most)
    if verdict.within < limits.within:
        yield f"{verdict.within:.1%} of ends are within their uncertainty, under {limits.within:.1%}"


def table(ends: list[End]) -> Iterator[str]:
    groups = defaultdict(list)
    for end in ends:
        groups[end.kind, end.side].append(end)
    shares = (0, 0.05, 0.25, 0.5, 0.75, 0.95, 1)
    heads = "".join(f"{head:>9}" for head in ("min", "p5", "p25", "p50", "p75", "p95", "max", "±median", "within"))
    yield f"{'reported - true, in ms':22}{'ends':>6}{heads}"
    for (kind, side), group in sorted(groups.items()):
        offsets = "".join(f"{percentile([end.offset for end in group], share):9.1f}" for share in shares)
        uncertainty = statistics.median(end.uncertainty for end in group)
        yield f"{kind:16} {side:5}{len(group):6}{offsets}{uncertainty:9.1f}{share_within(group):9.1%}"


def report(verdict: Verdict, wrong: list[str], limits: argparse.Namespace, coarse: bool, label: str = "") -> bool:
    """Prints the verdict, with the label before each line, and says whether it passes."""
    worst = sorted((end for end in verdict.ends if end.overclaim), key=lambda end: -end.overclaim)[: limits.worst]
    faults = [f"MISSING {step}" for step in verdict.missing if not coarse]
    faults += [f"INVENTED {step}" for step in verdict.invented]
    faults += [*wrong, *broken_limits(verdict, limits, coarse)]
    for line in (
        *(table(verdict.ends) if limits.by_kind else ()),
        *(f"overclaim {end}: {end.offset:+.1f} ms, admits {end.uncertainty:.1f} ({end.source})" for end in worst),
        *faults,
        f"{verdict}; {len(wrong)} wrong causes",
    ):
        print(label + line)
    return not faults


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth", type=Path, help="from score.py --truth or reference.py --saved")
    parser.add_argument("startups", type=argparse.FileType(), help="from podspan replay -o json or the API; - is stdin")
    add_limits(parser, p95_ms=math.inf, max_ms=math.inf)
    options = parser.parse_args(arguments)
    with options.startups as document:
        startups: list[dict] = json.load(document)["startups"]
    verdict = Verdict()
    wrong: list[str] = []
    for key, steps in json.loads(options.truth.read_text()).items():
        name, _, uid = key.partition("/")
        truth = [Step(**step) for step in steps]
        startup = next((s for s in startups if s["pod"]["name"] == name and uid in ("", s["pod"]["uid"])), {})
        verdict.add(name, truth, startup, {step.kind for step in truth if options.coarse})
        wrong += broken_sums(name, startup) if startup.get("steps") else [f"{name}: it has no timeline"]
    return int(not report(verdict, wrong, options, options.coarse))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
