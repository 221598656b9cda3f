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
    """If there are none, `target` is the most that ours may be."""
    target: float | None
    beside: str = "acpx"


class Table(NamedTuple):
    """Figures that are no comparison of two."""

    rows: list[list[str]]


def markdown(results: list[Comparison | Table]) -> str:
    compared = [_row(result) for result in results if isinstance(result, Comparison)]
    tables = [[["Case", "Measure", "acp-broker", "Beside", "Ratio", "Target"], *compared]] if compared else []
    tables += [result.rows for result in results if isinstance(result, Table)]
    lines = ([head, ["---"] * len(head), *rows] for head, *rows in tables)
    return "\n\n".join("\n".join(f"| {' | '.join(row)} |" for row in table) for table in lines)


def hardware() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{named[1] if named else platform.machine()}, {cores} cores, {memory:.0f} GiB, Linux"


def _row(comparison: Comparison) -> list[str]:
    case, measure, form, ours, theirs, target, beside = comparison
    judged = median(ours) / median(theirs) if theirs else median(ours)
    unit = "x" if theirs else ""
    verdict = "none" if target is None else f"{target:g}{unit}, {'met' if judged <= target else '**missed**'}"
    other = [f"{beside}: {_figure(theirs, form)}", f"{judged:.2f}x"] if theirs else ["", ""]
    return [case, measure, _figure(ours, form), *other, verdict]


def _figure(samples: list[float], form: str) -> str:
    spread = f" ({min(samples):{form}} to {max(samples):{form}})" if len(samples) > 1 else ""
    return f"{median(samples):{form}}{spread}"
