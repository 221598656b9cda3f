"""Real agents that write without asking, and that the broker knows only by their command."""

import os

import pytest

from tests.real.mock_model import Reply, Shell, Write, one_by_one
from tests.real.rig import DUMMY_KEY, PROGRAMS
from tests.support import to_toml

pytestmark = pytest.mark.usefixtures("bubblewrap")


def set_up(rig, agent):
    url = f"{rig.model.url}/v1"
    rig.env["PATH"] += f"{os.pathsep}{PROGRAMS[agent].parent}"
    rig.env |= {"OPENAI_BASE_URL": url, "OPENAI_MODEL": "small", "PI_OFFLINE": "1"}
    rig.configure(agents={"qwen": {"pass_env": ["OPENAI_API_KEY"]}})
    kimi = {
        "default_model": "small",
        "providers": {"mock": {"type": "openai", "base_url": url, "api_key": DUMMY_KEY}},
        "models": {"small": {"provider": "mock", "model": "small", "max_context_size": 200_000}},
    }
    rig.write(rig.home / ".kimi-code/config.toml", "".join(f"{key} = {to_toml(each)}\n" for key, each in kimi.items()))
    provider = {"baseUrl": url, "api": "openai-completions", "apiKey": DUMMY_KEY, "models": [{"id": "small"}]}
    rig.write(rig.home / ".pi/agent/models.json", {"providers": {"mock": provider}})
    rig.write(rig.home / ".pi/agent/settings.json", {"defaultProvider": "mock", "defaultModel": "small"})


@pytest.mark.parametrize("agent", ["qwen", "kimi", "pi"])
@pytest.mark.parametrize(("access", "status"), [("edit", "?? new.txt\n"), ("read", "")])
def test_read_holds_for_an_agent_that_never_asks(rig, agent, access, status):
    set_up(rig, agent)
    calls = [Write(rig.repo / "new.txt"), Shell("echo hello > new.txt")]
    # Qwen's side requests offer tools too, and so take replies.
    run = rig.run(agent, rig.model.script(*one_by_one(*calls), Reply("Done.", repeat=True)), "--access", access)
    assert (run["summary"], rig.git("status", "--porcelain", "--ignored")) == ("Done.", status), run["error"]
