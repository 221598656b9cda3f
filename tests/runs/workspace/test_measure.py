import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from acp_broker.runs.changes import DIFF_FILE, report
from acp_broker.runs.record.redaction import Redactor
from acp_broker.runs.workspace import files, scan
from acp_broker.runs.workspace.changeset import ChangeSet
from acp_broker.runs.workspace.measure import checkout_root, load_baseline, take_baseline
from tests.support import needs_programs

EDITED = ("a.txt", "modified", 2, 1)


def sh(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)


def changes(baseline):
    """It leaves the patch in the scratch folder."""
    if (found := baseline.differences()) is None:
        return None
    return report(ChangeSet(found, baseline.prefix), baseline.scratch, Redactor([]))


def edit(folder):
    (folder / "a.txt").write_text("one\n2\nthree\nfour\n")


def stamps(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in (folder, *folder.rglob("*"))}


@pytest.fixture
def scratch(tmp_path):
    return tmp_path / "state" / "scratch"


@pytest.fixture
def plain(tmp_path):
    folder = tmp_path / "work"
    (folder / "src").mkdir(parents=True)
    (folder / "a.txt").write_text("one\ntwo\nthree\n")
    (folder / "src/b.txt").write_text("b\n")
    (folder / ".gitignore").write_text("*.log\nbuild/\n")
    return folder


@pytest.fixture
def repo(plain):
    sh(plain, "git init --template=; git add .; git commit -m first")
    return plain


@pytest.fixture(params=["committed", "staged", "untracked", "outside git"])
def workspace(request, plain):
    if request.param == "committed":
        return request.getfixturevalue("repo")
    sh(plain, {"staged": "git init; git add .", "untracked": "git init", "outside git": ""}[request.param])
    return plain


def test_edits_additions_and_renames(workspace, scratch):
    baseline = take_baseline(workspace, scratch)
    assert changes(baseline) == []
    edit(workspace)
    sh(workspace, r"mv src lib; printf 'x\ny' > new; printf '\0' > binary; touch empty .gitignore; mkfifo pipe")
    expected = [
        EDITED,
        ("binary", "added", None, None),
        ("empty", "added", 0, 0),
        ("lib/b.txt", "added", 1, 0),
        ("new", "added", 2, 0),
        ("src/b.txt", "deleted", 0, 1),
    ]
    assert changes(baseline) == expected
    assert changes(load_baseline(scratch)) == expected


def test_same_size_rewrite_within_the_second(workspace, scratch):
    baseline = take_baseline(workspace, scratch)
    (workspace / "src/b.txt").write_text("c\n")
    assert changes(baseline) == [("src/b.txt", "modified", 1, 1)]


def test_modes_and_symlinks(workspace, scratch):
    baseline = take_baseline(workspace, scratch)
    sh(workspace, "chmod +x a.txt; mv src ../elsewhere; ln -s ../elsewhere src; ln -s nowhere dangling")
    assert changes(baseline) == [
        ("a.txt", "modified", 0, 0),
        ("dangling", "added", 1, 0),
        ("src", "added", 1, 0),
        ("src/b.txt", "deleted", 0, 1),
    ]


def test_workspace_removed(workspace, scratch):
    baseline = take_baseline(workspace, scratch)
    shutil.rmtree(workspace)
    assert [change[:2] for change in changes(baseline)] == [
        (path, "deleted") for path in (".gitignore", "a.txt", "src/b.txt")
    ]


def test_scratch_inside_the_workspace(workspace):
    baseline = take_baseline(workspace, workspace / "state")
    edit(workspace)
    assert changes(baseline) == [EDITED]


SUBMODULE = """git init ../lib; (cd ../lib; seq 3 > f; seq 2 > g; git add .; git commit -m lib)
git -c protocol.file.allow=always submodule add ../lib lib; git commit -m submodule"""
NESTED = "git init lib; cd lib; seq 3 > f; echo '*.o' > .gitignore"
APPENDED = [("a.txt", "modified", 1, 0)]
# Name: what the user did before, what the agent did, the changes.
STORIES = {
    "dirty and left alone": ("echo x >> a.txt; echo u > u; git add u; echo v > v; rm src/b.txt", "", []),
    "dirty and edited": ("echo x >> a.txt; git add .; echo y >> a.txt", "echo z >> a.txt", APPENDED),
    "deleted and restored": ("rm a.txt", "git checkout a.txt", [("a.txt", "added", 3, 0)]),
    "commit": ("echo u > u", "echo x >> a.txt; git add .; git commit -m work", APPENDED),
    "untrack": ("", "git rm --cached a.txt", []),
    "stash": ("seq 2 >> a.txt; seq 4 > u", "git stash -u", [("a.txt", "modified", 0, 2), ("u", "deleted", 0, 4)]),
    "stash and pop": ("seq 2 >> a.txt; seq 4 > u", "git stash -u; git stash pop", []),
    "switch": ("git switch -c b; echo x >> a.txt; git commit -am b; git switch -", "git switch b", APPENDED),
    "conflict": (
        "git switch -c b; echo b > a.txt; git commit -am b; git switch -; echo c > a.txt; git commit -am c;"
        "! git merge b",
        "echo c > a.txt",
        [("a.txt", "modified", 0, 4)],
    ),
    "remove .git": (
        "echo u > u",
        "rm -rf .git; echo x >> a.txt; echo x >> u; echo x > x.log",
        [("a.txt", "modified", None, None), ("u", "modified", 1, 0)],
    ),
    "file becomes folder": (
        "",
        "rm a.txt; mkdir a.txt; seq 2 > a.txt/f",
        [("a.txt", "deleted", 0, 3), ("a.txt/f", "added", 2, 0)],
    ),
    "ignored": (
        "mkdir .git/info; echo local > .git/info/exclude; echo global > ~/'ig\"nore';"
        "git config --global core.excludesFile '~/ig\"nore'",
        "mkdir build; touch build/out x.log local global",
        [],
    ),
    "no longer ignored": (
        "mkdir build; touch build/old x.log; sleep 0.02",
        ": > .gitignore; seq 2 > build/new",
        [(".gitignore", "modified", 0, 2), ("build/new", "added", 2, 0)],
    ),
    "newly ignored": ("echo u > u", "echo u >> .gitignore", [(".gitignore", "modified", 1, 0)]),
    "assume unchanged": ("git update-index --assume-unchanged a.txt", "echo x >> a.txt", APPENDED),
    "skip worktree": ("git update-index --skip-worktree a.txt; seq 9 > a.txt", "echo x >> a.txt", APPENDED),
    "intent to add": ("seq 2 > u; git add -N u", "echo x >> u", [("u", "modified", 1, 0)]),
    "sparse": ("git sparse-checkout set --sparse-index other", "echo x >> a.txt", APPENDED),
    "sha256": ("rm -rf .git; git init --object-format=sha256; git add .", "echo x >> a.txt", APPENDED),
    "crlf": (
        "git config core.autocrlf true; rm a.txt src/b.txt; git checkout .",
        r"printf 'x\r\n' >> a.txt; touch -t 200001010000 src/b.txt",
        APPENDED,
    ),
    "lf under autocrlf": ("git config core.autocrlf true", "touch src/b.txt; echo x >> a.txt", APPENDED),
    "many uncommitted files": (
        "seq 2 > u; sleep 0.02; touch $(seq 1100)",
        "echo x >> u",
        [("u", "modified", 1, 0)],
    ),
    "copied checkout": (
        "for n in $(seq 210); do echo $n > f$n; done; git add .; touch -t 200001010000 *; echo y >> a.txt",
        "echo x >> a.txt; rm f7",
        [*APPENDED, ("f7", "deleted", 0, 1)],
    ),
    "new nested repo": (
        "",
        f"{NESTED}; touch x.o; git init deep; seq 2 > deep/g",
        [("lib/.gitignore", "added", 1, 0), ("lib/deep/g", "added", 2, 0), ("lib/f", "added", 3, 0)],
    ),
    "folder becomes repo": ("mkdir lib; seq 3 > lib/f", "cd lib; git init; git add .; git commit -m lib", []),
    "nested repo": (NESTED, "cd lib; echo x >> f; git add .; git commit -m lib", [("lib/f", "modified", 1, 0)]),
    "nested repo loses .git": (NESTED, "rm -rf lib/.git", []),
    "file becomes repo": (
        "",
        "rm a.txt; git init a.txt; seq 2 > a.txt/f",
        [("a.txt", "deleted", 0, 3), ("a.txt/f", "added", 2, 0)],
    ),
    "file becomes repo with a commit": (
        "",
        "rm a.txt; git init a.txt; cd a.txt; seq 2 > f; git add .; git commit -m f",
        [("a.txt", "deleted", 0, 3), ("a.txt/f", "added", 2, 0)],
    ),
    "nested repo becomes file": (
        "git init lib; seq 3 > lib/f",
        "rm -rf lib; echo x > lib",
        [("lib", "added", 1, 0), ("lib/f", "deleted", 0, 3)],
    ),
    "submodule becomes file": (
        SUBMODULE,
        "rm -rf lib; echo x > lib",
        [("lib", "added", 1, 0), ("lib/f", "deleted", 0, 3), ("lib/g", "deleted", 0, 2)],
    ),
    "submodule": (
        f"{SUBMODULE}; echo x >> lib/g",
        "cd lib; echo x >> f; git commit -am work; seq 2 > h",
        [("lib/f", "modified", 1, 0), ("lib/h", "added", 2, 0)],
    ),
    "submodule removed": (SUBMODULE, "rm -rf lib", [("lib/f", "deleted", 0, 3), ("lib/g", "deleted", 0, 2)]),
    "submodule filled": (
        f"{SUBMODULE}; git submodule deinit lib",
        "git submodule update --init",
        [("lib/f", "added", 3, 0), ("lib/g", "added", 2, 0)],
    ),
}


@pytest.mark.parametrize(("before", "during", "expected"), STORIES.values(), ids=STORIES)
def test_git_story(repo, scratch, before, during, expected):
    sh(repo, before)
    baseline = take_baseline(repo, scratch)
    sh(repo, during)
    assert baseline.in_git
    assert changes(baseline) == expected


@needs_programs("git-lfs")
def test_a_file_in_lfs_is_compared_with_what_was_on_disk(repo, scratch):
    sh(
        repo,
        "git lfs install --local; git lfs track '*.txt'; touch -t 200001010000 *.txt src/*; git add --renormalize .",
    )
    baseline = take_baseline(repo, scratch)
    sh(repo, "touch src/b.txt; echo x >> a.txt")
    assert changes(baseline) == APPENDED


@pytest.mark.parametrize("name", ["src", ":s[r]c*"])
def test_subfolder(repo, scratch, name):
    cwd = repo / name
    cwd.mkdir(exist_ok=True)
    sh(cwd, "seq 2 > f; git add .")
    baseline = take_baseline(cwd, scratch)
    sh(cwd, "echo x >> f; touch new x.log ../a.txt.new ../src.new; echo x >> ../a.txt")
    assert changes(baseline) == [("f", "modified", 1, 0), ("new", "added", 0, 0)]


@pytest.mark.parametrize("before", ["", "touch old.log", "touch old old.log ../old.log"])
def test_untracked_subfolder(repo, scratch, before):
    cwd = repo / "new/deep/er"
    cwd.mkdir(parents=True)
    sh(cwd, before)
    baseline = take_baseline(cwd, scratch)
    sh(cwd, "touch new new.log ../outside")
    assert changes(baseline) == [("new", "added", 0, 0)]


@pytest.mark.parametrize("where", [".", ".."])
def test_repo_created_around_the_subfolder(repo, scratch, where):
    cwd = repo / "new/deep"
    cwd.mkdir(parents=True)
    sh(cwd, "touch old ../outside")
    baseline = take_baseline(cwd, scratch)
    sh(cwd, f"git init {where}; touch new")
    assert changes(baseline) == [("new", "added", 0, 0)]


def test_linked_worktree(repo, scratch):
    sh(repo, "git worktree add ../linked")
    linked = repo.parent / "linked"
    baseline = take_baseline(linked, scratch)
    edit(linked)
    sh(linked, "git commit -am work; touch x.log")
    assert changes(baseline) == [EDITED]
    assert checkout_root(linked / "src") == linked


@pytest.mark.parametrize("name", ["build", "build/deep"])
def test_ignored_cwd_is_scanned(repo, scratch, name):
    (repo / name).mkdir(parents=True)
    baseline = take_baseline(repo / name, scratch)
    sh(repo / name, "seq 2 > out")
    assert changes(baseline) == [("out", "added", 2, 0)]


@pytest.mark.parametrize("tracked", [True, False])
def test_odd_names(repo, scratch, tracked):
    names = {name: name for name in ("a b", "new\nline", "-dash", "*[x]?", ":colon", 'q"\t\\', "é")}
    if sys.platform == "linux":
        names[os.fsdecode(b"bad\xff")] = "bad\\xff"
    for name in names:
        (repo / name).write_text("1\n")
    sh(repo, "git add ." if tracked else "")
    baseline = take_baseline(repo, scratch)
    for name in names:
        (repo / name).write_text("1\n2\n")
    found = changes(baseline)
    assert found == [(shown, "modified", 1, 0) for shown in sorted(names.values())]
    assert json.dumps(found, ensure_ascii=False).encode()


def test_large_files_are_only_stated(workspace, scratch):
    for name in ("kept", "grown"):
        with (workspace / name).open("wb") as file:
            file.truncate(20 << 30)  # sparse, and far too large to read in time
    started = time.monotonic()
    baseline = take_baseline(workspace, scratch)
    sh(workspace, "echo x >> grown")
    assert changes(baseline) == [("grown", "modified", None, None)]
    assert time.monotonic() - started < 5
    assert sum(path.stat().st_size for path in scratch.rglob("*")) < 1 << 20


def test_users_git_folder_is_untouched_and_none_of_its_programs_run(repo, scratch):
    sh(
        repo,
        """git update-index --split-index; echo u > u; echo '* filter=f diff=d' > .gitattributes
        for key in core.fsmonitor diff.external diff.d.textconv filter.f.clean filter.f.smudge; do
            git config $key 'touch ran'
        done
        git config status.showUntrackedFiles no; git config --global diff.renames copies""",
    )
    before = stamps(repo / ".git")
    baseline = take_baseline(repo, scratch)
    edit(repo)
    sh(repo, "mv u v")
    assert changes(baseline) == [EDITED, ("u", "deleted", 0, 1), ("v", "added", 1, 0)]
    assert stamps(repo / ".git") == before
    assert not (repo / "ran").exists()


def test_inherited_git_variables_are_ignored(repo, scratch, monkeypatch):
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY", "GIT_CONFIG_PARAMETERS"):
        monkeypatch.setenv(name, str(repo / "elsewhere"))
    baseline = take_baseline(repo, scratch)
    edit(repo)
    assert baseline.in_git
    assert changes(baseline) == [EDITED]


@pytest.mark.parametrize("damage", ["echo junk > .git/HEAD", "echo junk > .git/index", "echo [ > .git/config"])
def test_repo_that_git_refuses_is_scanned(repo, scratch, damage):
    sh(repo, damage)
    baseline = take_baseline(repo, scratch)
    edit(repo)
    assert changes(baseline) == [EDITED]


def test_without_git_installed(repo, scratch, monkeypatch):
    monkeypatch.setenv("PATH", str(repo / "nowhere"))
    baseline = take_baseline(repo, scratch)
    edit(repo)
    (repo / "src/b.txt").unlink()
    assert changes(baseline) == [("a.txt", "modified", None, None), ("src/b.txt", "deleted", 0, 1)]


def test_content_past_the_budget_has_no_counts(plain, scratch, monkeypatch):
    monkeypatch.setattr(files, "MAX_KEPT_FILES", 0)
    baseline = take_baseline(plain, scratch)
    edit(plain)
    assert changes(baseline) == [("a.txt", "modified", None, None)]


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 2), ("MAX_SECONDS", -1)])
def test_scan_is_bounded(plain, scratch, monkeypatch, limit, value):
    monkeypatch.setattr(scan, limit, value)
    assert changes(take_baseline(plain, scratch)) is None
    assert not scratch.exists()
    assert load_baseline(scratch) is None


def test_scan_that_outgrows_its_bound(plain, scratch, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 5)
    baseline = take_baseline(plain, scratch)
    assert changes(baseline) == []
    sh(plain, "touch $(seq 30)")
    assert changes(baseline) is None


def test_checkout_root(repo, tmp_path):
    (tmp_path / "link").symlink_to(repo / "src")
    assert [checkout_root(cwd) for cwd in (repo, repo / "src", tmp_path / "link")] == [repo] * 3
    assert checkout_root(repo / ".git/refs") is None
    assert checkout_root(tmp_path) is None


@pytest.mark.parametrize("in_git", [True, False])
def test_the_diff_applies(plain, scratch, tmp_path, in_git):
    work, copy, patch = plain / "src", tmp_path / "copy", scratch / DIFF_FILE
    sh(work, "seq 9 > 'a b'; printf 'x\\r\\ny' > crlf; echo x | tee mode link swap; : > empty")
    sh(plain, "git init; git add .; git commit -m first" if in_git else "")
    shutil.copytree(work, copy)
    baseline = take_baseline(work, scratch)
    changes(baseline)
    assert not patch.exists()

    sh(work, "seq 2 11 > 'a b'; printf 'z\\r\\ny' > crlf; chmod +x mode; ln -sf mode link; rm b.txt empty swap")
    sh(work, "mkdir swap; echo 'diff --git a/old/1 b/new/1' > swap/in; : > 'new empty'; printf '\\0' > bin")
    (work / 'é"\n\\').write_text("odd\n")
    changes(baseline)
    assert patch.read_bytes().startswith(b"Binary files /dev/null and b/bin differ\ndiff --git a/a b b/a b\n")
    sh(copy, f"git apply {patch}; test -x mode; test -L link; diff -r -x bin . {work}")
