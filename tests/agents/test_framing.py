"""What agents do to the byte stream."""

import json
import os
from pathlib import Path

import psutil
import pytest

import acp_broker
from tests.support import wait_until


def chunk(text_json):
    update = '{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"' + text_json + '"}}'
    return {"raw": '{"jsonrpc":"2.0","method":"session/update","params":{"update":' + update + "}}\n"}


def test_long_lines_are_read(lab):
    run = lab.delegate("long_lines")
    assert (run.status, run.summary) == ("completed", "Done.")
    entries = [json.loads(line) for line in Path(run.transcript).read_text().splitlines()]
    sizes = [len(entry["text"]) for entry in entries if entry["type"] == "message"]
    assert sizes == pytest.approx([71_680, 20_000_000, 5], abs=300)


def test_a_line_past_the_limit_fails_the_run(lab):
    run = lab.delegate("line_past_frame_limit")
    assert (run.status, run.error.kind) == ("failed", "protocol")
    assert "max_frame_bytes" in run.error.message


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads peak memory from /proc")
def test_an_endless_line_is_not_held_in_memory(lab):
    lab.configure(limits={"max_frame_bytes": 1 << 20})
    agent = lab.agent({"huge_line": 300_000_000})
    client = lab.serve()
    assert "max_frame_bytes" in client.call("delegate", goal="Go", agent=agent)["error"]["message"]
    status = Path(f"/proc/{client.process.pid}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) < 120_000


@pytest.mark.parametrize(("fixture", "noise"), [("banner", "Welcome to the stub"), ("terminal_title", "working")])
def test_noise_is_kept_and_costs_no_frame(lab, fixture, noise):
    run = lab.delegate(fixture)
    assert (run.status, run.summary) == ("completed", "Done.")
    entries = map(json.loads, Path(run.transcript).read_text().splitlines())
    assert any(entry["type"] == "stderr" and noise in entry["text"] for entry in entries)


@pytest.mark.parametrize("noise", ['{"level":"info","message":"hi"}\n', "[1, 2]\n", "42\n", "\r\n", "\x1b]0;{x}\x07"])
def test_noise_that_looks_like_json(lab, noise):
    assert lab.delegate({"say": "Do"}, {"raw": noise}, {"say": "ne."}).summary == "Done."


@pytest.mark.parametrize("locale", ["C", "POSIX", "en_US.ISO-8859-1"])
def test_split_characters_arrive_whole_in_any_locale(lab, locale):
    agent = lab.agent("split_characters")
    env = {**os.environ, "LC_ALL": locale, "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert lab.cli("run", "-a", agent, "Go", env=env).stdout == "naïve 日本語 🎉\n"


def test_half_a_surrogate_pair(lab):
    assert lab.delegate("lone_surrogate").summary == "Before \ufffd after."


def test_a_surrogate_pair_cut_across_chunks_is_joined(lab):
    assert lab.delegate(chunk(r"Party \ud83c"), {"sleep": 0.02}, chunk(r"\udf89!")).summary == "Party 🎉!"


@pytest.mark.parametrize("fixture", ["odd_updates", "odd_requests", "stderr_flood"])
def test_oddities_never_fail_a_run(lab, fixture):
    run = lab.delegate(fixture, timeout=20)
    assert (run.status, run.summary) == ("completed", "Done.")
    assert Path(run.transcript).stat().st_size < 3_000_000


def test_an_unknown_request_gets_method_not_found(lab):
    assert '"code":-32601' in lab.delegate({"request": "_x/y"}, {"say": "{answer}"}).summary.replace(" ", "")


def test_a_call_announced_after_its_end_is_counted_once_and_stays_closed(lab):
    run = lab.delegate(
        {"update": {"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "completed"}},
        {"update": {"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Late", "status": "pending"}},
        {"hang": True},
        idle_timeout=0.3,
    )
    assert (run.error.kind, run.tool_calls) == ("stall", {"other": 1})


def test_the_deadline_holds_when_the_agent_stops_reading(lab):
    run = lab.delegate("stops_reading_stdin", goal="x" * 3_000_000, timeout=1)
    assert run.status == "timed_out"
    assert run.duration < 3
    assert not lab.survivors()


def test_the_transcript_stops_at_its_limit_and_the_run_goes_on(lab):
    lab.configure(limits={"max_transcript_bytes": 5000})
    run = lab.delegate({"say": "x" * 100, "repeat": 500, "id": "a"}, {"say": "Done.", "id": "b"})
    assert (run.status, run.summary) == ("completed", "Done.")
    text = Path(run.transcript).read_text()
    assert len(text) < 5500
    assert text.count("max_transcript_bytes") == 1


def test_a_run_leaves_no_descriptor_or_child(lab):
    agent = lab.agent({"say": "Done."})
    acp_broker.delegate("Go", agent=agent)
    me = psutil.Process()
    before = me.num_fds()
    acp_broker.delegate("Go", agent=agent)
    assert me.num_fds() <= before
    assert wait_until(lambda: not me.children())
