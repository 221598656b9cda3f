"""An automatic merge takes back no uncommitted work, follows to no other branch, and trusts no damaged copy."""

import pytest

from acp_broker import Broker

pytestmark = pytest.mark.anyio


@pytest.fixture
def checkout(lab):
    lab.repository(**{"a.txt": "committed\n", "b.txt": "committed\n", "gone.txt": "committed\n"})
    lab.git("branch", "other")
    (lab.workspace / "a.txt").write_text("committed\nmine\n")
    (lab.workspace / "notes.md").write_text("my notes\n")
    (lab.workspace / "gone.txt").unlink()
    return lab.workspace


def files(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if file.is_file()}


async def merged_automatically(lab, *commands):
    """The runs of a plan that does one after the other."""
    agents = [lab.agent({"run": command}, {"say": "Done."}) for command in commands]
    tasks = {
        f"t{n}": {"goal": "Go", "agent": agent, "after": [f"t{n - 1}"] * bool(n)} for n, agent in enumerate(agents)
    }
    async with Broker() as broker:
        return list((await broker.run_plan(tasks)).runs.values())


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("git stash -qu", "a.txt, gone.txt, notes.md"),
        ("echo committed > a.txt", "a.txt"),
        ("rm a.txt", "a.txt"),
        ("rm notes.md", "notes.md"),
    ],
)
async def test_taking_back_the_users_work_waits_for_apply(lab, checkout, command, named):
    before = files(checkout)
    (run,) = await merged_automatically(lab, f"{command} && echo fix >> b.txt")
    assert (run.status, run.workspace.merged, files(checkout)) == ("blocked", False, before)
    assert f"your uncommitted work in {named}." in run.error.message
    async with Broker() as broker:
        assert (await broker.apply(run.id)).status == "completed"
    assert files(checkout)["b.txt"] == "committed\nfix\n"


async def test_editing_or_moving_the_users_work_and_undoing_a_runs_is_merged(lab, checkout):
    first = "echo more >> a.txt; mv notes.md moved.md; echo scratch > scratch; echo try >> b.txt"
    runs = await merged_automatically(lab, first, "rm scratch; echo committed > b.txt", "echo committed > a.txt")
    # The last finds a file that an earlier run merged into, and that still holds the user's line.
    assert [run.status for run in runs] == ["completed", "completed", "blocked"]
    assert files(checkout) == {"a.txt": "committed\nmine\nmore\n", "b.txt": "committed\n", "moved.md": "my notes\n"}


async def test_a_file_that_is_only_taken_out_of_the_index_stays(lab, checkout):
    before = files(checkout)
    (run,) = await merged_automatically(lab, "printf '*.md\\nb.txt\\n' > .gitignore; git rm -q --cached b.txt")
    assert (run.status, files(checkout)) == ("completed", {**before, ".gitignore": "*.md\nb.txt\n"})


async def test_a_merge_does_not_follow_the_user_to_another_branch(lab, checkout):
    (run,) = await merged_automatically(lab, f"echo fix >> b.txt; git -C {checkout} checkout -q other")
    assert (run.status, "is now on other" in run.error.message, files(checkout)["b.txt"]) == (
        "blocked",
        True,
        "committed\n",
    )


async def test_a_copy_whose_folder_was_removed_waits_and_deletes_nothing(lab, checkout):
    before = files(checkout)
    (run,) = await merged_automatically(lab, 'here=$PWD; cd /; rm -r "$here"; mkdir "$here"; echo new > "$here/new"')
    assert (run.status, run.error.kind) == ("blocked", "workspace")
    assert (files(checkout), [change.path for change in run.changes]) == (before, ["new"])
    async with Broker() as broker:
        await broker.apply(run.id)
    assert files(checkout) == {**before, "new": "new\n"}


async def test_a_branch_that_the_agent_starts_takes_nothing_back(lab, checkout):
    before = files(checkout)
    (run,) = await merged_automatically(lab, "git checkout -qb fix other && echo fix >> b.txt && git commit -qam fix")
    assert (run.status, files(checkout)) == ("completed", {**before, "b.txt": "committed\nfix\n"})


async def test_two_empty_files_are_not_taken_for_a_rename(lab):
    lab.repository(**{"__init__.py": ""})
    (run,) = await merged_automatically(lab, f"rm __init__.py; touch .gitkeep; echo code > {lab.workspace}/__init__.py")
    assert (run.status, files(lab.workspace)) == ("blocked", {"__init__.py": "code\n"})
