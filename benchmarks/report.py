"""The figures, as Markdown."""

import os
import platform
import re
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil


class Comparison(NamedTuple):
    case: str
    measure: str
    form: str
    ours: list[float]
    theirs: list[float]
    target: float | None

    @property
    def ratio(self) -> float:
        return median(self.ours) / median(self.theirs)


def table(comparisons: list[Comparison]) -> str:
    rows = [["Case", "Measure", "acp-broker", "acpx", "Ratio", "Target"], ["---"] * 6, *map(_row, comparisons)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def hardware() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{named[1] if named else platform.machine()}, {cores} cores, {memory:.0f} GiB, Linux"


def _row(comparison: Comparison) -> list[str]:
    case, measure, form, ours, theirs, target = comparison
    verdict = "none" if target is None else f"{target:g}x, {'met' if comparison.ratio <= target else '**missed**'}"
    return [case, measure, _figure(ours, form), _figure(theirs, form), f"{comparison.ratio:.2f}x", verdict]


def _figure(samples: list[float], form: str) -> str:
    return f"{median(samples):{form}} ({min(samples):{form}} to {max(samples):{form}})"
