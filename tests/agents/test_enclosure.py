"""The bubblewrap launcher, with the stub as the agent."""

import os
import uuid

import psutil
import pytest

import acp_broker
from acp_broker.access.sandbox.bubblewrap import fault as sandbox_fault

SANDBOXED = {"launcher": "bubblewrap"}


@pytest.fixture(autouse=True)
def bubblewrap(lab, monkeypatch):
    if fault := sandbox_fault():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(fault)
    monkeypatch.setenv("HOME", str(lab.folder("home")))


def output_of(lab, command, *, profile=None, flags=None, **fields):
    steps = [{"run": f"({command}) 2>/dev/null; echo end", "ask": True}, {"say": "{output}", "id": "m"}]
    profile = {**SANDBOXED, "env": {"ACP_BROKER_STUB_LOG": os.devnull}, **(profile or {})}
    run = acp_broker.delegate("Go", agent=lab.agent(*steps, profile=profile, **flags or {}), **fields)
    assert (run.status, run.denied, run.enforced_by) == ("completed", [], "sandbox"), run.error
    return run.summary.split()[:-1]


def written(lab, paths, **options):
    """Those of `paths` that a command in the sandbox changes, as seen from outside."""
    output_of(lab, "; ".join(f"echo changed >> {path}" for path in paths), **options)
    return [path for path in paths if path.exists() and "changed" in path.read_text()]


@pytest.mark.parametrize("access", ["edit", "full"])
def test_any_command_runs_and_writes_only_to_the_workspace(lab, access):
    lab.repository(**{".mcp.json": "{}"})
    inside = lab.workspace / "a.txt"
    (lab.workspace / "link").symlink_to(lab.folder("elsewhere"))
    others = [lab.root / "x", lab.root / "home/x", lab.config_file, lab.workspace / "link/x", lab.state / "x"]
    others += [lab.workspace / ".git/config", lab.workspace / ".git/hooks/x", lab.workspace / ".mcp.json"]
    assert written(lab, [inside, *others], access=access) == [inside]


def test_read_has_a_read_only_workspace(lab):
    lab.repository(**{"a.txt": "one\n"})
    assert output_of(lab, "cat a.txt; rm a.txt; touch b.txt", access="read") == ["one"]
    assert lab.git("status", "--porcelain") == ""


def test_a_subfolder_does_not_open_the_rest_of_its_checkout(lab):
    lab.repository()
    (lab.workspace / "sub").mkdir()
    paths = [lab.workspace / "sub/a", lab.workspace / "b"]
    assert written(lab, paths, cwd=str(lab.workspace / "sub")) == paths[:1]


def test_git_cannot_be_moved_aside(lab):
    lab.repository()
    assert output_of(lab, "mv .git old || echo held; git log --format=%s") == ["held", "Start"]


def test_the_temp_folder_is_private_and_goes_with_the_run(lab):
    name = f"/tmp/{uuid.uuid4().hex}"
    own, *rest = output_of(lab, f"mktemp; touch {name} && echo made")
    assert (own.startswith(str(lab.root / "cache")), rest) == (True, ["made"])
    assert not os.path.exists(own)
    assert not os.path.exists(name)


def test_the_agents_own_state_is_writable_but_not_its_settings(lab):
    own = lab.root / "home/.claude"
    paths = [own / "history", own / "settings.json", own / "hooks/x", lab.root / "home/.bashrc"]
    assert written(lab, paths, profile={"extends": "claude"}, flags={"modes": ["default"]}) == paths[:1]


def test_the_brokers_state_and_other_runs_private_folders_are_out_of_sight(lab):
    lab.delegate({"say": "An earlier run"})
    other = lab.root / "cache/acp-broker/private/other"
    other.mkdir(parents=True)
    assert list(lab.state.iterdir())
    assert output_of(lab, f"ls -A {lab.state}; ls -d {other}") == []


def test_a_link_in_the_workspace_does_not_bring_the_brokers_state_into_sight(lab):
    run = lab.delegate({"say": "An earlier run"})
    (lab.workspace / ".claude").symlink_to(os.path.dirname(run.transcript))
    assert output_of(lab, "ls -A .claude/") == []


@pytest.mark.parametrize("ending", [{"say": "Done"}, {"crash": 1}, {"hang": True}])
def test_no_process_is_left(lab, ending):
    mark = uuid.uuid4().hex
    children = [{"leave_child": how} for how in ("plain", "setsid", "double_fork")]
    profile = {**SANDBOXED, "env": {"MARK": mark, "ACP_BROKER_STUB_LOG": os.devnull}}
    agent = lab.agent(*children, {"write": "began"}, ending, profile=profile, ignore_sigterm=True)
    run = acp_broker.delegate("Go", agent=agent, idle_timeout=1)
    assert [change.path for change in run.changes] == ["began"]
    assert [each for each in psutil.process_iter(["environ"]) if mark in (each.info["environ"] or {}).values()] == []


def test_without_bubblewrap_the_launcher_is_refused(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(lab.folder("empty")))
    with pytest.raises(acp_broker.InvalidInput, match=r"bwrap is not on PATH.*apt install bubblewrap"):
        acp_broker.delegate("Go", agent=lab.agent({"say": "Hi"}, profile=SANDBOXED))
