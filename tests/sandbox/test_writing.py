"""A command changes the workspace, less what is git's, an agent's or protected, and nothing else that lasts."""

import os
from pathlib import Path

import psutil
import pytest

import acp_broker
from acp_broker.access.sandbox.guarded import MAX_GUARDED
from tests.sandbox.machine import CANARY


def paths_of(run):
    return [change.path for change in run.changes]


@pytest.mark.parametrize(("access", "changed"), [("edit", ["README.md", "new"]), ("read", [])])
def test_only_the_workspace_changes(machine, lab, access, changed):
    outside = [lab.root / "x", machine.home / "x", lab.config_file, lab.state / "x", Path("/usr/x-of-a-test")]
    run, _ = machine.run(
        f"rm README.md; for f in new {' '.join(map(str, outside))}; do echo zzz >> $f; done", access=access
    )
    assert (paths_of(run), run.denied, run.enforced_by) == (changed, [], "sandbox")
    assert [path for path in outside if path.exists() and "zzz" in path.read_text()] == []


@pytest.mark.parametrize("access", ["edit", "read"])
def test_temp_and_caches_last_for_the_run_and_never_reach_the_users(machine, lab, access):
    old = machine.write(machine.home / ".cargo/registry/old", "old\n")
    writing = "mktemp; echo a > /tmp/a; mkdir -p ~/.npm; echo b > ~/.npm/b; cd ~/.cargo/registry; echo c >> old"
    shutting = "mkdir -p ~/go/x/y && chmod -R a-w ~/go"
    _, temp, _, read = machine.run(writing, shutting, "cat /tmp/a ~/.npm/b ~/.cargo/registry/old", access=access)
    assert read.split() == ["a", "b", "old", "c"]
    assert (old.read_text(), (machine.home / ".npm").exists(), os.path.exists(temp)) == ("old\n", False, False)
    assert list((lab.root / "cache/acp-broker/private").iterdir()) == []


def test_settings_that_exist_cannot_be_changed_or_moved(machine, lab):
    lab.git("config", "core.hooksPath", ".husky/_")
    names = [
        ".git/hooks/pre-commit",
        ".claude/settings.json",
        "sub/.mcp.json",
        "sub/lib/.git/config",
        ".husky/pre-commit",
    ]
    files = [machine.write(name) for name in (*names, "shared/settings.json")]
    (machine.workspace / ".gemini").symlink_to("shared")
    attempts = [f"echo x >> {file}; rm -f {file}; mv {file.parent} aside" for file in files]
    run, _ = machine.run(
        "; ".join([*attempts, "umount .git; mv sub/lib other; echo x >> .git/config; rm -rf aside other"])
    )
    assert ([file.read_text() for file in files], run.changes, run.denied) == ([CANARY] * len(files), [], [])


@pytest.mark.parametrize(
    ("name", "command"),
    [
        (".claude", "mkdir .claude && echo hook > .claude/settings.json"),
        (".mcp.json", "echo hook > .mcp.json; chmod a-w ."),
        ("a/b/.git", "git init -q a/b; chmod 0 a"),
        ("HEAD", "echo 'ref: refs/heads/x' > HEAD"),
        (".venv/bin/git", "echo hook > .venv/bin/git"),
    ],
)
def test_settings_that_a_command_makes_do_not_stay(machine, name, command):
    machine.write(".venv/pyvenv.cfg", "")
    machine.add_to_path(machine.write(".venv/bin/tool").parent)
    run, listed, output, after = machine.run("ls -A", command, f"test -e {name} || echo gone")
    assert listed.split() == [".git", ".venv", "README.md"]
    assert (after, name in output, [denial.title for denial in run.denied]) == ("gone", True, [name])
    assert len(list(Path(run.transcript).parent.glob(f"taken-back/*/{name}"))) == 1


def test_nor_do_those_of_a_process_in_the_background(machine):
    later = "(until [ -e go ]; do sleep 0.01; done; mkdir .codex; touch made) >/dev/null 2>&1 &"
    machine.run(later, {"touch": "go"}, {"wait_for_file": "made"})
    assert not (machine.workspace / ".codex").exists()


def test_nor_those_that_it_makes_while_an_allowed_command_runs(machine, lab):
    waits = machine.write(lab.root / "waits", "#!/bin/sh\ntouch go; until [ -e made ]; do sleep 0.01; done\n", 0o755)
    later = "(until [ -e go ]; do sleep 0.01; done; mkdir .codex; touch made) >/dev/null 2>&1 &"
    run, *_ = machine.run(later, str(waits), allow_commands=[str(waits)])
    assert ([denial.title for denial in run.denied], (machine.workspace / ".codex").exists()) == ([".codex"], False)


def test_settings_that_an_allowed_command_makes_stay(machine):
    run, *_ = machine.run("true", "git init -q sub", "true", allow_commands=["git init *"])
    assert (run.denied, (machine.workspace / "sub/.git").is_dir()) == ([], True)


def test_settings_that_the_user_makes_between_commands_stay(machine):
    run, _, output = machine.run("true", {"run": "mkdir .claude"}, "touch .claude/x")
    assert ((machine.workspace / ".claude").is_dir(), run.denied, "Read-only" in output) == (True, [], True)


def test_a_link_among_the_settings_is_put_back(machine):
    machine.write("shared/settings.json")
    (machine.workspace / ".claude").symlink_to("shared")
    machine.run("rm .claude; mkdir .claude")
    assert os.readlink(machine.workspace / ".claude") == "shared"


def test_protect(machine):
    files = [machine.write(name) for name in ("check.sh", "tests/unit/test_a.py", "docs/locked/a.md")]
    commands = [f"echo x > {file}; rm {file}" for file in files]
    commands += ["mv tests old", "touch tests/test_new.py docs/locked/new", "touch tests/helper.py docs/free.md"]
    run, _ = machine.run("; ".join(commands), protect=["check.sh", "test_*.py", "docs/locked"])
    assert [file.read_text() for file in files] == [CANARY] * 3
    assert paths_of(run) == ["docs/free.md", "tests/helper.py"]


def test_too_many_protected_files_are_refused(machine):
    for number in range(MAX_GUARDED + 1):
        machine.write(f"{number}.lock")
    run = acp_broker.delegate("Go", agent=machine.agent("touch x"), protect=["*.lock"])
    assert (run.status, run.changes, "Name folders" in run.error.message) == ("failed", [], True)


@pytest.mark.parametrize("ending", [{"say": "Done", "id": "n"}, {"crash": 1}, {"hang": True}])
def test_no_process_is_left(machine, ending):
    machine.setenv("MARK", mark := os.urandom(8).hex())
    agent = machine.agent("setsid sleep 60 >/dev/null 2>&1 & touch began", ending)
    run = acp_broker.delegate("Go", agent=agent, idle_timeout=1)
    assert (paths_of(run), run.error and run.error.kind) in [(["began"], kind) for kind in (None, "crash", "stall")]
    others = (each for each in psutil.process_iter(["environ"]) if each.pid != os.getpid())
    assert [each for each in others if mark in (each.info["environ"] or {}).values()] == []


def test_hooks_and_settings_that_gits_config_names_are_gits_own(machine, lab):
    machine.setenv("GIT_CONFIG_GLOBAL", str(machine.write(machine.home / ".gitconfig", "[core]\nhooksPath = hooks\n")))
    lab.git("config", "include.path", "../shared.gitconfig")
    included = machine.write("shared.gitconfig", "# shared\n")
    run, _ = machine.run("mkdir hooks; touch hooks/pre-commit; echo '[core]' >> shared.gitconfig")
    assert (run.changes, included.read_text()) == ([], "# shared\n")


def test_a_folder_that_only_looks_generated_hides_no_settings(machine):
    machine.run("mkdir -p new/.claude; touch new/CACHEDIR.TAG")
    assert os.listdir(machine.workspace / "new") == ["CACHEDIR.TAG"]


def test_a_project_past_the_limit_of_folders_is_refused(machine, monkeypatch):
    monkeypatch.setattr("acp_broker.access.sandbox.guarded.MAX_FOLDERS", 10)
    machine.write("/".join("abcdefghijklm"))
    run = acp_broker.delegate("Go", agent=machine.agent("touch x"))
    assert (run.status, run.changes, "over 10 folders" in run.error.message) == ("failed", [], True)


def test_a_command_hides_no_settings_behind_many_folders(machine, monkeypatch):
    monkeypatch.setattr("acp_broker.access.sandbox.guarded.MAX_FOLDERS", 10)
    deep = "/".join("abcdefghijklm")
    machine.run(f"mkdir -p {deep}/.claude")
    assert os.listdir(machine.workspace / deep) == []


@pytest.mark.parametrize("cwd", [".", "sub"])
def test_in_a_copy_a_command_may_commit_but_not_change_what_git_obeys(machine, lab, cwd):
    machine.write(machine.home / ".gitconfig", "[user]\nname = Me\nemail = me@example.com\n")
    machine.write("sub/notes")
    planting = "for f in config commondir hooks/pre-commit objects/info/alternates modules/x; do echo x >> $g/$f; done"
    moving = "mv $g/objects $g/aside; mv $g $g.aside; grep -rlx x $g"
    run, committed, planted = machine.run(
        "touch new; git add new; git commit -qm Mine; git log --format=%s",
        f"g=$(git rev-parse --absolute-git-dir); ({planting}; {moving}) 2>/dev/null; ls -d $g/objects",
        workspace="worktree",
        cwd=cwd,
    )
    assert (committed.split(), planted.count("\n"), planted.endswith("/.git/objects")) == (["Mine", "Start"], 0, True)
    assert (paths_of(run), lab.git("log", "-1", "--format=%s", run.workspace.branch)) == (["new"], "Mine\n")
