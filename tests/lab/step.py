"""One entry of a pod's true timeline."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["ok", "error", "begun"]


@dataclass
class Step:
    """One attempt. An end is None where the logs do not date it, and then only the step's existence is judged.

    `begun` says nothing of how an attempt ended: it accounts for a step that is reported as interrupted or running.
    """

    kind: str
    subject: str
    start: float | None = None
    end: float | None = None
    outcome: Outcome = "ok"
    # An agent must report a required step, and may report any other.
    required: bool = True
    # The most that it can have lasted, for a short step that need not be reported.
    longest: float | None = None


def optional(kind: str, subject: str = "", outcome: Outcome = "ok") -> Step:
    return Step(kind, subject, outcome=outcome, required=False)


def begun(kind: str, subject: str = "") -> Step:
    return optional(kind, subject, "begun")


def failure(kind: str, subject: str = "") -> Step:
    return Step(kind, subject, outcome="error")
