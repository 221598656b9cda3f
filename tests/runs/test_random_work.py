"""Random git and file commands by the agent and the user, under random attributes, against a model of plain files."""

import json
import os
import random
import subprocess
import time
from pathlib import Path

import anyio
import pytest

from acp_broker import Broker
from tests.broker.test_durability import started_by
from tests.support import wait_until

CASES = int(os.environ.get("ACP_BROKER_CASES", "40"))
KILLED_EVERY = 5
FILES = ["a.txt", "b.bat", "d/c.txt", "d/e.nb", "untracked.txt", "d/new.txt", "odd name"]
SETTINGS = [
    "git config core.autocrlf true",
    "git config core.autocrlf input",
    "git config core.filemode false",
    "echo '* text=auto' >> .gitattributes",
    "echo '*.bat text eol=crlf' >> .gitattributes",
    "echo '*.txt ident' >> .gitattributes",
    "echo '*.nb filter=strip' >> .gitattributes; git config filter.strip.clean 'sed /token/d'",
    "echo '*.txt filter=up' >> .gitattributes; git config filter.up.clean 'tr a-z A-Z'",
]
ON_FILES = [
    *["mkdir -p d; echo {token} >> {file}", "sed -i '1i {token}' {file}"] * 3,
    r"printf '{token}\r\n' >> {file}",
    "rm {file}",
    "mv {file} {other}",
    "chmod +x {file}",
    "chmod 600 {file}",
    "touch {file}",
    "ln -s {token} link-{token}",
    r"printf '\0{token}' > binary",
    "rm -r d",
    "echo {token} > {token}.log",
]
WITH_GIT = [
    "git add -A",
    "git commit -am {token}",
    "git stash",
    "git stash -u",
    "git stash pop",
    "git checkout -b {token}",
    "git checkout other",
    "git checkout -- {file}",
    "git rm --cached {file}",
    "git mv {file} {other}",
    "git reset --hard",
    "git clean -fd",
    "git branch -D other",
    "git config user.name {token}",
    "git tag {token}",
    "git gc --prune=now",
]


def script(chance, most, share_of_git):
    def command():
        file, other = (f"'{name}'" for name in chance.sample(FILES, 2))
        pattern = chance.choice(WITH_GIT if chance.random() < share_of_git else ON_FILES)
        return pattern.format(file=file, other=other, token=f"token{chance.randrange(10**9)}")

    return "".join(f"{command()}\n" for _ in range(chance.randint(0, most)))


def files(folder, *, with_git=False):
    found = {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if (with_git or not (name.startswith(".git/") or name.endswith(".log"))) and (
            path.is_symlink() or path.is_file()
        ):
            found[name] = (path.lstat().st_mode, os.readlink(bytes(path)) if path.is_symlink() else path.read_bytes())
    return found


def differing(one, other):
    return {name for name in one | other if one.get(name) != other.get(name)}


def tokens(found):
    return {word for _, content in found.values() for word in content.replace(b"\0", b"").split() if b"token" in word}


def sh(text):
    return subprocess.run(["sh", "-c", text], capture_output=True).stdout


def set_up(lab, chance, users_commands):
    """The task. Its agent leaves copies of both folders at each step, and then plays the user."""
    start = "".join(f"seq -f '{name} %g' 12 > '{name}'\n" for name in FILES[:4])
    settings = "\n".join(chance.sample(SETTINGS, chance.randint(0, 3)))
    sh(f"git init -qb main; mkdir d; echo '*.log' > .gitignore\n{start}{settings}\ngit add .; git commit -m Start")
    sh(f"git branch other; seq -f 'mine %g' 12 > untracked.txt\n{script(chance, 5, 0.2)}")
    sh(f"cp -a . {lab.root}/before")
    steps = f"""
        cp -a . {lab.root}/start
        {script(chance, 6, 0.4)}
        cp -a . {lab.root}/part && mv {lab.root}/part {lab.root}/end
        cd {lab.workspace}; cp -a . {lab.root}/untouched
        {users_commands}
        cp -a . {lab.root}/users
    """
    (lab.root / "steps.sh").write_text(steps)
    return {"goal": "Go", "agent": lab.agent({"run": f"sh {lab.root}/steps.sh"}, {"say": "Done."}), "max_rounds": 1}


def taken_back(lab, users, now):
    """The user's uncommitted files that are gone or as committed, with all that they had written there."""
    folder, found = lab.root / "users", []
    for name in differing(users, now) & users.keys():
        committed = sh(f"git -C {folder} rev-parse -q --verify 'HEAD:{name}'")
        is_dirty = sh(f"git -C {folder} hash-object '{name}'") != committed
        is_moved = any(
            set(users[name][1].splitlines()) & set(now[new][1].splitlines()) for new in now.keys() - users.keys()
        )
        if is_dirty and not is_moved and (name not in now or sh(f"git hash-object '{name}'") == committed):
            found.append(name)
    return found


async def run_and_prune(task):
    async with Broker() as broker:
        run = (await broker.run_plan({"only": task})).runs["only"]
        await broker.prune()
        return await broker.status(run.id)


@pytest.mark.parametrize("seed", [seed for seed in range(CASES) if seed % KILLED_EVERY])
def test_what_is_merged_is_what_was_shown_and_nothing_is_lost(lab, seed):
    chance = random.Random(seed)
    run = anyio.run(run_and_prune, set_up(lab, chance, script(chance, 3, 0.3)))
    before, start, end, users = (files(lab.root / name) for name in ("before", "start", "end", "users"))
    now, work = files(lab.workspace), differing(start, end)
    assert start == before
    assert files(lab.root / "untouched", with_git=True) == files(lab.root / "before", with_git=True)
    assert {change.path for change in run.changes} == work
    git_state = "git symbolic-ref HEAD; git ls-files -s; git stash list; git config -l --local; git tag"
    assert sh(git_state) == sh(f"cd {lab.root}/users; {git_state}")
    if run.workspace.merged:
        assert (run.status, taken_back(lab, users, now)) == ("completed", [])
        assert sh("git symbolic-ref HEAD") == sh(f"git -C {lab.root}/before symbolic-ref HEAD")
        if work.isdisjoint(differing(before, users)):
            assert now == {
                name: file for name, file in (users | {name: end.get(name) for name in work}).items() if file
            }
        assert (tokens(end) | tokens(users)) - tokens(start) <= tokens(now)
        return
    assert now == users
    if work:
        assert run.status == "blocked"
        sh(f"find . -mindepth 1 -delete; cp -a {lab.root}/before/. .")
        assert (lab.cli("apply", run.id).returncode, files(lab.workspace)) == (0, end)


@pytest.mark.parametrize("seed", range(0, CASES, KILLED_EVERY))
def test_nor_when_the_broker_is_killed(lab, seed):
    chance = random.Random(seed)
    (plan := lab.root / "plan.json").write_text(json.dumps({"tasks": {"only": set_up(lab, chance, "")}}))
    process = lab.start("plan", "run", plan)
    moment = chance.choice([lab.state / "worktrees", lab.root / "start", lab.root / "users", lab.root / "users"])
    wait_until(moment.exists)
    time.sleep(chance.uniform(0, 0.12))
    process.kill()
    process.wait()
    wait_until(lambda: not started_by(lab))
    (run,) = lab.cli_json("ps")
    before = end = files(lab.root / "before")
    if (lab.root / "start").exists():
        end = files(lab.root / "end" if (lab.root / "end").exists() else Path(run["workspace"]["path"]))
    assert files(lab.workspace) in (before, end)
    if lab.cli_json("prune")["unmerged"]:
        assert lab.cli("apply", run["id"]).returncode == 0
    assert files(lab.workspace) == end
