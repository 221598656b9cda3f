"""Time the broker beside acpx on the same minimal agent, and print a Markdown table."""

import argparse
import platform
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.case import Case, Contender
from benchmarks.cases import all_cases
from benchmarks.measure import Bench
from benchmarks.report import Comparison, hardware, markdown
from benchmarks.studies import all_studies


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--runs", type=_count, default=11, help="timed runs of each side (default: 11)")
    parser.add_argument("--memory-runs", type=_count, default=3, help="sampled runs of each side (default: 3)")
    parser.add_argument("word", nargs="?", default="", help="run only the cases with this in their name")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("memory is measured as PSS, which only Linux reports")
    cases = [case for case in all_cases() if options.word.lower() in case.name.lower()]
    studies = {name: study for name, study in all_studies().items() if options.word.lower() in name.lower()}
    if not (cases or studies):
        parser.error(f"no case has {options.word!r} in its name")

    with tempfile.TemporaryDirectory(prefix="acp-broker-benchmark-") as root:
        bench = Bench(Path(root), options.tools)
        results = [row for case in cases for row in _compare(bench, case, options.runs, options.memory_runs)]
        for name, study in studies.items():
            print(f"Measuring: {name}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=root) as own:
                results += study(Bench(Path(own), options.tools), options.runs)
        print(markdown(results))
        print(
            f"\nMedian (least to most) of {options.runs} timed and {options.memory_runs} sampled runs. {hardware()}.\n"
            f"acp-broker {bench.version('acp-broker')} on Python {platform.python_version()}, "
            f"acpx {bench.version('acpx')} on Node {bench.version('node')}."
        )


def _compare(bench: Bench, case: Case, runs: int, memory_runs: int) -> list[Comparison]:
    print(f"Measuring: {case.name}", file=sys.stderr)
    _interleave(bench.seconds, case, 1)  # fills the caches
    seconds = _interleave(bench.seconds, case, min(runs, case.most_runs))
    megabytes = _interleave(bench.peak_megabytes, case, min(memory_runs, case.most_runs))
    return [
        Comparison(case.name, "wall time, s", ".3f", *seconds, case.time_target),
        Comparison(case.name, "peak PSS, MB", ".0f", *megabytes, case.memory_target),
    ]


def _interleave(measure: Callable[[Contender], float], case: Case, runs: int) -> tuple[list[float], list[float]]:
    """The sides take turns, so that other load on the machine falls on both."""
    pairs = [(measure(case.ours), measure(case.theirs)) for _ in range(runs)]
    return [ours for ours, _ in pairs], [theirs for _, theirs in pairs]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("should be a whole number, 1 or more")
    return int(text)


if __name__ == "__main__":
    main()
