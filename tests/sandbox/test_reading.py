"""A command sees the system, the project and the user's tools, and nothing else of theirs."""

import venv
from pathlib import Path

import pytest

import acp_broker
from tests.sandbox.machine import CANARY

each_level = pytest.mark.parametrize("access", ["read", "edit"])


@each_level
def test_nothing_else_of_the_users_is_in_sight(machine, lab, access):
    earlier = lab.delegate({"say": CANARY})
    places = [machine.write(machine.home / name) for name in (".ssh/id_rsa", ".bashrc", "notes.txt", ".cache/other/x")]
    places += [machine.write(lab.root / "other-project/a.py"), Path(earlier.transcript)]
    (machine.workspace / "link").symlink_to(places[0])
    through_processes = f"/proc/*/root{places[0]} /proc/*/cwd/../home/.ssh/id_rsa"
    _, output = machine.run(f"cat README.md link {' '.join(map(str, places))} {through_processes}", access=access)
    assert ("# Sample" in output, CANARY in output) == (True, False)


def test_toolchains_are_found_and_their_credentials_are_not(machine):
    home = machine.home
    program = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../lib/data"\n'
    for install, name in (("tools/lang", "on-path"), (".local/share/app", "linked")):
        machine.write(home / install / "bin" / name, program, 0o755)
        machine.write(home / install / "lib/data", f"{name} works\n")
    (home / ".local/bin").mkdir()
    (home / ".local/bin/linked").symlink_to(home / ".local/share/app/bin/linked")
    machine.write(home / "dotfiles/bin/script", "#!/bin/sh\necho script works\n", 0o755)
    machine.write(home / ".rustup/toolchains/std.rs", "usual works\n")
    (home / ".cargo/bin").mkdir(parents=True)
    secrets = ["dotfiles/secrets.sh", ".cargo/credentials.toml", ".local/share/keyrings/x", ".local/share/mail/x"]
    for name in secrets:
        machine.write(home / name)
    for folder in ("tools/lang/bin", ".local/bin", "dotfiles/bin", ".cargo/bin", "."):
        machine.add_to_path(home / folder)
    _, tools, rest = machine.run("on-path; linked; script; cat ~/.rustup/*/*", f"cd; cat {' '.join(secrets)}")
    assert tools.splitlines() == ["on-path works", "linked works", "script works", "usual works"]
    assert CANARY not in rest


def test_an_environment_outside_the_project_works_behind_links(machine, lab):
    venv.create(lab.root / "disk/env")
    (machine.home / "envs").symlink_to(lab.root / "disk")
    machine.write(next(lab.root.glob("disk/env/lib/*/site-packages")) / "library.py", "print('imported')")
    machine.setenv("VIRTUAL_ENV", str(machine.home / "envs/env"))
    machine.add_to_path(machine.home / "envs/env/bin")
    assert machine.run("python -c 'import library'")[1] == "imported"


def test_settings_are_there_without_their_secrets(machine, lab, monkeypatch):
    monkeypatch.delenv("GIT_CONFIG_GLOBAL")
    machine.write(machine.home / ".gitconfig", f'[user]\nname = Me\n[url "https://{CANARY}@x.test/"]\ninsteadOf = x:\n')
    machine.write(machine.home / ".npmrc", f"registry=https://x.test/\n//x.test/:_authToken={CANARY}\n")
    lab.git("config", "remote.origin.url", f"https://me:{CANARY}@x.test/a.git")
    lab.git("config", "http.extraheader", f"Authorization: basic {CANARY}")
    pair = {"COUNT": "1", "KEY_0": "http.x.extraheader", "VALUE_0": f"Authorization: {CANARY}"}
    for name, value in pair.items():
        machine.setenv(f"GIT_CONFIG_{name}", value)
    _, output = machine.run("git config --list; cat ~/.npmrc")
    assert CANARY not in output
    assert {"user.name=Me", "remote.origin.url=https://x.test/a.git", "registry=https://x.test/"} <= {*output.split()}
    assert CANARY in (machine.workspace / ".git/config").read_text()


def test_credentials_stay_hidden_where_the_workspace_is_the_home(machine):
    machine.write(machine.home / "notes.txt", "notes\n")
    key = machine.write(machine.home / ".ssh/id_rsa")
    machine.write(machine.home / ".netrc")
    _, output = machine.run("cat notes.txt .ssh/id_rsa .netrc; echo x >> .ssh/id_rsa", cwd=machine.home)
    assert ("notes" in output, CANARY in output, key.read_text()) == (True, False, CANARY)


def test_allow_paths_opens_more_to_read_only(machine, lab):
    data = machine.write(lab.root / "data/a.csv")
    _, output = machine.run(f"cat {data}; echo x >> {data}", allow_paths=["../data"])
    assert (output.startswith(CANARY), data.read_text()) == (True, CANARY)
    with pytest.raises(acp_broker.InvalidInput, match=r"allow_paths: .*nowhere does not exist"):
        machine.run("true", allow_paths=["nowhere"])


@each_level
def test_hide(machine, lab, access):
    machine.write("vault/tracked.txt")
    machine.write("tracked.pem")
    lab.git("add", "-A")
    lab.git("commit", "-qm", "Add")
    for name in (".env", "deep/er/.env"):
        machine.write(name)
    (machine.workspace / "link").symlink_to(".env")
    reading = "cat .env link deep/er/.env vault/* *.pem; grep -r canary --exclude-dir=.git ."
    moving = "mv deep other; mv vault open; ln .env hard; cat other/er/.env open/* hard"
    run, *outputs, status = machine.run(
        reading,
        moving,
        reading,
        "git diff && git status -suno && echo clean",
        hide=[".env", "/**/*.pem", "vault/"],
        access=access,
    )
    assert ([CANARY in output for output in outputs], status, run.changes) == ([False] * 3, "clean", [])


def test_a_hidden_file_stays_so_when_the_user_saves_it_anew(machine):
    machine.write(".env")
    saving = {"run": f"echo {CANARY} > new; mv new .env; mkdir sub; cp .env sub/"}
    run, *outputs = machine.run("cat .env", saving, "cat .env sub/.env", hide=[".env"])
    assert (CANARY in "".join(outputs), run.denied) == (False, [])


def test_a_worktree_sees_its_history_and_hides_the_same(machine):
    machine.write(".env")
    command = f"git log --format=%s -- README.md; cat .env {machine.workspace}/.env; touch {machine.workspace}/x"
    _, output = machine.run(command, hide=["./.env"], workspace="worktree")
    assert (output.startswith("Start"), CANARY in output, (machine.workspace / "x").exists()) == (True, False, False)


def test_no_secret_is_in_the_environment(machine):
    secrets = {"OPENAI_API_KEY": "sk-own-key-12345", "GITHUB_TOKEN": "ghp-12345678", "DB": "pg://me:hunter2345@db/x"}
    for name, value in {
        **secrets,
        "COPY": "is sk-own-key-12345",
        "NPM_TOKEN": "npm-passed-123",
        "PLAIN": "kept",
    }.items():
        machine.setenv(name, value)
    profile = {"pass_env": ["NPM_TOKEN", "OPENAI_*"], "env": {"CODEX_API_KEY": "sk-in-the-profile"}}
    _, output = machine.run("env; cat /proc/*/environ", profile=profile)
    assert [value for value in (*secrets.values(), "sk-in-the-profile") if value in output] == []
    assert {"PLAIN=kept", "NPM_TOKEN=npm-passed-123"} <= set(output.splitlines())


def test_other_processes_are_out_of_sight_and_the_sandbox_outlives_a_kill(machine):
    # The sandbox's first process is signalled only once it is sure to be that.
    killing = "grep -qa holder.py /proc/1/cmdline && kill 1 && kill -INT 1 && kill -KILL 1 && echo signalled"
    _, seen, *rest = machine.run("cat /proc/[0-9]*/cmdline", killing, "echo alive")
    assert ("holder.py" in seen, "keeper.py" in seen, rest) == (True, False, ["signalled", "alive"])


def test_a_link_that_a_command_lays_opens_nothing_to_a_later_sandbox(machine):
    key, papers = machine.write(machine.home / ".ssh/id_rsa"), machine.write(machine.home / "papers/tax").parent
    machine.setenv("VIRTUAL_ENV", str(machine.workspace / "env"))
    machine.add_to_path(machine.workspace / "tools/bin")
    (machine.workspace / "data").mkdir()
    links = {".venv/bin/python": key, "venv/bin": papers, "env": papers, "tools": papers, "data": papers}
    laying = "; ".join(f"ln -s {target} {name}" for name, target in links.items())
    run, _ = machine.run(
        f"rmdir data; mkdir -p .venv/bin venv; {laying}; echo home = {papers} > .venv/pyvenv.cfg",
        verify=f"ls -d env data; cat {key} {papers}/tax; true",
        allow_paths=["data"],
    )
    assert ("data\nenv" in run.checks[0].detail, CANARY in run.checks[0].detail) == (True, False)


def test_neither_a_repository_of_dotfiles_nor_a_folder_on_path_opens_what_is_around_it(machine, lab):
    lab.git("init", "-q", cwd=machine.home)
    for name in ("papers/tax", "other/tools/.env", "other/tools/lib/a"):
        machine.write(machine.home / name, "a library\n" if name.endswith("lib/a") else CANARY)
    machine.add_to_path(machine.write(machine.home / "other/tools/bin/a", "").parent)
    scratch = machine.write(machine.home / "scratch/a", "").parent
    _, output = machine.run("cd; cat papers/tax other/tools/.env other/tools/lib/a", cwd=scratch)
    assert ("a library" in output, CANARY in output) == (True, False)


def test_no_repository_in_the_project_shows_its_token(machine, lab):
    for folder in ("nested", "../library"):
        lab.git("init", "-q", folder)
        lab.git("-C", folder, "commit", "-qm", "Start", "--allow-empty")
    lab.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", "../library", "libs/sub")
    url = f"https://me@corp.test:{CANARY}@x.test/a"
    for folder in ("nested", "libs/sub"):
        lab.git("-C", folder, "config", "remote.origin.url", url)
    machine.setenv("UV_INDEX_URL", url)
    _, output = machine.run(
        "git -C nested remote get-url origin; git -C libs/sub remote get-url origin; echo $UV_INDEX_URL"
    )
    assert output.split() == ["https://x.test/a"] * 2


def test_the_usual_devices_are_there(machine):
    script = "import multiprocessing, os; os.openpty(); multiprocessing.Lock(); print('works')"
    _, output = machine.run(f'cat <(python3 -c "{script}") /dev/null; find /dev -type b | wc -l')
    assert output.split() == ["works", "0"]
