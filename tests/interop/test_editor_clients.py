"""Clients that share no code with the broker drive `acp-broker acp`, whose stub lead uses the real MCP tools."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.interop.schema import official_schema
from tests.interop.tools import SDK, npm_file
from tests.support import ACP_BROKER, PATIENCE, is_alive, wait_until

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


@pytest.fixture
def command(lab):
    """The agent's command line. Afterwards, every frame that it sent to either side is held to the schema."""

    def delegating(agent):
        call = shlex.join([sys.executable, "-P", str(HERE / "delegate_tool.py"), str(lab.root), agent, "Help"])
        return [{"run": call}, {"say": "The child: {output}"}]

    schema, record = official_schema(), lab.root / "wire.jsonl"
    turns = {
        "GREET": [{"say": "Héllo 🌍"}],
        "WRITE": [{"write": "by-lead", "text": "", "title": "Write", "ask": True}],
        "DELEGATE": delegating(lab.agent({"run": "truncate -s0 by-child", "ask": True}, {"say": "Touched it."})),
        "STALL": delegating(
            lab.agent({"touch": "stalled"}, {"run": "truncate -s0 never", "ask": True}, {"hang": True})
        ),
        "AGAIN": [{"say": "Still here."}],
    }
    turns = [{"match": match, "steps": steps} for match, steps in turns.items()]
    lead = lab.agent(turns=turns, history=str(lab.folder("history")))
    yield [sys.executable, "-P", str(HERE / "tap.py"), str(record), *ACP_BROKER, "acp", "-a", lead]
    wire = [tuple(json.loads(line)) for line in record.read_text().splitlines()]
    assert schema.conversation_faults(wire, "agent") == []
    sent = [frame for frame in lab.received(lead) if "method" in frame]
    assert [fault for frame in sent for fault in schema.faults(frame, "client")] == []


def statuses(lab):
    return [run["status"] for run in lab.cli_json("ps")]


@pytest.mark.parametrize("sdk", ["python", "typescript"])
def test_a_client_on_an_official_sdk(lab, command, sdk):
    client = [sys.executable, "-P", HERE / "python_client.py"]
    if sdk == "typescript":
        client = [npm_file(".bin/node"), HERE / "typescript_client.mjs", npm_file(SDK)]
    done = subprocess.run([*client, *command], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert report["stopReasons"] == ["end_turn", "end_turn", "end_turn", "cancelled", "end_turn"]
    assert report["states"] == ["end_turn", "cancelled"]
    assert report["asked"][0] == "Write"
    assert "asks: truncate -s0 by-child" in report["asked"][1]
    assert report["said"].count("Héllo 🌍") == 2, "once live and once replayed"
    assert "Touched it." in report["said"].partition("The child:")[2]
    assert report["said"].endswith("Still here.")
    assert {"by-lead", "by-child"} <= set(os.listdir(lab.workspace))
    assert statuses(lab) == ["cancelled", "completed"]


@pytest.fixture
def acpx(lab, command, monkeypatch):
    monkeypatch.setenv("HOME", str(lab.folder("home")))
    return [npm_file(".bin/node"), npm_file(".bin/acpx"), "--agent", shlex.join(command), "--approve-all", "--ttl", "1"]


def test_acpx(lab, acpx):
    def run(*arguments):
        done = subprocess.run([*acpx, *arguments], capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("sessions", "new")
    try:
        assert "Héllo 🌍" in run("prompt", "GREET")
        run("prompt", "WRITE")
        assert "Touched it." in run("prompt", "DELEGATE").partition("The child:")[2]
        stalled = lab.start("prompt", "STALL", program=acpx, stdin=subprocess.DEVNULL)
        wait_until((lab.workspace / "stalled").exists)
        run("cancel")
        assert b"cancelled" in stalled.communicate()[0]
        wait_until(lambda: statuses(lab) == ["cancelled", "completed"])
        assert "Still here." in run("prompt", "AGAIN")
    finally:
        run("sessions", "close")
    assert {"by-lead", "by-child"} <= set(os.listdir(lab.workspace))
    methods = [json.loads(line)[1].get("method") for line in (lab.root / "wire.jsonl").read_text().splitlines()]
    assert {"session/load", "session/resume"} & set(methods)


def test_killing_the_editor_leaves_no_process(lab, acpx):
    editor = lab.start("exec", "STALL", program=acpx, stdin=subprocess.DEVNULL)
    wait_until((lab.workspace / "stalled").exists)
    tree = [process.pid for process in psutil.Process(editor.pid).children(recursive=True)]
    assert len(tree) >= 7
    editor.kill()
    wait_until(lambda: not any(map(is_alive, tree)), patience=5)
    assert statuses(lab) == ["interrupted"]
