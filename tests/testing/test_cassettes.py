"""Recording a stub and playing it again. tests/real/test_cassettes.py does the same with real agents."""

import json
import shlex

import pytest

import acp_broker
from acp_broker.testing.recording.scrubbing import Scrubber
from acp_broker.testing.steps import crash, hang, reveal_secret, run, say, tool, touch, wait_for_steer, write
from acp_broker.testing.stub import main
from tests.support import ACP_BROKER, wait_until

SECRET = "sk-test-4f9a1c77e2b04d55"
HEADER = {"cassette": 1, "agent": None}
OPENING = [
    {"client": {"id": 1, "method": "initialize"}},
    {"agent": {"id": 1, "result": {"protocolVersion": 1}}},
    {"client": {"id": 2, "method": "session/new"}},
    {"agent": {"id": 2, "result": {"sessionId": "s"}}},
    {"client": {"id": "p", "method": "session/prompt", "params": {"sessionId": "s"}}},
]
ENDING = {"agent": {"id": "p", "result": {"stopReason": "end_turn"}}}


def said(text, **keys):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}, **keys}
    return {"agent": {"method": "session/update", "params": {"sessionId": "s", "update": update}}}


def cassette_of(folder, *entries, header=HEADER):
    path = folder / "made.jsonl"
    path.write_text("".join(json.dumps(entry) + "\n" for entry in (header, *entries)))
    return path


def record(lab, agent, *flags):
    path = lab.root / "run.jsonl"
    return path, lab.cli_json("run", "-a", agent, "--record", path, *flags, "Go")


def replay(lab, cassette, goal="Go", switches=(), **fields):
    name = lab.profile("replay", command=lab.stub_agent("replay", cassette, **dict.fromkeys(switches, True)).command)
    return acp_broker.delegate(goal, agent=name, **fields)


def test_a_run_replays_in_another_folder_and_holds_no_secret_or_path(lab, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", SECRET)
    other = lab.folder("other")
    for folder in (lab.workspace, other):
        (folder / "old.txt").write_text("old\n")
        (folder / "kept.txt").write_text("one\n")
    shell = r"rm old.txt; echo two >> kept.txt; printf '\377\0' > b.bin; ln -s kept.txt link; chmod +x src/a.sh"
    here = str(lab.workspace)
    agent = lab.agent(
        write("src/a.sh", text="cd {cwd}; KEY={env.MY_API_KEY}\n", ask=True),
        run(shell),
        run("git push", ask=True),
        *(say(here[:9]), say(here[9:] + "/src has "), reveal_secret("MY_API_KEY")),
        profile={"pass_env": ["MY_API_KEY"]},
    )
    cassette, recorded = record(lab, agent)
    text = cassette.read_text()
    assert [part for part in (here[9:], SECRET[5:10], SECRET[-5:]) if part in text] == []

    command = shlex.join([*ACP_BROKER, "stub", "--strict", str(cassette)])
    played = lab.cli_json("run", "--command", command, "--cwd", other, "Go")
    assert (played["status"], played["summary"]) == ("completed", f"{other}/src has [redacted]")
    assert (played["changes"], played["denied"]) == (recorded["changes"], recorded["denied"])
    assert (len(played["changes"]), len(played["denied"])) == (5, 1)
    assert (other / "src/a.sh").read_text() == f"cd {other}; KEY=[redacted]\n"
    assert (other / "src/a.sh").stat().st_mode & 0o100
    assert ((other / "b.bin").read_bytes(), str((other / "link").readlink())) == (b"\xff\0", "kept.txt")


def test_a_denial_in_place_of_a_permission_diverges_before_the_edit(lab):
    steps = write("first"), run("truncate -s0 second", title="Write second", ask=True), say("Done.")
    cassette, _ = record(lab, lab.agent(*steps, profile={"allow_commands": ["truncate *"]}))
    played = replay(lab, cassette, cwd=lab.folder("other"))
    fault = "expected permission for 'Write second', and got a denial"
    assert fault in played.error.message
    assert [change.path for change in played.changes] == ["first"]
    (unmet,) = lab.unmet()
    line = int(unmet.partition("line ")[2].partition(":")[0])
    assert '"optionId": "allow"' in cassette.read_text().splitlines()[line - 1]


def test_a_crash_replays_and_another_prompt_diverges_only_if_strict(lab):
    cassette, _ = record(lab, lab.agent(say("Half"), crash(3, stderr="out of memory")))
    played = replay(lab, cassette, "Another goal")
    assert (played.summary, played.error.kind, lab.unmet()) == ("Half", "crash", [])
    assert all(words in played.error.message for words in ("code 3", "out of memory"))
    assert "was 'Go', and is now 'Another goal'" in replay(lab, cassette, "Another goal", ["strict"]).error.message
    assert lab.unmet()


def test_a_stopped_run_replays_with_the_work_of_its_open_call(lab):
    steps = [say("Half"), tool("Look"), tool("Build", during=[touch("part"), tool("Test"), hang()])]
    cassette, _ = record(lab, lab.agent(*steps), "--max-tool-calls", "2")
    played = replay(lab, cassette, cwd=lab.folder("other"), max_tool_calls=2)
    assert (played.status, played.summary, played.changes[0].path) == ("incomplete", "Half", "part")


def test_the_recorder_knows_an_agent_by_its_program_and_passes_on_its_exit(lab):
    program = lab.root / "codex-acp"
    program.symlink_to("/bin/sh")
    request = '{"jsonrpc":"2.0","id":1,"method":"authenticate","params":{"key":"hunter2"}}\n'
    done = lab.cli("record", "run.jsonl", "--", program, "-c", 'read line; echo "$line" >&2; exit 3', input=request)
    assert (done.returncode, done.stderr) == (3, request)
    header, sent, *_ = map(json.loads, (lab.workspace / "run.jsonl").read_text().splitlines())
    assert (header["agent"], sent["client"]["params"]) == ("codex", {})


def test_a_worktree_run_is_recorded_in_its_worktree(lab):
    lab.repository(kept="x")
    cassette, _ = record(lab, lab.agent(run("echo a > a")), "--workspace", "worktree")
    assert [change.path for change in replay(lab, cassette, cwd=lab.folder("other")).changes] == ["a"]


def test_the_recorder_between_a_client_and_an_agent_keeps_a_steer(lab):
    stub = lab.stub_agent("inner", [tool("Wait", during=[wait_for_steer()]), run("touch made"), say("Steered.")])
    cassette = lab.root / "run.jsonl"
    lab.profile("recorder", command=[*ACP_BROKER, "record", str(cassette), "--", *stub.command])
    lab.profile("player", command=[*ACP_BROKER, "stub", str(cassette)])
    broker = lab.serve()
    for agent in ("recorder", "player"):
        run_id = broker.call("spawn", goal="Go", agent=agent, cwd=str(lab.folder(agent)))["id"]
        wait_until(lambda: broker.call("status", id=run_id)["tool_calls"])  # noqa: B023
        assert broker.call("steer", id=run_id, text="Left") == {"delivery": "injected"}
        (ended,) = broker.call("wait", ids=[run_id])["runs"]
        assert (ended["summary"], ended["changes"][0]["path"]) == ("Steered.", "made")


def test_recorded_time_is_kept_only_when_asked_and_a_cancel_cuts_it_short(lab):
    cassette = cassette_of(lab.root, *OPENING, {"time": 0.1, **said("Soon ")}, {"time": 600, **said("late")}, ENDING)
    assert replay(lab, cassette).summary == "Soon late"
    timed = replay(lab, cassette, switches=["timed"], idle_timeout=1)
    assert (timed.status, timed.summary.strip()) == ("timed_out", "Soon")
    assert "expected the agent to go on, and got session/cancel" in lab.unmet()[0]


def test_frames_are_read_in_the_recorded_agents_dialect(lab):
    entries = [*OPENING, said("Answer.", messageId="m"), said(" A notice."), ENDING]
    assert replay(lab, cassette_of(lab.root, *entries)).summary == "Answer. A notice."
    assert replay(lab, cassette_of(lab.root, *entries, header={**HEADER, "agent": "claude"})).summary == "Answer."


def test_a_turn_too_many_or_too_few_diverges(lab):
    cassette = cassette_of(lab.root, *OPENING, said("Done."), ENDING)
    assert "the recording is over" in replay(lab, cassette, verify="false").error.message
    assert lab.unmet()
    assert replay(lab, cassette_of(lab.root, *OPENING, said("Done."), ENDING, OPENING[-1])).status == "completed"
    (fault,) = lab.unmet()
    assert "line 9: " in fault
    assert "expected session/prompt" in fault


def test_a_cassette_writes_nothing_through_a_link(lab):
    outside = lab.folder("outside")
    (outside / "file").write_text("mine")
    (lab.workspace / "hard").hardlink_to(outside / "file")
    links = [{"file": "soft", "link": str(outside / "file")}, {"file": "out", "link": str(outside)}]
    writes = [{"file": name, "text": "theirs"} for name in ("hard", "soft", "out/file")]
    played = replay(lab, cassette_of(lab.root, *OPENING, *links, *writes, ENDING))
    assert "out/file: it leads out of the workspace" in played.error.message
    assert ((outside / "file").read_text(), (lab.workspace / "soft").read_text()) == ("mine", "theirs")
    assert lab.unmet()


@pytest.mark.parametrize(
    ("header", "entry", "message"),
    [
        ({"cassette": 2}, ENDING, "line 1: this release plays version 1, not 2"),
        (HEADER, {"file": "../x", "text": ""}, "line 2: file: '../x' is not a plain path"),
        (HEADER, {"file": "/x", "text": ""}, "not a plain path"),
        (HEADER, {"file": ".git/hooks/pre-commit", "text": ""}, "not a plain path"),
        (HEADER, {"file": "x"}, "a file has one of text"),
        (HEADER, {"agent": {"id": []}}, "agent.id: expected an integer"),
        (HEADER, {"say": "x"}, "an entry has one of client"),
    ],
)
def test_a_wrong_cassette_exits_2(tmp_path, capsys, header, entry, message):
    assert main(str(cassette_of(tmp_path, entry, header=header))) == 2
    assert message in capsys.readouterr().err


def test_recording_overwrites_only_a_cassette(lab):
    (lab.workspace / "notes.txt").write_text("Mine")
    done = lab.cli("run", "-a", "stub", "--record", "notes.txt", "Go")
    assert (done.returncode, (lab.workspace / "notes.txt").read_text()) == (2, "Mine")


@pytest.mark.parametrize("size", [1, 3, 100])
def test_scrubbing_however_the_text_is_cut(size):
    text = f"/home/u/app/a /home/u/apple /home/u. /tmp/x /var/tmp {SECRET}{SECRET}"
    pieces = [said(text[start : start + size]) for start in range(0, len(text), size)]
    Scrubber([SECRET], {"CWD": "/home/u/app", "HOME": "/home/u", "TMP": "/tmp"}).scrub(pieces)
    scrubbed = "".join(piece["agent"]["params"]["update"]["content"]["text"] for piece in pieces)
    assert scrubbed == "CWD/a HOME/apple HOME. TMP/x /var/tmp [redacted][redacted]"
