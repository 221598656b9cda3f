"""Several writers to one checkout."""

import subprocess

import pytest

import acp_broker
from acp_broker import Broker, InvalidInput, Refused
from tests.support import until, until_status, wait_until

pytestmark = pytest.mark.anyio

LINES = "".join(f"line {number}\n" for number in range(1, 31))


def editing(lab, command, *more, **fields):
    return {"goal": "Edit", "agent": lab.agent({"run": command}, *more, {"say": "Done."}), **fields}


def replace(line, text, file="a.txt"):
    return f"sed 's/^line {line}$/{text}/' {file} > new.tmp && mv new.tmp {file}"


def gate(lab, name="go"):
    return {"wait_for_file": str(lab.root / name)}


def leftovers(lab):
    return lab.git("branch", "--list", "acp-broker/*").split() + lab.git("worktree", "list").splitlines()[1:]


async def test_three_edits_of_one_file_are_all_kept_and_the_users_state_too(lab):
    lab.repository(**{"a.txt": LINES, "staged": "1\n", "stashed": "1\n"})
    (lab.workspace / "stashed").write_text("2\n")
    lab.git("stash", "-q")
    (lab.workspace / "staged").write_text("2\n")
    lab.git("add", "staged")
    (lab.workspace / "untracked").write_text("mine\n")
    commands = [["rev-parse", "HEAD"], ["stash", "list"], ["ls-files", "--stage"]]
    before = [lab.git(*command) for command in commands]
    tasks = [editing(lab, f"grep -q mine untracked && {replace(line, f'edit {line}')}") for line in (2, 15, 28)]
    async with Broker() as broker:
        runs = await broker.delegate_many(tasks)
    assert [(run.status, run.workspace.merged, len(run.changes)) for run in runs] == [("completed", True, 1)] * 3
    assert (lab.workspace / "a.txt").read_text().count("edit") == 3
    assert [lab.git(*command) for command in commands] == before
    assert leftovers(lab) == []


async def test_a_conflict_changes_nothing_and_names_files_and_branch(lab):
    lab.repository(**{"a.txt": LINES})
    tasks = [editing(lab, f"{replace(2, name)}; echo x > {name}") for name in ("left", "right")]
    async with Broker() as broker:
        blocked, merged = sorted(await broker.delegate_many(tasks), key=lambda run: run.status)
        assert (blocked.status, blocked.error.kind, blocked.workspace.conflicts) == ("blocked", "conflict", ["a.txt"])
        assert blocked.workspace.branch in blocked.error.message
        winner, loser = merged.changes[1].path, blocked.changes[1].path
        assert sorted(path.name for path in lab.workspace.iterdir()) == [".git", "a.txt", winner]
        assert loser in lab.git("show", f"{blocked.workspace.branch}:a.txt")
        assert lab.cli("apply", blocked.id).returncode == 1
        (lab.workspace / "a.txt").write_text(LINES)
        applied = await broker.apply(blocked.id)
    assert (applied.status, applied.error, applied.workspace.merged) == ("completed", None, True)
    assert loser in (lab.workspace / "a.txt").read_text()


async def test_a_second_writer_starts_from_the_first_ones_snapshot_and_merges_after_it(lab):
    lab.repository(**{"a.txt": LINES})
    (lab.workspace / "dirty").write_text("before\n")
    first = editing(lab, f"{replace(2, 'first')}; echo half > dirty", {"touch": str(lab.root / "ready")}, gate(lab))
    second = editing(lab, f"{replace(20, 'second')}; cat dirty a.txt > seen")
    async with Broker() as one, Broker() as other:
        holder = await one.spawn(**first)
        await until((lab.root / "ready").exists)
        late = await other.spawn(**second)
        await until_status(late, lambda run: run.activity and run.activity.tool == "merging")
        assert "second" not in (lab.workspace / "a.txt").read_text()
        (lab.root / "go").touch()
        runs = [await holder.wait(), await late.wait()]
    assert [(run.status, run.workspace.branch is None) for run in runs] == [("completed", True), ("completed", False)]
    assert [change.path for change in runs[0].changes] == ["a.txt", "dirty"]
    assert (lab.workspace / "seen").read_text().startswith("before\nline 1\nline 2\n")
    assert all(word in (lab.workspace / "a.txt").read_text() for word in ("first", "second"))


async def test_writers_spawned_at_once_with_one_slot_do_not_deadlock(lab):
    lab.repository()
    lab.configure(limits={"max_concurrent": 1})
    kinds = ["auto", "in_place", "auto", "in_place", "auto"]
    tasks = [editing(lab, f"touch {number}", workspace=kind) for number, kind in enumerate(kinds)]
    async with Broker() as broker:
        runs = await broker.wait([(await broker.spawn(**task)).id for task in tasks])
    assert [[change.path for change in run.changes] for run in runs] == [[name] for name in "01234"]


async def test_eight_at_once_in_a_subfolder_of_a_repo_with_no_commit(lab):
    lab.git("init", "-q")
    (lab.workspace / "sub").mkdir()
    for name in ("old", "gone"):
        (lab.workspace / "sub" / name).write_text(LINES)
    commands = ["mv old renamed", "rm gone", r"printf '\000\377' > binary", "touch -- '-odd \"name\" é*'"]
    commands += [f"touch {number}" for number in range(4)]
    tasks = [editing(lab, command, cwd="sub") for command in commands]
    async with Broker() as broker:
        runs = await broker.delegate_many(tasks)
        # With no commit, the file that it deletes exists nowhere else.
        assert runs[1].status == "blocked"
        runs[1] = await broker.apply(runs[1].id)
    assert {run.status for run in runs} == {"completed"}
    names = {path.name for path in (lab.workspace / "sub").iterdir()}
    assert names == {"renamed", "binary", '-odd "name" é*', *"0123"}
    assert (lab.workspace / "sub/binary").read_bytes() == b"\0\xff"


async def test_the_user_edits_meanwhile(lab):
    lab.repository(**{"a.txt": LINES})
    tasks = [editing(lab, replace(2, "agent"), {"touch": str(lab.root / "ready")}, gate(lab)), editing(lab, "true")]
    async with Broker() as broker:
        handles = await broker.spawn_many(tasks)
        await until((lab.root / "ready").exists)
        assert "+agent" in (await broker.diff(handles[0].id)).text
        (lab.workspace / "a.txt").write_text(LINES.replace("line 25", "user"))
        (lab.root / "go").touch()
        await broker.wait([handle.id for handle in handles])
    assert (lab.workspace / "a.txt").read_text() == LINES.replace("line 25", "user").replace("line 2\n", "agent\n")
    assert leftovers(lab) == []


def test_a_worktree_keeps_its_changes_until_apply(lab):
    lab.repository(**{"a.txt": LINES})
    run = acp_broker.delegate(**editing(lab, replace(2, "new"), workspace="worktree"))
    assert (run.status, run.workspace.merged, lab.git("status", "--short")) == ("completed", False, "")
    patch = lab.cli("diff", run.id).stdout
    assert subprocess.run(["git", "apply", "--check"], input=patch, text=True).returncode == 0
    assert lab.cli_json("prune", "--older-than", "0")["unmerged"] == [run.workspace.branch]
    assert lab.cli_json("apply", run.id)["workspace"]["merged"]
    assert lab.cli("apply", run.id).returncode == 0
    assert (lab.git("status", "--short"), leftovers(lab)) == (" M a.txt\n", [])
    assert lab.cli("diff", run.id).stdout == patch


def test_the_uncommitted_work_of_a_killed_run_is_kept(lab):
    lab.repository()
    agent = lab.agent({"write": "work", "text": "x\n"}, {"touch": str(lab.root / "ready")}, {"hang": True})
    process = lab.start("run", "-a", agent, "--workspace", "worktree", "Go")
    wait_until((lab.root / "ready").exists)
    process.kill()
    (run,) = wait_until(lambda: lab.cli_json("ps", "--status", "interrupted"))
    assert [change["path"] for change in run["changes"]] == ["work"]
    assert lab.cli_json("prune")["worktrees"] == []
    assert lab.cli("apply", run["id"]).returncode == 0
    assert (lab.workspace / "work").read_text() == "x\n"


async def test_a_failed_runs_work_is_not_merged_and_goes_only_when_discarded(lab):
    lab.repository()
    tasks = [editing(lab, "touch bad", {"crash": 1}), editing(lab, "touch good")]
    async with Broker() as broker:
        failed, _ = await broker.delegate_many(tasks)
        assert lab.git("status", "--short") == "?? good\n"
        assert (await broker.prune(discard=[failed.id])).worktrees == [failed.workspace.branch]
        with pytest.raises(Refused, match="discarded"):
            await broker.apply(failed.id)
    assert leftovers(lab) == []


def test_a_copy_has_what_the_checkout_has_and_setup_is_no_work(lab):
    lab.repository(**{".gitignore": ".env\nnode_modules/\nCLAUDE.md\n"})
    subprocess.run("mkdir node_modules; touch node_modules/x .env CLAUDE.md", shell=True, check=True)
    fields = {"workspace": "worktree", "verify": "ls node_modules/x .env CLAUDE.md lockfile", "max_rounds": 1}
    run = lab.delegate({"write": "work"}, setup="touch node_modules/y lockfile", **fields)
    assert (run.status, [change.path for change in run.changes]) == ("completed", ["work"])
    lab.cli("apply", run.id)
    assert (lab.git("status", "--short"), (lab.workspace / "node_modules/y").exists()) == ("?? work\n", False)
    failed = lab.delegate({"say": "Hi"}, workspace="worktree", setup="echo no network; touch junk; exit 3")
    assert (failed.status, failed.error.kind, leftovers(lab)) == ("failed", "workspace", [])
    assert "no network" in failed.error.message


def test_what_is_too_large_to_copy_is_named_unless_it_is_brought(lab, monkeypatch):
    monkeypatch.setattr("acp_broker.runs.workspace.ignored.MAX_BYTES", 10)
    lab.repository(**{".gitignore": "data\n", "data": "x" * 100})
    fields = {"workspace": "worktree", "verify": "test -f data", "max_rounds": 1}
    lacking = lab.delegate({"say": "{prompt}"}, **fields)
    assert ("without data" in lacking.summary, "lacks data" in lacking.error.hint) == (True, True)
    lab.configure(bring=["data"])
    assert lab.delegate({"say": "Hi"}, **fields).status == "completed"


async def test_different_checks_in_a_batch_run_once_more_when_all_have_merged(lab):
    lab.repository()
    after_the_first = {"wait_for_file": str(lab.workspace / "a")}
    tasks = [editing(lab, "touch a", verify="! test -e b"), editing(lab, "touch b", after_the_first)]
    async with Broker() as broker:
        run, _ = await broker.delegate_many(tasks)
    assert (run.status, run.workspace.merged) == ("incomplete", True)
    assert [(check.name, check.passed) for check in run.checks] == [("verify", True), ("verify_merged", False)]


async def test_a_batchs_late_starter_begins_where_the_others_did(lab):
    lab.repository()
    lab.configure(limits={"max_concurrent": 1})
    tasks = [editing(lab, f"echo * > {name}") for name in "ab"]
    async with Broker() as broker:
        await broker.delegate_many(tasks)
    assert [(lab.workspace / name).read_text() for name in "ab"] == ["*\n"] * 2


def test_a_second_writer_does_not_wait_for_content_that_was_not_kept(lab):
    lab.repository()
    (lab.workspace / "large").write_bytes(bytes(5 << 20))
    agent = lab.agent({"run": "echo >> large"}, {"touch": str(lab.root / "ready")}, {"hang": True})
    lab.start("run", "-a", agent, "Go")
    wait_until((lab.root / "ready").exists)
    assert lab.delegate({"write": "second"}, workspace="worktree").status == "completed"


def test_a_submodule_and_its_superproject_are_not_written_in_place_at_once(lab):
    lab.repository()
    lab.git("clone", "-q", ".", "sub")
    lab.start("run", "-a", lab.agent({"touch": str(lab.root / "ready")}, {"hang": True}), "Go")
    wait_until((lab.root / "ready").exists)
    lab.start("run", "-a", lab.agent({"write": "second"}), "--cwd", "sub", "Go")
    wait_until(lambda: (lab.cli_json("ps")[0]["activity"] or {}).get("tool") == "merging")
    assert not (lab.workspace / "sub/second").exists()


async def test_copies_are_bounded_and_pruned(lab):
    lab.repository()
    lab.configure(limits={"max_concurrent": 2})
    tasks = [editing(lab, f"ls .. | wc -l > {number}") for number in range(8)]
    async with Broker() as broker:
        await broker.delegate_many(tasks)
        assert max(int((lab.workspace / str(number)).read_text()) for number in range(8)) <= 2
        assert len(list(lab.state.glob("pool/*/*"))) in (1, 2)
        await broker.prune()
    assert [path for name in ("pool", "worktrees", "copies") for path in lab.state.glob(f"{name}/*")] == []


def test_in_place_the_result_says_that_head_moved(lab):
    lab.repository()
    lab.git("branch", "-M", "main")
    done = lab.cli("run", "-a", lab.agent({"run": "git checkout -qb other"}, {"say": "Done."}), "Go")
    assert "HEAD moved while it ran (main -> other)" in done.stderr


def test_old_transcripts_expire_and_results_stay(lab):
    lab.configure(limits={"keep_transcripts": 0.001})
    old = lab.delegate({"say": "Old."})
    lab.delegate({"say": "New."})
    assert "deleted for their age" in lab.cli("logs", old.id).stderr
    assert lab.cli("logs", "--answer", old.id).stdout == "Old.\n"


def test_no_worktree_outside_git(lab):
    with pytest.raises(InvalidInput, match="not in a git checkout"):
        lab.delegate({"say": "Hi"}, workspace="worktree")


def test_a_file_that_the_agent_wrote_is_work_even_if_git_ignores_it(lab):
    lab.repository(**{".gitignore": "dist/\n"})
    run = lab.delegate(
        {"write": "dist/report.md", "text": "x"}, {"run": "touch dist/cache"}, {"say": "Done."}, workspace="worktree"
    )
    lab.cli("apply", run.id)
    assert [path.name for path in (lab.workspace / "dist").iterdir()] == ["report.md"]


async def test_a_caller_that_may_not_edit_gets_nothing_merged(lab):
    lab.repository()
    turns = [{"steps": [{"write": "half"}, {"crash": 1}]}, {"steps": [{"say": "I did half."}]}]
    half = {"goal": "Go", "agent": lab.agent(turns=turns, history=str(lab.root / "history"))}
    tasks = [half, editing(lab, "true")]
    async with Broker() as broker, Broker(access="read") as reader, Broker(roots=[lab.folder("elsewhere")]) as other:
        failed, _ = await broker.delegate_many(tasks)
        assert (await reader.resume(failed.id, "What did you do?")).status == "completed"
        for caller in (reader, other):
            with pytest.raises(Refused, match="may not edit"):
                await caller.apply(failed.id)
    assert lab.git("status", "--short") == ""


def test_a_setup_that_was_cut_short_is_done_again_and_leaves_nothing(lab):
    lab.repository()
    setup = f"touch junk; test -e {lab.root}/ready || {{ touch {lab.root}/ready; sleep 60; }}; touch prepared"
    agent = lab.agent({"run": "cp prepared work"})
    process = lab.start("run", "-a", agent, "--workspace", "worktree", "--setup", setup, "Go")
    wait_until((lab.root / "ready").exists)
    process.kill()
    (killed,) = wait_until(lambda: lab.cli_json("ps", "--status", "interrupted"))
    lab.cli("resume", killed["id"], "--workspace", "auto")
    assert lab.git("status", "--short") == "?? work\n"


@pytest.mark.parametrize("obstacle", [None, "in_place", "hook", "hide"])
def test_with_no_sandbox_a_plain_commit_is_allowed_in_a_copy(lab, obstacle):
    lab.repository()
    if obstacle == "hook":
        (lab.workspace / ".git/hooks").mkdir(exist_ok=True)
        (lab.workspace / ".git/hooks/post-commit").touch()
    plain, others = "touch a && git add -A && git commit -qm 'Add a'", ["git commit -aF /etc/shadow", "git commit -a"]
    agent = lab.agent(*({"run": each, "ask": True} for each in (plain, *others)), {"say": "Done."})
    fields = {
        "workspace": "in_place" if obstacle == "in_place" else "worktree",
        "hide": [".env"] * (obstacle == "hide"),
    }
    run = acp_broker.delegate("Go", agent=agent, **fields)
    assert [denial.title for denial in run.denied] == [plain] * bool(obstacle) + others
    assert obstacle or lab.git("log", "-1", "--format=%s", run.workspace.branch) == "Add a\n"


def test_a_writer_beside_a_run_in_place_has_new_commits_and_is_told_what_it_lacks(lab):
    lab.repository(a="old\n")
    lab.start("run", "-a", lab.agent({"write": "half"}, {"touch": str(lab.root / "ready")}, {"hang": True}), "Go")
    wait_until((lab.root / "ready").exists)
    subprocess.run("echo new > a; git commit -qm new a", shell=True, check=True)
    run = lab.delegate({"run": "cat *"}, {"say": "{output} {prompt}"}, workspace="worktree")
    assert (run.summary.split()[0], "changed there since: half" in run.summary) == ("new", True)
