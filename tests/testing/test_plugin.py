"""The plugin in a pytest of its own, as a user's project has it."""

import shlex
import subprocess
import sys

from tests.support import is_alive, wait_until

PYTEST = [sys.executable, "-m", "pytest", "-W", "error", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", "-rA"]

SUITE = """
import os, pathlib, subprocess, sys

def test_nothing_heavy_is_loaded():
    assert {name for name in sys.modules if name.startswith(("acp_broker", "pydantic", "psutil"))} == {
        "acp_broker", "acp_broker.testing", "acp_broker.testing.plugin"
    }

def test_the_users_config_is_ignored(monkeypatch, stub_agent, broker):
    monkeypatch.setenv("PATH", os.defpath)
    stub_agent("claude", [{"say": "Hi"}])
    assert broker.delegate("Go").summary == "Hi"

def test_the_environment_is_put_back():
    assert "acp-broker-stand-ins" not in os.environ["PATH"]
    assert os.environ["ACP_BROKER_CONFIG"].endswith("broken.toml")

def test_unmet(stub_agent, broker):
    stub_agent("claude", [{"expect": "prompt", "contains": "apples"}])
    broker.delegate("Buy pears")

def test_leak(broker_kit):
    broker_kit.leak_patience = 0
    subprocess.run("sleep 30 >/dev/null 2>&1 & echo $! > leaked", shell=True)
"""

NESTED = """
def test_is_no_child_of_the_run_around_it(stub_agent, broker, tmp_path):
    stub_agent("claude", [{"say": "Hi"}])
    run = broker.delegate("Go", cwd=tmp_path, access="full", role="orchestrator")
    assert (run.summary, run.parent, run.depth) == ("Hi", None, 1)
"""


def test_a_users_suite(lab, monkeypatch):
    (lab.workspace / "test_it.py").write_text(SUITE)
    (lab.root / "broken.toml").write_text("not toml")
    monkeypatch.setenv("ACP_BROKER_CONFIG", str(lab.root / "broken.toml"))
    report = subprocess.run([*PYTEST, f"--basetemp={lab.root}/tmp"], stdout=subprocess.PIPE, text=True).stdout
    leaked = int((lab.workspace / "leaked").read_text())
    assert "1 failed, 4 passed, 1 error" in report, report
    assert "FAILED test_it.py::test_unmet" in report
    assert all(words in report for words in ("the prompt contains 'apples'", "Buy pears", f"leaked process {leaked}"))
    wait_until(lambda: not is_alive(leaked), patience=5)


def test_a_suite_that_an_agent_runs_inside_a_run(lab):
    (lab.workspace / "test_it.py").write_text(NESTED)
    run = lab.delegate({"run": shlex.join([*PYTEST, f"--basetemp={lab.root}/tmp"])}, {"say": "{output}"})
    assert "1 passed" in run.summary, run.summary
