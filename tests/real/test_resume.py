import json

import pytest

from tests.real.mock_model import Reply, Shell, Write
from tests.support import wait_until


@pytest.mark.timeout(120)
@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode", "hermes"])
def test_after_the_broker_is_killed_mid_tool(rig, agent):
    marker = rig.model.script(
        Reply("The password is swordfish.", [Shell("cat README.md")]),
        Reply("Waiting now.", [Shell("sleep 61")]),
        Reply("", [Write("a.txt")]),
        Reply("", [Shell("touch b.txt")]),
        "Resumed.",
    )
    client = rig.serve()
    run_id = client.call("spawn", goal=marker, agent=agent, access="read")["id"]
    wait_until(lambda: ["sleep", "61"] in rig.commands())
    client.process.kill()
    assert rig.cli("wait", run_id).returncode == 1
    assert rig.commands() == []
    run = json.loads(rig.cli("resume", run_id, "--json").stdout)
    assert (run["status"], run["summary"], run["changes"]) == ("completed", "Resumed.", [])
    assert "swordfish" in rig.model.requests()[2]
    assert "edit" in [denial["kind"] for denial in run["denied"]]


@pytest.mark.parametrize("agent", ["claude", "opencode"])
def test_a_resumed_run_has_only_its_own_cost(rig, agent):
    marker = rig.model.script("One.", Reply("", [Shell("ls")]), "Two.", "Three.")
    runs = [rig.run(agent, marker)]
    for _ in range(2):
        runs.append(json.loads(rig.cli("resume", runs[-1]["id"], "--json").stdout))
    first, second, third = (run["usage"]["cost_usd"] for run in runs)
    assert first > 0
    assert (second, third) == pytest.approx((2 * first, first))
