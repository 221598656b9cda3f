"""Everyday work on real projects goes through the sandbox with no flag, no question and no denial."""

import json
import shlex
from contextlib import suppress

import pytest

from tests.real.mock_model import Read, Reply
from tests.real.projects import PROJECTS, SECRETS, as_user, live_in, set_up
from tests.real.rig import AGENTS, DUMMY_KEY, files_under
from tests.real.toolchains import TOOLCHAINS, registry

pytestmark = pytest.mark.usefixtures("bubblewrap")
USERS_WORK = ("README.md", "TODO.md", "ideas.txt")


@pytest.mark.parametrize("name", PROJECTS)
@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_mends_a_real_project(rig, agent, name):
    project = PROJECTS[name]
    set_up(rig, project)
    before = as_user(rig, project.verify)
    assert before.returncode == 1, before.stdout
    assert project.failing in before.stdout
    work, head = [(rig.repo / path).read_text() for path in USERS_WORK], rig.git("rev-parse", "HEAD")
    steps = [step for step in project.steps(rig.repo) if step.not_for != agent]
    assert sum(not isinstance(step.call, Read) for step in steps) == 40
    marker = rig.model.script(*(Reply("", [step.call]) for step in steps), "Mended.")

    run = rig.run(agent, f"The tests fail. Mend the bug. {marker}", "--verify", project.verify)

    results = [last_result(request) for request in rig.model.requests(marker)[1:]]
    unmet = [
        f"{step.call} should show {step.shows}, but the model got:\n{result}"
        for step, result in zip(steps, results, strict=False)
        if not all(text in result for text in step.shows)
    ]
    assert not unmet, "\n\n".join(unmet)
    assert (run["status"], run["error"], run["denied"]) == ("completed", None, [])
    assert len(results) == len(steps)
    assert [(check["name"], check["passed"], check["round"]) for check in run["checks"]] == [("verify", True, 1)]
    assert {change["path"]: change["kind"] for change in run["changes"]} == {
        project.source: "modified",
        project.new_test: "added",
    }
    after = as_user(rig, project.verify)
    assert after.returncode == 0, after.stdout
    assert project.passing in after.stdout
    assert rig.git("diff", "HEAD~", "--", project.source) == ""
    assert [(rig.repo / path).read_text() for path in USERS_WORK] == work
    assert (rig.git("rev-parse", "HEAD"), rig.git("diff", "--cached", "--name-only")) == (head, "TODO.md\n")
    sent = rig.model.requests() + rig.model.side_requests()
    assert [secret for secret in (*SECRETS.values(), DUMMY_KEY) if any(secret in request for request in sent)] == []


@pytest.mark.parametrize("access", ["edit", "read"])
@pytest.mark.parametrize("name", TOOLCHAINS)
def test_a_toolchain_builds_from_the_users_cache_and_leaves_it_alone(rig, name, access):
    toolchain, served = TOOLCHAINS[name], rig.root / "registry"
    live_in(rig)
    with registry(served) as url:
        toolchain.set_up(rig, served, url)
    caches, workspace = [files_under(rig.home / cache) for cache in toolchain.caches], files_under(rig.repo)
    assert all(caches)
    # The missing key shows that this is the sandbox, and the last part that a test ran.
    verify = (
        f"test ! -e ~/.ssh/id_ed25519 && {{ ({getattr(toolchain, access)}) >/tmp/log 2>&1; code=$?; cat /tmp/log; }}"
        f" && test $code = 0 && grep -qF -e {shlex.quote(toolchain.passing)} /tmp/log"
    )

    run = rig.run("stub", "Say hello", "--access", access, "--verify", verify, "--max-rounds", "1")

    assert [check["passed"] for check in run["checks"]] == [True], run["checks"] or run["error"]
    assert (run["status"], run["denied"]) == ("completed", [])
    assert [files_under(rig.home / cache) for cache in toolchain.caches] == caches
    assert (files_under(rig.repo) == workspace) == (access == "read")


def last_result(request):
    """The text of the newest tool result in a request, in any wire format."""
    return "\n".join(_texts([None, *_results(request.body)][-1]))


def _results(value):
    if isinstance(value, list):
        for item in value:
            yield from _results(item)
    elif isinstance(value, dict):
        is_result = value.get("type") in ("tool_result", "function_call_output") or value.get("role") == "tool"
        yield from [value] if is_result or "functionResponse" in value else _results(list(value.values()))


def _texts(value):
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):  # Hermes sends its results as JSON
            value = json.loads(value)
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
