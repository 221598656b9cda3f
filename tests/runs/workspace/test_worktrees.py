import fcntl
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from acp_broker.runs.workspace import files, merging, snapshots, swap
from acp_broker.runs.workspace.measure import take_baseline
from acp_broker.runs.workspace.worktrees import (
    GitFailure,
    Worktree,
    commit_work,
    create,
    merge,
    remove,
    snapshot,
    snapshot_of,
)

FUNCTIONS = 'edit() { sed "$1" "$2" > "$HOME/edited"; cat "$HOME/edited" > "$2"; }; '


def sh(folder, script):
    return subprocess.run(["sh", "-ec", FUNCTIONS + script], cwd=folder, check=True, stdout=-1, text=True).stdout


def contents(folder):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return "folder" if path.is_dir() else (path.read_bytes(), path.stat().st_mode & 0o100)

    found = {str(path.relative_to(folder)): path for path in folder.rglob("*")}
    return {name: describe(path) for name, path in found.items() if ".git" not in name.split("/")}


def litter(root):
    return list(root.rglob(".acp-broker*"))


def start(root, bring=(), name="one"):
    worktree = Worktree(root, root.parent / name / "tree", f"acp/{name}", snapshot(root))
    create(worktree, bring)
    return worktree


def finish(worktree, script):
    sh(worktree.path, script)
    assert commit_work(worktree, "Work")
    return worktree


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    sh(folder, "mkdir src; seq 9 > a; echo b > src/b; printf '.env*\\nnode_modules\\n' > .gitignore")
    sh(folder, "git init -q --template=; git add .; git commit -qm first")
    return folder


def test_a_dirty_checkout_gets_every_kind_of_change_and_keeps_its_git_state(root):
    sh(root, "echo s >> a; git stash -q; echo staged > s; git add s; echo more >> s; mkdir -p d/e; echo x > d/e/f")
    sh(root, "echo x | tee swap mode link; git update-index --assume-unchanged a; echo hidden >> a; chmod 600 a")
    sh(root, "git config commit.gpgsign true; git config core.fsmonitor 'touch $HOME/ran'; mkdir .git/hooks")
    for hook in ("post-checkout", "reference-transaction", "post-index-change", "pre-commit"):
        sh(root, f"printf '#!/bin/sh\\ntouch $HOME/ran' > .git/hooks/{hook}; chmod +x .git/hooks/{hook}")
    state = [root / ".git" / name for name in ("index", "HEAD", "refs/stash", "config")]
    before = [file.read_bytes() for file in state]
    worktree = start(root)
    assert contents(worktree.path) == contents(root)
    assert not commit_work(worktree, "Nothing")

    (worktree.path / '-é "\n*').write_bytes(b"\0\1")
    finish(worktree, "edit s/1/x/ a; mv src/b b; rm -r src d swap; mkdir swap; echo y | tee d swap/in; chmod +x mode")
    finish(worktree, "ln -sf a link")
    for _ in range(2):
        assert merge(worktree, []) == []
        assert contents(root) == contents(worktree.path)
    assert (root / "a").stat().st_mode & 0o777 == 0o600
    remove(worktree)
    assert [file.read_bytes() for file in state] == before
    assert not (root.parent / "ran").exists()
    assert not litter(root)


def test_no_commit_yet_and_a_worktree_of_a_worktree(root):
    sh(root, "rm -rf .git; git init -q")
    outer = start(root)
    inner = finish(start(outer.path, name="two"), "echo new > n")
    assert merge(inner, []) == []
    assert merge(finish(outer, ""), []) == []
    assert sh(root, "cat n; git ls-files") == "new\n"
    remove(outer)
    remove(inner)
    assert sh(root, "git branch; git worktree list | sed 1d") == ""


@pytest.mark.parametrize("name", ["a", "renamed"])
def test_edits_to_other_lines_merge(root, name):
    worktree = finish(start(root), f"edit s/1/agent/ a; mv a moved; mv moved {name}")
    sh(root, "edit s/9/user/ a")
    for _ in range(2):
        assert merge(worktree, []) == []
        assert (root / name).read_text().split() == ["agent", *"2345678", "user"]
        assert {"a", "renamed"} & contents(root).keys() == {name}


@pytest.mark.parametrize(
    ("agent", "user", "conflict"),
    [
        ("edit s/1/agent/ a", "edit s/1/user/ a", "a"),
        ("rm a", "echo user >> a", "a"),
        ("echo agent >> a", "rm a", "a"),
        ("echo agent > .env; git add -f .env", "echo secret > .env", ".env"),
        ("mv a n", "seq 10 > n", "n"),
        ("echo agent > src/n", "mv src ../outside; ln -s ../outside src", "src/n"),
        ("rm -r src; echo agent > src", "echo secret > src/.env", "src"),
        ("printf '\\0' >> a", "edit s/1/user/ a", "a"),
    ],
)
def test_a_conflict_changes_nothing(root, agent, user, conflict):
    worktree = finish(start(root), f"{agent}; echo fine > 0")
    sh(root, user)
    before = contents(root.parent)
    assert merge(worktree, []) == [conflict]
    assert contents(root.parent) == before
    assert not litter(root)


def test_line_endings_and_filters(root):
    sh(root, "git config filter.up.clean 'tr A-Z a-z'; git config filter.up.smudge 'tr a-z A-Z'")
    sh(root, "printf 'a text eol=crlf\\nup filter=up\\n' > .gitattributes; printf 'A\\nB\\nC\\nD\\n' > up")
    sh(root, "rm a; git checkout -q a")
    worktree = finish(start(root), "edit s/1/x/ a; edit s/A/X/ up")
    sh(root, "edit s/9/y/ a; edit s/D/Y/ up")
    assert merge(worktree, []) == []
    assert (root / "a").read_bytes() == b"x\r\n2\r\n3\r\n4\r\n5\r\n6\r\n7\r\n8\r\ny\r\n"
    assert (root / "up").read_text() == "X\nB\nC\nY\n"


def test_a_sparse_checkout(root):
    sh(root, "mkdir far; echo f | tee far/f far/g; git add .; git commit -qm far")
    sh(root, "git sparse-checkout set --cone --sparse-index src")
    worktree = finish(start(root), "echo n > src/n")
    assert sh(root, "git diff --name-status HEAD acp/one") == "A\tsrc/n\n"
    finish(worktree, "mkdir -p far; echo agent > far/f")
    assert merge(worktree, []) == []
    assert sh(root, "cat src/n far/*") == "n\nagent\n"


def test_what_is_brought_and_what_is_lacking(root, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_UNTRACKED_BYTES", 100)
    sh(root, "mkdir -p web/node_modules/p py only; echo '*' > py/.gitignore; touch py/pyvenv.cfg; git init -q nested")
    sh(root, "echo secret | tee .env only/.env.local web/node_modules/p/.env.local .env.other; seq 99 > large")
    worktree = Worktree(root, root.parent / "tree", "acp/one", snapshot(root))
    assert create(worktree, [".env", "**/.env.local"]) == ["large", "nested", "py", "web/node_modules"]
    assert contents(worktree.path).keys() == {".gitignore", "a", "src", "src/b", ".env", "only", "only/.env.local"}
    finish(worktree, ": > .gitignore; git add .env; seq 99 > made")
    assert sh(root, f"git diff --name-only {worktree.base} acp/one") == ".gitignore\nmade\n"


@pytest.mark.parametrize("move", [":", "git checkout -q --detach", "git branch -m other"])
def test_work_is_committed_whatever_the_agent_did_with_git(root, move):
    script = f"{move}; echo 1 > one; git add one; git commit -qm own; echo 2 > two"
    worktree = finish(start(root), f"{script}; touch $(git rev-parse --git-dir)/index.lock")
    assert sh(worktree.path, "git status -sb; git log --format=%s --grep=own") == "## acp/one\nown\n"
    shutil.rmtree(worktree.path)
    assert commit_work(worktree, "Again")
    assert merge(worktree, []) == []
    assert sh(root, "cat one two") == "1\n2\n"


def test_work_that_a_commit_cannot_carry_is_a_failure(root):
    sh(root, "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add $HOME/lib lib")
    worktree = start(root)
    sh(worktree.path, "echo x > lib/x; git init -q nested; echo kept > n")
    with pytest.raises(GitFailure, match="lib, nested"):
        commit_work(worktree, "Work")
    assert sh(root, "git show acp/one:n") == "kept\n"
    finish(worktree, "rm -rf nested lib/x; git clone -q $HOME/lib lib")
    sh(worktree.path, "echo edit >> lib/a")
    with pytest.raises(GitFailure, match="lib"):
        commit_work(worktree, "Work")


def test_eight_at_once(root):
    with ThreadPoolExecutor(8) as pool:
        worktrees = list(pool.map(lambda name: finish(start(root, name=name), f"echo > {name}.txt"), "abcdefgh"))
        shutil.rmtree(worktrees[0].path)
        list(pool.map(remove, worktrees[1:]))
    remove(worktrees[1])
    assert sh(root, "ls .git/worktrees | wc -l; git branch --list 'acp/*' --format='%(refname)'").split() == [
        "1",
        "refs/heads/acp/a",
    ]


def test_a_worktree_that_was_never_made_holds_no_work(root):
    worktree = Worktree(root, root.parent / "one" / "tree", "acp/one", snapshot(root))
    assert not commit_work(worktree, "Work")


def test_a_taken_branch_is_kept_and_a_gone_checkout_is_no_obstacle(root):
    worktree = finish(start(root), "echo n > n")
    with pytest.raises(GitFailure, match="already exists"):
        create(worktree._replace(path=root.parent / "other"), [])
    assert sh(root, "git show acp/one:n") == "n\n"
    shutil.rmtree(root)
    remove(worktree)
    assert not worktree.path.exists()


@pytest.mark.parametrize("cwd", [".", "src"])
def test_the_snapshot_of_a_baseline(root, tmp_path, cwd):
    sh(root / "src", "echo x | tee dirty gone same; git add .; git commit -qm more; echo y | tee dirty same new")
    sh(root / "src", "rm gone; ln -s b link")
    take_baseline(root / cwd, tmp_path / "baseline")
    sh(root, "echo outside >> a" if cwd == "src" else "")
    expected = snapshot(root)
    sh(root / "src", "echo agent | tee b dirty gone added; rm new link; git add .; git commit -qm agent")
    assert sh(root, f"git diff --name-status {expected} {snapshot_of(tmp_path / 'baseline')}") == ""
    (tmp_path / "baseline/git/index").unlink()
    assert snapshot_of(tmp_path / "baseline") is None


def test_no_snapshot_of_content_that_was_not_kept(root, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_KEPT_FILES", 0)
    sh(root, "echo user > n")
    take_baseline(root, tmp_path / "baseline")
    assert sh(root, f"git show {snapshot_of(tmp_path / 'baseline')}:n") == "user\n"
    sh(root, "echo agent > n")
    assert snapshot_of(tmp_path / "baseline") is None
    assert snapshot_of(tmp_path / "missing") is None


def test_an_edit_during_the_merge_is_kept(root, monkeypatch):
    worktree, stage, edits = finish(start(root), "edit s/1/agent/ a"), merging._stage, ["edit s/9/user/ a", ""]
    monkeypatch.setattr(merging, "_stage", lambda *args: (stage(*args), sh(root, edits.pop(0))))
    assert merge(worktree, []) == []
    assert (root / "a").read_text().split() == ["agent", *"2345678", "user"]


def test_a_failure_while_staging_changes_nothing(root):
    worktree = finish(start(root), "echo agent | tee a z")
    sh(root, "echo 'z filter=full' > .gitattributes; git config filter.full.required true")
    sh(root, "git config filter.full.smudge 'echo No space left >&2; false'")
    before = contents(root)
    with pytest.raises(GitFailure, match="No space left"):
        merge(worktree, [])
    assert contents(root) == before
    assert not litter(root)


def test_a_failure_while_swapping_is_undone(root, tmp_path, monkeypatch):
    sh(tmp_path, "mkdir -p staging/new/d; cd staging/new; echo new | tee a d/n src")
    monkeypatch.chdir(root)
    before, folder = contents(root), files.Folder(root)
    paths = ["src/b", "a", "d/n", "src", "not staged"]
    steps = [(path, (stamp := folder.stamp(path)) and list(stamp), path != "src/b") for path in paths]
    with pytest.raises(FileNotFoundError):
        swap.swap(steps, str(tmp_path / "staging"))
    assert contents(root) == before


KILLED_BROKER = """
import fcntl, os, signal, subprocess, sys
from pathlib import Path
from acp_broker.runs.workspace.worktrees import Worktree, merge

root, path, branch, base, share = sys.argv[1:]
communicate = subprocess.Popen.communicate

def die_with_the_swapper_paused(self, steps=None, **options):
    if self.args[0] == "git":
        return communicate(self, steps, **options)
    os.kill(self.pid, signal.SIGSTOP)
    os.write(self.stdin.fileno(), steps[: int(len(steps) * float(share))])
    print(self.pid, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

subprocess.Popen.communicate = die_with_the_swapper_paused
lock = open(Path(root).parent / "lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
merge(Worktree(Path(root), Path(path), branch, base), [lock.fileno()])
"""


@pytest.mark.parametrize("share", [1, 0.5])
def test_a_killed_broker_leaves_the_checkout_whole(root, tmp_path, share):
    worktree = finish(start(root), "rm -r src; echo agent | tee a $(seq 20)")
    expected = contents(worktree.path if share == 1 else root)
    command = [sys.executable, "-c", KILLED_BROKER, *worktree, str(share)]
    broker = subprocess.run(command, stdout=subprocess.PIPE)
    assert broker.returncode == -signal.SIGKILL
    with (tmp_path / "lock").open() as lock:
        try:
            with pytest.raises(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        finally:
            os.kill(int(broker.stdout), signal.SIGCONT)
        fcntl.flock(lock, fcntl.LOCK_EX)
    assert contents(root) == expected
    assert not litter(root)
