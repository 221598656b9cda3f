import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_broker.access.decision import decide
from acp_broker.access.rights import Rights
from acp_broker.contract.events import Action

LEVELS = ("read", "edit", "full")


def level_needed(action, workspace, **rights):
    refusals = [decide(action, Rights(level, workspace, **rights)) for level in LEVELS]
    needed = LEVELS[refusals.index(None)]
    for refusal in filter(None, refusals):
        if refusal.allow_hosts or refusal.allow_paths:
            mended = Rights(
                "read", workspace, allow_hosts=refusal.allow_hosts, allow_paths=tuple(map(Path, refusal.allow_paths))
            )
            assert decide(action, mended) is None
        else:
            assert refusal.access == needed
    return needed


@pytest.mark.parametrize(
    ("kind", "paths", "level"),
    [
        ("think", "", "read"),
        ("read", "a.txt .git/config inner/c.py", "read"),
        ("search", ".", "read"),
        ("edit", "new/file.py .github/ci.yml .gitignore CLAUDE.md", "edit"),
        ("delete", "src", "edit"),
        ("move", "a.txt src/a.txt", "edit"),
        ("move", "a.txt ../a.txt", "full"),
        ("delete", ".", "full"),
        ("delete", "../entry", "full"),
        *[(kind, "", "full") for kind in ("read", "search", "edit", "execute")],
        *[(kind, "a.txt", "full") for kind in ("fetch", "switch_mode", "other", "novel")],
        *[
            (kind, path, "full")
            for kind in ("read", "edit")
            for path in (
                "../ws2/x",
                "~/x",
                "leak",
                "dangling",
                "loop/../leak",
                "inner/../../secret",
                "a\0",
                "a/" * 3000,
            )
        ],
        *[
            ("edit", path, "full")
            for path in (
                *(".git", "src/.GIT/hooks/x", "gitlink/config", ".Claude/settings.json", ".mcp.json"),
                *("opencode.jsonc", ".aider.conf.yml", ".gemini/settings.json", "shared-settings/settings.json"),
            )
        ],
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_level_needed(workspace, kind, paths, level):
    assert level_needed(Action(kind, "", paths=tuple(paths.split())), workspace) == level


@pytest.mark.parametrize("kind", ["other", "execute", "read", "think"])
def test_only_the_tasks_mcp_servers_come_with_edit(workspace, kind):
    action = Action(kind, "", mcp_server="docs")
    assert level_needed(action, workspace, mcp_servers=("docs",)) == "edit"
    assert level_needed(action, workspace, mcp_servers=("other",)) == "full"


def test_a_workspace_reached_through_a_link_has_both_names(workspace, tmp_path):
    alias = tmp_path / "alias"
    alias.symlink_to(workspace)
    assert level_needed(Action("edit", "", paths=(f"{alias}/x", f"{workspace}/x", "x")), alias) == "edit"


def test_a_sandbox_frees_commands_only(workspace):
    assert level_needed(Action("execute", "", "rm $(x)"), workspace, sandboxed=True) == "read"
    assert level_needed(Action("edit", "", paths=("../x",)), workspace, sandboxed=True) == "full"


def test_a_command_labelled_as_a_read_is_judged_as_a_command(workspace):
    assert decide(Action("read", "", "cat a.txt; rm x", paths=("a.txt",)), Rights("read", workspace))


NAMES = [".", "..", "ws", "src", "deep", "out", "leak", "inner", "loop", "gitlink", ".git", "away", "a.txt", "config"]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(NAMES), min_size=1, max_size=4).map("/".join))
def test_an_allowed_path_opens_nothing_off_limits(workspace, path):
    level = level_needed(Action("edit", "", paths=(path,)), workspace)
    off_limits = [workspace.parent, workspace.parent / "secret", workspace / ".git", workspace / ".git/config"]
    if level == "edit" and os.path.exists(workspace / path):
        assert not any(place.samefile(workspace / path) for place in off_limits)
