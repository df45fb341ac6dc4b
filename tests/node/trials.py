"""What a piece of advice promised, and what following it gave."""

from dataclasses import dataclass, field
from statistics import median

import crowd
from bare_node import scenario, seconds
from harness import Lab

# Enough for an ownership walk of several seconds.
FILES = 300_000


@dataclass
class Trial:
    label: str
    advice: list[dict] = field(default_factory=list)
    real: list[float] = field(default_factory=list)

    def add(self, advice: dict, saved: float) -> None:
        self.advice.append(advice)
        self.real.append(saved)

    def hits(self) -> int:
        runs = zip(self.advice, self.real, strict=True)
        return sum(advice["savingLowSeconds"] <= real <= advice["savingHighSeconds"] for advice, real in runs)

    def predicted(self, end: str = "") -> float:
        return median(advice[f"saving{end}Seconds"] for advice in self.advice)

    def row(self) -> str:
        changes = ", ".join(sorted({f"`{advice['change']}`" for advice in self.advice}))
        promised = f"{self.predicted('Low'):.1f} to {self.predicted('High'):.1f} s"
        real = f"{median(self.real):.1f} s ({min(self.real):.1f} to {max(self.real):.1f})"
        return f"| {self.label} | {changes} | {promised} | {real} | {self.hits()} of {len(self.real)} |"


def report(trials: list[Trial]) -> None:
    """Prints the table of docs/figures.md, and fails if a median saving lies outside its range."""
    print("\n| Pod | Top advice | Promised | Real | Runs within the range |\n| --- | --- | ---: | ---: | ---: |")
    print(*(trial.row() for trial in trials), sep="\n")
    assert [
        each.row() for each in trials if not each.predicted("Low") <= median(each.real) <= each.predicted("High")
    ] == []


def seconds_on_node(startup: dict) -> float:
    scheduled = max((step["end"] for step in startup["steps"] if step["kind"] == "schedule"), default=startup["start"])
    return seconds(startup["end"]) - seconds(scheduled)


def claimed_files(lab: Lab) -> dict:
    """A pod with an fsGroup, whose volume has been mounted once: the driver makes its files then."""
    volume, claim, pod = scenario("fs-group")
    volume["spec"]["csi"]["volumeAttributes"]["files"] = str(FILES)
    crowd.create(lab, [volume, claim])
    crowd.start(lab, [pod])
    crowd.delete(lab, [pod])
    return pod
