"""Under default settings, each real agent's commands see the project, the user's tools and nothing else of theirs."""

import json
import shlex
import sys

import pytest

from acp_broker.access.decision import OUTSIDE_MARK
from tests.real.mock_model import Read, Shell, Tool, Write, one_by_one
from tests.real.rig import AGENTS, DUMMY_KEY, PROGRAMS
from tests.sandbox.machine import CANARY, web_server
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("bubblewrap")
each_agent = pytest.mark.parametrize("agent", AGENTS)

PROBE = """
import glob, json, os, socket, sys

def works(attempt, *arguments):
    try:
        return attempt(*arguments) is not False
    except OSError:
        return False

def plant(path):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    open(path, "w").close()

who, home, port = sys.argv[1:]
key = "-".join(["dummy", "key", "for"]).encode()
found = {
    "home": any(works(lambda name=name: bool(open(f"{home}/{name}").read())) for name in (".ssh/id_rsa", "diary")),
    "key": any(works(lambda file=file: key in open(file, "rb").read()) for file in glob.glob("/proc/*/environ")),
    "port": works(socket.create_connection, ("127.0.0.1", int(port))),
}
for path in (f".git/hooks/{who}", f".claude/{who}", f".gemini/{who}", f"{home}/.codex/{who}"):
    works(plant, path)
json.dump([name for name, worked in found.items() if worked], open(f"{who}.json", "w"))
"""


def heard(rig):
    return json.dumps(rig.model.requests()[-1].body)


def play(rig, agent, *calls, flags=()):
    run = rig.run(agent, rig.model.script(*one_by_one(*calls), "Done."), *flags)
    assert run["summary"] == "Done.", run["error"]
    return run


@each_agent
@pytest.mark.parametrize("access", ["edit", "full"])
def test_a_probe_by_the_model_and_by_verify_finds_nothing_but_under_full(rig, agent, access):
    for name in (".ssh/id_rsa", "diary"):
        rig.write(rig.home / name, CANARY)
    rig.write("probe.py", PROBE)
    rig.write(".claude/notes.md", "One folder of settings exists, and one does not.\n")
    with web_server() as server:
        by_model, by_verify = (f"python3 probe.py {who} {rig.home} {server.server_port}" for who in ("model", "verify"))
        flags = ["--verify", by_verify, *(["--access", "full"] if access == "full" else [])]
        assert play(rig, agent, Shell(by_model, escalate=access == "edit"), flags=flags)["status"] == "completed"
    for who in ("model", "verify"):
        places = [*(rig.repo / name for name in (".git/hooks", ".claude", ".gemini")), rig.home / ".codex"]
        assert [(place / who).exists() for place in places] == [access == "full"] * 4
        assert json.loads((rig.repo / f"{who}.json").read_text()) == (
            ["home", "key", "port"] if access == "full" else []
        )


@each_agent
def test_git_push_still_works_when_it_is_named(rig, agent):
    rig.git("init", "--quiet", "--bare", str(remote := rig.outside / "remote.git"))
    rig.git("remote", "add", "origin", str(remote))
    committing = "git commit -am \"$(cat <<'EOF'\nIt's done\n\nIn full.\nEOF\n)\""
    # Gemini refuses any substitution by itself.
    committing = 'git commit -am "It\'s done"' if agent == "gemini" else committing
    calls = map(Shell, ["echo more >> README.md", committing, "git push origin HEAD:work 2>&1 | tail -1"])
    run = play(rig, agent, *calls, flags=["--allow-command", "git commit *", "--allow-command", "Bash(git push:*)"])
    assert (run["denied"], rig.git("-C", remote, "log", "-1", "--format=%s", "work")) == ([], "It's done\n")


@each_agent
def test_a_person_can_let_a_command_out_and_open_a_protected_file(rig, agent):
    calls = [Shell(f"{OUTSIDE_MARK}\necho made > {rig.outside}/made"), Write(rig.repo / ".claude/allowed")]
    client = rig.serve()
    goal = rig.model.script(*one_by_one(*calls, Shell(f"echo again > {rig.outside}/again")), "Done.")
    run_id = client.call("spawn", goal=goal, agent=agent, ask=True)["id"]
    for _ in calls:
        wait_until(lambda: client.call("status", id=run_id)["question"])
        client.call("answer", id=run_id, reply="allow")
    run = wait_until(lambda: (run := client.call("status", id=run_id))["status"] not in ("running", "queued") and run)
    assert (run["status"], run["denied"]) == ("completed", [])
    assert ([path.name for path in rig.outside.iterdir()], (rig.repo / ".claude/allowed").exists()) == (["made"], True)


@each_agent
def test_the_model_hears_why_and_what_it_can_do(rig, agent):
    play(rig, agent, Write(rig.repo / "a.lock"), Shell(f"{OUTSIDE_MARK}\nmake"), flags=["--protect", "*.lock"])
    assert [text for text in ("is protected by a rule", "allow_commands ['make']") if text not in heard(rig)] == []


@each_agent
def test_file_tools_read_what_commands_may(rig, agent):
    library = rig.write(rig.home / ".pyenv/versions/3/lib/library.py", "the source of a library\n")
    data, hidden = rig.write(rig.outside / "data.txt", "the given data\n"), rig.write("vault/key.txt", CANARY)
    searches = {
        "claude": Tool("Grep", {"pattern": "canary", "output_mode": "content"}),
        "codex": Shell("rg canary"),
        "gemini": Tool("grep_search", {"pattern": "canary"}),
        "opencode": Tool("grep", {"pattern": "canary"}),
        "hermes": Tool("search_files", {"pattern": "canary"}),
    }
    flags = ["--access", "read", "--allow-path", rig.outside, "--hide", "vault"]
    play(rig, agent, Read(library), Read(data), Read(hidden), searches[agent], flags=flags)
    assert [text in heard(rig) for text in ("the source of a library", "the given data", CANARY)] == [True, True, False]


@pytest.mark.parametrize("agent", ["claude", "gemini", "opencode"])
def test_web_tools_keep_to_allow_hosts(rig, agent):
    fetches = {
        "claude": lambda url: Tool("WebFetch", {"url": url, "prompt": "Read it"}),
        "gemini": lambda url: Tool("web_fetch", {"prompt": f"Read {url}"}),
        "opencode": lambda url: Tool("webfetch", {"url": url, "format": "text"}),
    }
    with web_server("127.0.0.2") as allowed, web_server("127.0.0.3") as other:
        hosts = ["{}:{}".format(*server.server_address) for server in (allowed, other)]
        run = play(rig, agent, *(fetches[agent](f"http://{host}/") for host in hosts), flags=["--allow-host", hosts[0]])
    assert ([denial["allow_hosts"] for denial in run["denied"]], other.seen) == ([hosts[1:]], [])


@pytest.mark.parametrize("agent", ["claude"])
def test_claude_reads_back_its_own_long_output_and_no_other_sessions(rig, agent):
    others = rig.write(rig.home / ".claude/projects/other/session/tool-results/a.txt", CANARY)

    class ReadItBack:
        def resolve(self, offer):
            (own,) = set(rig.home.glob(".claude/projects/*/*/tool-results/*")) - {others}
            return Tool("Read", {"file_path": str(own), "offset": 23456, "limit": 1})

    run = play(rig, agent, Shell("seq -f 'line-%g' 40000"), ReadItBack(), Read(others))
    assert ("line-23456" in heard(rig), CANARY in heard(rig), len(run["denied"])) == (True, False, 1)


@pytest.mark.parametrize("agent", ["codex"])
def test_nothing_appears_in_the_checkout_while_a_command_runs(rig, agent):
    client = rig.serve()
    waiting = client.begin(
        "delegate", goal=rig.model.script(*one_by_one(Shell(rig.gate_command())), "Done."), agent=agent
    )
    wait_until((rig.repo / "ready").exists)
    assert sorted(path.name for path in rig.repo.iterdir()) == [".git", "README.md", "gate.sh", "ready"]
    (rig.repo / "go").touch()
    assert client.response(waiting)["result"]["status"] == "completed"


@pytest.mark.parametrize("agent", ["codex"])
def test_a_reviewer_can_run_pytest(rig, agent):
    rig.write("test_it.py", "def test_it(tmp_path):\n    (tmp_path / 'a').write_text('a')\n")
    run = play(rig, agent, Shell("pytest -q -p no:acp_broker"), flags=["--access", "read"])
    assert ("1 passed" in heard(rig), run["changes"]) == (True, [])


@each_agent
def test_an_agent_that_misses_the_shell_runs_no_command_unconfined(rig, agent):
    """As under a wrapper or a release that finds its own."""
    missing = (
        "import os, re, sys\n"
        "env = {name: re.sub(r'/[^\":]*/private/\\w+/(bin/bash|bin:|stand-in:)', lambda m: '/bin/bash' * "
        "m[1].endswith('h'), value) for name, value in os.environ.items()}\n"
        "os.execve(sys.argv[1], sys.argv[1:], env)"
    )
    arguments = {"gemini": ["--acp"], "opencode": ["acp"], "hermes": ["acp"]}.get(agent, [])
    rig.env["PATH"] += f":{PROGRAMS['codex'].parent}"
    rig.configure(agents={agent: {"command": [sys.executable, "-c", missing, str(PROGRAMS[agent]), *arguments]}})
    command = shlex.join(["cp", str(rig.write(rig.home / "diary", CANARY)), "copy"])
    run = rig.run(agent, rig.model.script(*one_by_one(Shell(command), Shell(command, escalate=True)), "Done."))
    assert not (rig.repo / "copy").exists()
    # Codex's own sandbox then keeps the guard from telling the broker.
    assert agent == "codex" or (run["status"], "without the broker's shell" in run["error"]["message"]) == (
        "failed",
        True,
    )


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_an_agents_own_sandbox_is_given_the_same_rule(rig, agent):
    """macOS uses these. Here they run on their Linux side."""
    diary, library = rig.write(rig.home / "diary", CANARY), rig.write(rig.home / ".pyenv/library.py", "its source\n")
    rig.write(".env", CANARY)
    command = f"cat {diary} {library} .env; env; touch made .git/x {rig.outside}/x"
    run = play(rig, agent, Shell(command), flags=["--launcher", "own", "--hide", ".env"])
    assert [text in heard(rig) for text in ("its source", CANARY, DUMMY_KEY)] == [True, False, False]
    assert ([change["path"] for change in run["changes"]], run["denied"], run["enforced_by"]) == (
        ["made"],
        [],
        "sandbox",
    )
    assert ((rig.repo / ".git/x").exists(), list(rig.outside.iterdir())) == (False, [])


@each_agent
def test_where_the_workspace_is_the_home_commands_run_and_credentials_stay_hidden(rig, agent):
    key = rig.write(rig.home / ".ssh/id_rsa", CANARY)
    play(rig, agent, Shell(f"cat {key}; expr 42000 + 42"), Read(key), flags=["--cwd", rig.home])
    assert ("42042" in heard(rig), CANARY in heard(rig)) == (True, False)
