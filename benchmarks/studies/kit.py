"""The test kit. Its figures are taken inside pytest, by kit_in_pytest.py."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.measure import Bench
from benchmarks.report import Comparison, Table

_CHECKOUT = Path(__file__).parents[2]


def _kit(bench: Bench, runs: int) -> list[Comparison | Table]:
    report = bench.root / "report.xml"
    # The project's own settings need the dev extra.
    options = ["-c", "/dev/null", "-p", "no:cacheprovider", "-o", "junit_family=xunit1", f"--junitxml={report}"]
    pytest = [sys.executable, "-m", "pytest", *options, str(_CHECKOUT / "benchmarks/kit_in_pytest.py")]
    subprocess.run(pytest, cwd=_CHECKOUT, env=bench.env, stdout=sys.stderr)
    found = ElementTree.parse(report).iter("property")
    samples = {each.attrib["name"]: json.loads(each.attrib["value"]) for each in found}
    delegation, sdk = samples.pop("Stubbed delegation"), samples.pop("Minimal agent on the SDK")
    return [
        Comparison("Stubbed delegation in pytest", "wall time, ms", ".0f", delegation, [], 100),
        *(Comparison(name, "start, ms", ".0f", ours, sdk, 0.2, "Python SDK") for name, ours in samples.items()),
    ]


STUDIES = {"Test kit": _kit}
