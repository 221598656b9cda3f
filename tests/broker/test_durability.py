"""Brokers that are killed at any moment, and disks that fill up."""

import json
import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest

from tests.support import ACP_BROKER, wait_until

KILLS = int(os.environ.get("ACP_BROKER_KILLS", "20"))
# A long test starts afresh this often, or the checkout would grow until every kill came before the agents start.
KILLS_EACH = 20
FILES_EACH = 30


def started_by(lab):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("ACP_BROKER_HOME") == str(lab.state):
                found.append(process)
    return found


@pytest.mark.slow
@pytest.mark.timeout(260)
@pytest.mark.parametrize("seed", range(0, KILLS, KILLS_EACH))
def test_brokers_killed_at_random_moments(lab, seed):
    lab.repository()
    chance = random.Random(seed)
    write = f"n=$(basename $PWD)-$$; mkdir $n; for i in $(seq {FILES_EACH}); do echo $i > $n/$i; done"
    agent = lab.agent({"leave_child": "setsid"}, {"run": write}, {"say": "Done."})
    accepted, span = set(), None
    for _ in range(KILLS_EACH + 1):
        client = lab.serve()
        client.call("list")
        began = time.monotonic()
        waiting = client.begin("spawn_many", tasks=[{"goal": "Go", "agent": agent}] * 3)
        if span is None:
            # One round is left alone, to learn how long the moments to choose from last.
            client.call("wait", ids=[run["id"] for run in client.response(waiting)["result"]["runs"]])
            span = time.monotonic() - began
        else:
            time.sleep(chance.uniform(0, span))
        client.process.kill()
        client.process.wait()
        accepted |= {run["id"] for message in client.rest() for run in message.get("result", {}).get("runs", ())}
        wait_until(lambda: not started_by(lab), patience=5)
        runs = lab.cli_json("ps", "--limit", "10000")
        assert accepted <= {run["id"] for run in runs}
        assert {run["status"] for run in runs} <= {"completed", "interrupted"}
        merged = [folder for folder in lab.workspace.iterdir() if folder.name != ".git"]
        assert {len(list(folder.iterdir())) for folder in merged} == {FILES_EACH}
        assert {run["id"] for run in runs if run["status"] == "completed"} <= {folder.name[:8] for folder in merged}
    assert "interrupted" in {run["status"] for run in runs}
    with closing(sqlite3.connect(lab.state / "runs.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    for branch in lab.cli_json("prune")["unmerged"]:
        assert lab.cli("apply", branch.rpartition("/")[2]).returncode == 0
    assert lab.git("branch", "--list", "acp-broker/*") == ""


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_full_disk_gives_a_clear_error(lab, when):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    lab.state.mkdir()
    fill = f"cat /dev/zero > {lab.state}/filler 2>/dev/null"
    agent = lab.agent({"run": fill}, {"say": "x" * 100_000}, {"hang": True}, pid_file="pids")
    script = f'mount -t tmpfs -o size=1m none {lab.state}; {fill if when == "before" else ":"}; exec "$@"'
    command = [*namespace, "sh", "-c", script, "sh", *ACP_BROKER, "run", "-a", agent, "--json", "Go"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert "disk is full" in done.stderr or "No space left" in done.stderr
    if when == "during":
        assert (json.loads(done.stdout)["error"]["kind"], lab.survivors()) == ("storage", [])
