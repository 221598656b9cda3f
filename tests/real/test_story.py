"""Hand out five edits, go away, look in from another terminal, correct one, approve a command, come back."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from acp_broker.access.decision import OUTSIDE_MARK
from tests.real.mock_model import Reply, Shell, Write
from tests.support import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "parallel_edits.py"


@pytest.mark.timeout(180)
def test_five_edits_come_back_merged_and_verified(rig):
    rig.write("shared.txt", "".join(f"line {number}\n" for number in range(30)))
    thinking = threading.Event()
    edit = "sed -i 's/^line {0}$/edit {0}/' shared.txt".format
    goals = [
        rig.model.script(Reply("", [Shell(f"{OUTSIDE_MARK}\n{edit(2)}")]), "Edited, with approval."),
        rig.model.script(Reply("", [Shell(edit(12))]), "Edited."),
        rig.model.script(Reply("Thinking it over.", gate=thinking), Reply("", [Write("steered.txt")]), "Corrected."),
        rig.model.script(Reply("", [Shell(edit(22))]), "Edited."),
        rig.model.script(Reply("", [Write("broken.txt", "x\n")]), "Done.", Reply("", [Write("mended.txt")]), "Mended."),
    ]
    verify = "test ! -e broken.txt || test -e mended.txt"
    command = [sys.executable, EXAMPLE, "--verify", verify, *goals]
    with subprocess.Popen(command, cwd=rig.repo, env=rig.env, stdout=subprocess.PIPE, text=True) as parent:
        try:

            def runs(*flags):
                return {
                    run["goal"]: run for run in json.loads(rig.cli("ps", "--label", "edits", "--json", *flags).stdout)
                }

            rig.model.wait_for(marker=goals[2]).held.wait()
            assert rig.cli("steer", runs()[goals[2]]["id"], "Call it steered.txt").stdout == "injected\n"
            thinking.set()
            asking = wait_until(lambda: runs("--status", "waiting").get(goals[0]))
            assert asking["question"]["detail"].endswith(edit(2))
            rig.cli("answer", asking["id"], "allow")
            report, _ = parent.communicate()
        finally:
            parent.terminate()
    assert parent.returncode == 0, report
    assert "Call it steered.txt" in rig.model.requests(goals[2])[-1]
    assert (rig.repo / "shared.txt").read_text().count("edit") == 3
    assert rig.git("status", "--short").split()[1::2] == ["broken.txt", "mended.txt", "shared.txt", "steered.txt"]
    assert {run["agent"] for run in runs().values()} == {"claude", "codex"}
    last_checks = [run["checks"][-1] for run in runs().values()]
    assert [check["passed"] for check in last_checks] == [True] * 5
    # Work that meets an unchanged checkout is not verified twice.
    assert {check["name"] for check in last_checks} - {"verify"} == {"verify_merged"}
    assert rig.git("branch", "--list", "acp-broker/*") == ""
