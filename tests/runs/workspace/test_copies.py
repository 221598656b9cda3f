import fcntl
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from acp_broker.runs.workspace import files, ignored, merging, pool, swap
from acp_broker.runs.workspace.files import Unmeasurable
from acp_broker.runs.workspace.record import drop_record
from tests.support import needs_programs

FUNCTIONS = 'edit() { sed "$1" "$2" > "$HOME/edited"; cat "$HOME/edited" > "$2"; }; '


def sh(folder, script):
    return subprocess.run(["sh", "-ec", FUNCTIONS + script], cwd=folder, check=True, stdout=-1, text=True).stdout


def contents(folder):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return "folder" if path.is_dir() else (path.read_bytes(), path.stat().st_mode)

    found = {str(path.relative_to(folder)): path for path in folder.rglob("*")}
    return {name: describe(path) for name, path in found.items() if ".git" not in name.split("/")}


def litter(root):
    return list(root.rglob(".acp-broker*"))


def start(root, bring=(), name="one", home=None):
    (home := home or root.parent / "state").mkdir(exist_ok=True)
    copy = pool.take(root, home / "worktrees" / name, home / "copies" / name)
    copy.refresh(f"acp/{name}", bring)
    return copy


def finish(copy, script):
    sh(copy.path, script)
    assert changed(copy)
    return copy


def changed(copy):
    return [change.path for change in copy.look("").changes.files]


def merge(copy, locks):
    return merging.merge_into(copy.checkout, copy.look("").changes, locks)


def remove(copy):
    copy.look("")
    drop_record(copy.folder)
    pool.give_back(copy, 8)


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
    assert changed(worktree) == []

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


@pytest.mark.parametrize("name", ["a", "renamed"])
def test_edits_to_other_lines_merge(root, name):
    worktree = finish(start(root), f"edit s/1/agent/ a; mv a moved; mv moved {name}")
    sh(root, "edit s/9/user/ a")
    for _ in range(1 + (name == "a")):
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
    assert sh(worktree.path, "git status --short") == "?? src/n\n"
    finish(worktree, "mkdir -p far; echo agent > far/f")
    assert merge(worktree, []) == []
    assert sh(root, "cat src/n far/*") == "n\nagent\n"


@pytest.mark.parametrize("move", ["git mv a b", "git mv a b; edit s/9/user/ b; git commit -qam move", "mv a b"])
def test_an_edit_follows_the_users_move(root, move):
    copy = finish(start(root), "edit s/1/agent/ a")
    sh(root, f"sleep 0.02; {move}")
    assert (merge(copy, []), (root / "a").exists(), (root / "b").read_text()[:8]) == ([], False, "agent\n2\n")


@pytest.mark.parametrize(
    "setting",
    [
        "git config filter.f.clean 'grep -v ^OUT'; git config filter.f.smudge cat; echo '* filter=f' > .gitattributes",
        "git config core.autocrlf true",
        "echo '* text=auto' > .gitattributes",
        "git config core.filemode false",
    ],
)
def test_what_is_merged_has_the_same_bytes_and_modes(root, setting):
    sh(root, f"{setting}; echo OUT user >> a")
    script = r"echo OUT agent >> a; printf 'x\r\n' > dos; echo x > unix; chmod +x unix; (umask 077; echo x > key)"
    copy = finish(start(root), f"{script}; chmod 600 src/b; head -c 5000000 /dev/urandom > large")
    assert (merge(copy, []), contents(root)) == ([], contents(copy.path))


def test_only_what_is_ignored_and_too_large_is_left_out(root, monkeypatch):
    monkeypatch.setattr(ignored, "MAX_BYTES", 10_000)
    sh(root, "mkdir -p web/node_modules/p py .env.data; echo '*' > py/.gitignore; touch py/pyvenv.cfg")
    sh(root, "echo secret > .env; seq 9999 | tee large web/node_modules/p/f py/f .env.data/f .env.wanted")
    sh(root, "git init -q nested; echo x > nested/x; git worktree add -q linked")
    copy = start(root, [".env.w*"])
    lacking = {name.split("/")[0] for name in contents(root).keys() - contents(copy.path).keys()}
    assert (copy.record.left_out, lacking) == ([".env.data"], {".env.data", "linked"})


def test_what_git_ignores_is_named_and_not_merged(root):
    sh(root, "mkdir node_modules; echo 1 | tee node_modules/x .env notes .env.tracked; git add -f .env.tracked")
    script = "echo 2 | tee node_modules/x .env .env.new .env.added notes .env.tracked; git add -f .env.added"
    caches = "mkdir __pycache__ .pytest_cache; touch __pycache__/x .pytest_cache/CACHEDIR.TAG"
    copy = finish(start(root), f"{script}; {caches}; printf 'notes\\n__py*\\n.py*\\n' >> .gitignore")
    assert changed(copy) == [".env.added", ".env.tracked", ".gitignore", "notes"]
    assert copy.look("").left_behind == [".env", ".env.new", "node_modules/"]


def test_submodules_and_new_repositories_are_merged_as_files(root):
    sh(root, "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add $HOME/lib lib")
    before = sh(root / "lib", "git rev-parse HEAD; git branch")
    copy = finish(
        start(root), "git init -q app; echo 1 > app/f; cd lib; echo x >> a; git checkout -qb b; git commit -qam x"
    )
    assert (changed(copy), copy.look("").left_behind, merge(copy, [])) == (
        ["app/f", "lib/a"],
        ["app/.git", "lib/.git"],
        [],
    )
    assert sh(root / "lib", "git rev-parse HEAD; git branch; git status -s") == f"{before} M a\n"


@pytest.mark.parametrize(
    "tool",
    ["git lfs install --local; git lfs track data", "git-crypt init; echo 'data filter=git-crypt' > .gitattributes"],
)
@needs_programs("git-lfs", "git-crypt")
def test_lfs_and_git_crypt_work_in_a_copy(root, tool):
    sh(root, f"{tool}; echo plain > data; git add .; git commit -qm data")
    copy = start(root)
    assert sh(copy.path, "git status -s; rm data; git checkout -q data; cat data") == "plain\n"
    assert (merge(finish(copy, "echo more >> data; git commit -qam more"), []), sh(root, "cat data")) == (
        [],
        "plain\nmore\n",
    )


def test_no_git_command_in_a_copy_reaches_the_checkout(root):
    sh(root, "echo old >> a; git stash -q; git branch other; git tag v1; echo wip >> src/b; echo notes > notes")
    before = {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}
    script = "git stash -qu; git stash pop -q; ! git stash pop; git branch -qD other; git tag -d v1; git config a.b c"
    copy = finish(start(root), f"{script}; echo fix >> a; git commit -qam fix; git gc -q --prune=now")
    assert (changed(copy), {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}) == (["a"], before)


def test_a_copy_that_is_used_again_is_the_checkout_and_nothing_else(root):
    sh(root, "mkdir -p node_modules/p node_modules/q; echo 1 > node_modules/p/f; echo 2 > node_modules/q/f")
    used = start(root)
    kept = (used.path / ".gitignore").stat().st_ino
    script = "echo x >> node_modules/p/f; rm -r src; echo x > src; git init -q new; mkfifo pipe; chmod 0 node_modules/q"
    remove(finish(used, script))
    sh(root, "cd node_modules; mv p r; mv q p; mv r q; cd ..; rm a; mkdir a; echo x > a/f; chmod +x src/b")
    (idle,) = root.parent.glob("state/pool/*/*/tree")
    shutil.rmtree(idle / "node_modules/q")
    copy = start(root, name="two")
    assert (contents(copy.path), changed(copy), (copy.path / ".gitignore").stat().st_ino) == (contents(root), [], kept)
    assert sh(copy.path, "git status -s") == sh(root, "git status -s")


def test_paths_in_dependencies_lead_to_the_copy(root):
    sh(
        root,
        'mkdir -p .env/bin; touch .env/pyvenv.cfg; echo "$PWD/src:$PWD-other" | tee .env/x.pth own; ',
    )
    sh(root, "ln -s $PWD/a .env/a")
    for name in ("one", "two"):
        copy = start(root, name=name)
        expected = f"{copy.path}/src:{root}-other\n{root}/src:{root}-other\n{copy.path}/a\n"
        assert (sh(copy.path, "cat .env/x.pth own; readlink .env/a"), changed(copy)) == (expected, [])
        remove(copy)


def test_an_environment_that_was_made_through_a_link_leads_to_the_copy(root):
    sh(root, "ln -s work ../link; mkdir -p .env/bin; touch .env/pyvenv.cfg")
    sh(
        root,
        'echo "VIRTUAL_ENV=$HOME/link/.env" > .env/bin/activate; echo "#!$HOME/link/.env/bin/python" > .env/bin/pip',
    )
    copy = start(root)
    assert sh(copy.path, "cat .env/bin/pip") == f"#!{copy.path}/.env/bin/python\n"


def test_a_copy_of_a_copy_does_not_use_what_python_compiled_for_that(root):
    packages = ".env/lib/site-packages"
    sh(root, f"mkdir -p {packages}; touch .env/pyvenv.cfg; echo \"print('$PWD')\" > {packages}/finder.py")
    copy = start(root)
    for name in ("two", "six"):
        assert sh(copy.path / packages, f"env -i {sys.executable} -c 'import finder'") == f"{copy.path}\n"
        copy = start(copy.path, name=name, home=root.parent / "state")


def test_the_copys_own_path_is_never_merged(root):
    sh(root, "echo $PWD | tee src/tracked src/CMakeCache.txt; ln -s $PWD/a abs; echo x > ../shared; ln -s ../shared up")
    sh(root, "git add src/tracked abs up; git commit -qm more; sleep 0.03")
    copy = finish(start(root), "cat up >> src/tracked; echo x >> src/CMakeCache.txt; cp -a abs abs2; rm up")
    assert (merge(copy, []), sh(root, "cat src/tracked src/CM*; readlink abs2")) == (
        [],
        f"{root}\nx\n" * 2 + f"{root}/a\n",
    )


def test_a_submodule_that_only_the_agent_initialised_stays_empty(root):
    sh(
        root,
        "git clone -q . ../lib; git config --global protocol.file.allow always; git submodule -q add $HOME/lib lib",
    )
    sh(root, "git commit -qm lib; git submodule -q deinit lib")
    copy = finish(start(root), "git submodule -q update --init; echo x >> a")
    assert (changed(copy), copy.look("").left_behind) == (["a"], ["lib"])


def test_a_pooled_copy_gets_what_is_no_longer_too_large_and_its_folders_open(root, monkeypatch):
    monkeypatch.setattr(ignored, "MAX_BYTES", 100)
    sh(root, "seq 999 > .env.data")
    remove(finish(start(root), "touch new; chmod 555 src"))
    sh(root, "seq 2 > .env.data")
    copy = start(root)
    assert (contents(copy.path), (copy.path / "src").stat().st_mode) == (contents(root), (root / "src").stat().st_mode)


def test_a_moved_folder_a_touched_large_file_and_a_private_folder(root):
    sh(root, "head -c 5000000 /dev/zero > large; seq 9 > src/c; git add .; git commit -qm more; sleep 0.03")
    copy = finish(start(root), "echo x | tee -a large src/c; mkdir -m 700 private; touch private/key")
    sh(root, "touch large; git mv src lib")
    assert (merge(copy, []), sh(root, "tail -c 2 large; tail -1 lib/c")) == ([], "x\nx\n")
    assert (root / "private").stat().st_mode & 0o777 == 0o700


def test_a_write_through_a_hard_link_is_seen(root):
    copy = start(root)
    sh(copy.path, "sleep 0.03")
    assert changed(copy) == []
    assert changed(finish(copy, "ln src/b .env; echo x >> .env")) == ["src/b"]


def test_a_commit_that_ignores_less_keeps_the_dependencies_and_has_its_own_submodules(root):
    sh(root, "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add $HOME/lib lib")
    sh(
        root,
        "git commit -qm lib; git tag old; echo deps >> .gitignore; touch deps; cd lib; echo x >> a; git commit -qam x",
    )
    sh(root, "git commit -qam newer")
    copy = start(root)
    copy.check_out("old")
    assert (sh(copy.path, "tail -1 lib/a; ls deps"), changed(copy)) == ("9\ndeps\n", [])


def test_eight_at_once(root):
    for _ in range(2):
        with ThreadPoolExecutor(8) as threads:
            copies = list(threads.map(lambda name: finish(start(root, name=name), f"echo > {name}.txt"), "abcdefgh"))
            assert list(map(changed, copies)) == [[f"{name}.txt"] for name in "abcdefgh"]
            list(threads.map(remove, copies))
    assert len(list(root.parent.glob("state/pool/*/*"))) == 8


def test_an_edit_during_the_merge_is_kept(root, monkeypatch):
    worktree, stage, edits = finish(start(root), "edit s/1/agent/ a"), merging._stage, ["edit s/9/user/ a", ""]
    monkeypatch.setattr(merging, "_stage", lambda *args: (stage(*args), sh(root, edits.pop(0))))
    assert merge(worktree, []) == []
    assert (root / "a").read_text().split() == ["agent", *"2345678", "user"]


def test_a_failure_while_staging_changes_nothing(root, monkeypatch):
    copy, stage = finish(start(root), "echo agent > a; head -c 5000000 /dev/zero > z"), merging._stage
    monkeypatch.setattr(merging, "_stage", lambda *args: (sh(copy.path, "echo >> z"), stage(*args)))
    before = contents(root)
    with pytest.raises(Unmeasurable, match="changed while it was being read"):
        merge(copy, [])
    assert (contents(root), litter(root)) == (before, [])


def test_a_failure_while_swapping_is_undone(root, tmp_path, monkeypatch):
    sh(tmp_path, "mkdir -p staging/new/d; cd staging/new; echo new | tee a d/n src")
    monkeypatch.chdir(root)
    before, folder = contents(root), files.Folder(root)
    paths = ["src/b", "a", "d/n", "src", "not staged"]
    steps = [(path, (stamp := folder.stamp(path)) and tuple(stamp), path != "src/b") for path in paths]
    with pytest.raises(FileNotFoundError):
        swap.swap(steps, str(tmp_path / "staging"))
    assert contents(root) == before


KILLED_BROKER = """
import fcntl, os, signal, subprocess, sys
from pathlib import Path
from acp_broker.runs.workspace.merging import merge_into
from acp_broker.runs.worktrees import Worktree

root, path, share = sys.argv[1:]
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
merge_into(Path(root), Worktree(Path(root), Path(path), "").open().look("").changes, [lock.fileno()])
"""


@pytest.mark.parametrize("share", [1, 0.5])
def test_a_killed_broker_leaves_the_checkout_whole(root, tmp_path, share):
    worktree = finish(start(root), "rm -r src; echo agent | tee a $(seq 20)")
    expected = contents(worktree.path if share == 1 else root)
    worktree.record.save(worktree.folder)
    command = [sys.executable, "-c", KILLED_BROKER, root, worktree.path, str(share)]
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
