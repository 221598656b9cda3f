"""Whatever the provider does, the run ends soon with the right status, kind and hint."""

import pytest

from tests.real.mock_model import Reply
from tests.real.rig import AGENTS, checked
from tests.support import wait_until

pytestmark = pytest.mark.parametrize("agent", AGENTS)

LOGINS = {
    "claude": "claude auth login",
    "codex": "codex login",
    "gemini": "GEMINI_API_KEY",
    "opencode": "opencode auth login",
    "hermes": "hermes setup",
}
SOON = {"retry-after-ms": 10}


def test_provider_errors_and_silence(rig, agent):
    """The runs start at once in one fresh home, so this also shows that copies of an agent do not clash."""
    cases = [
        (Reply("Unsupported parameter", status=400, repeat=True), "failed", "provider", "provider settings"),
        (Reply("Incorrect API key provided", status=401, repeat=True), "failed", "auth", LOGINS[agent]),
        (Reply("Rate limit reached", status=429, headers=SOON, repeat=True), "failed", "quota", "limit to reset"),
        (Reply("The server had an error", status=500, headers=SOON, repeat=True), "failed", "provider", "again later"),
        (Reply(hang=True, repeat=True), "timed_out", "stall", "idle_timeout"),
    ]
    client = rig.serve()
    markers = [rig.model.script(reply) for reply, *_ in cases]
    ids = [
        client.call("spawn", goal=marker, agent=agent, access="read", idle_timeout=20 if reply.hang else 300)["id"]
        for marker, (reply, *_) in zip(markers, cases, strict=True)
    ]
    wait_until(lambda: all(run["error"] for run in client.call("wait", ids=ids, timeout=5)["runs"]), patience=120)
    runs = [checked(run) for run in client.call("wait", ids=ids)["runs"]]
    errors = [run["error"] for run in runs]
    assert [(run["status"], run["error"]["kind"]) for run in runs] == [case[1:3] for case in cases], errors
    assert [error for error, (*_, hint) in zip(errors, cases, strict=True) if hint not in error["hint"]] == []
    assert [run["summary"] for run in runs] == [None] * len(cases)
    assert all(map(rig.model.requests, markers))


def test_no_key(rig, agent):
    rig.log_out()
    if agent == "hermes":
        (rig.home / ".hermes/config.yaml").unlink()
    # As a provider answers a request without a key, for an agent that sends one all the same.
    marker = rig.model.script(Reply("You didn't provide an API key.", status=401, repeat=True))
    run = rig.run(agent, marker, "--timeout", "60")
    assert (run["status"], run["error"]["kind"]) == ("failed", "auth"), run["error"]
    assert LOGINS[agent] in run["error"]["hint"]
