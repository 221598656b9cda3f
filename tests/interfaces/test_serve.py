import json
import subprocess

import pytest

from tests.support import wait_until


def request(method, request_id=1, **params):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def test_the_methods_and_notifications(lab):
    agent = lab.agent("steer_injected")
    client = lab.serve()
    run_id = client.call("spawn", goal="Go", agent=agent)["id"]
    waiting = client.begin("wait", ids=[run_id])
    assert client.notification("run/progress")["id"] == run_id
    wait_until((lab.workspace / "ready").exists)
    assert client.call("status", id=run_id[:6])["status"] == "running"
    assert client.call("steer", id=run_id, text="Use tabs") == {"delivery": "injected"}
    (run,) = client.response(waiting)["result"]["runs"]
    assert run["summary"].endswith("Use tabs")
    assert client.notification("run/finished") == run == client.call("status", id=run_id)
    assert client.call("cancel", id=run_id) == run
    assert client.call("list") == {"runs": [run], "next_cursor": None}
    assert client.call("transcript", id=run_id, part="answer")["text"] == run["summary"]
    assert {"claude", "codex", "stub", agent} <= {each["name"] for each in client.call("agents")["agents"]}
    batch = client.call("delegate_many", tasks=[{"goal": goal, "agent": "stub"} for goal in "abc"])
    assert [(each["goal"], each["status"]) for each in batch["runs"]] == [(goal, "completed") for goal in "abc"]


BAD_LINES = [
    (b"not json", None, -32700),
    (b'{"jsonrpc":"2.0","id":7,"method":"status","params":{"id":"\xff"}}', None, -32700),
    (b"[" * 40_000 + b"]" * 40_000, None, -32700),
    (b'"' + b"x" * 300_000 + b'"', None, -32600),
    (b"42", None, -32600),
    (b"[]", None, -32600),
    (b'{"id":7,"method":"agents"}', 7, -32600),
    (b'{"jsonrpc":"2.0","id":7,"method":3}', 7, -32600),
    (b'{"jsonrpc":"2.0","id":{},"method":"agents"}', None, -32600),
    (b'{"jsonrpc":"2.0","id":7,"method":"agents","params":"x"}', 7, -32600),
    (b'{"jsonrpc":"2.0","id":7,"method":"status","params":["x"]}', 7, -32602),
    (b'{"jsonrpc":"2.0","id":7,"method":"status","params":{"id":' + b"[" * 400 + b"]" * 400 + b"}}", 7, -32602),
    (b'{"jsonrpc":"2.0","id":1e999,"method":"agents"}', None, -32600),
    (request("delegate", 7, goal="Go", agent="stub", files=["~nobody-at-all/x"]).encode(), 7, -32602),
    (request("fly", 7).encode(), 7, -32601),
    (request("status", 7, id="nope").encode(), 7, -32602),
    (request("status", 7, id=3).encode(), 7, -32602),
    (request("delegate", 7).encode(), 7, -32602),
    (request("delegate", 7, goal=["Go"], self=1).encode(), 7, -32602),
    (request("wait", 7, ids=[]).encode(), 7, -32602),
]


def test_bad_input_gets_the_right_error_and_work_goes_on(lab):
    lab.configure(limits={"max_frame_bytes": 100_000})
    agent = lab.agent("waits_for_gate")
    client = lab.serve()
    working = client.begin("delegate", goal="Go", agent=agent)
    for line, request_id, code in BAD_LINES:
        client.send(line)
        assert client.response(request_id)["error"]["code"] == code, line[:80]
    (lab.workspace / "go").touch()
    assert client.response(working)["result"]["status"] == "completed"
    assert not [message for message in client.seen if "id" in message]


def test_batches_notifications_and_extra_keys(lab):
    client = lab.serve()
    client.send(b'[{"jsonrpc":"2.0","id":"a","method":"list","trace":1},{"jsonrpc":"2.0","method":"list"},3]')
    good, bad = client.take(lambda message: isinstance(message, list))
    assert (good["result"]["runs"], bad["error"]["code"]) == ([], -32600)


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_when_input_ends_requests_are_answered_and_other_runs_interrupted(lab, source):
    hanging = lab.agent({"hang": True})
    text = "\ufeff" + request("spawn", 1, goal="Go", agent=hanging, access="read") + "\r\n\r\n"
    text += request("delegate", 2, goal="Go", agent="stub")
    (lab.root / "requests").write_text(text)
    with (lab.root / "requests").open() as file:
        done = lab.cli("serve", input=text) if source == "pipe" else lab.cli("serve", input=None, stdin=file)
    messages = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, done.stderr) == (0, "")
    assert [message["result"]["status"] for message in messages if message.get("id") == 2] == ["completed"]
    finished = [message["params"]["status"] for message in messages if message.get("method") == "run/finished"]
    assert finished == ["completed", "interrupted"]


def test_a_parent_that_vanishes_leaves_no_run(lab):
    agent = lab.agent("leaves_children_and_hangs")
    process = lab.start("serve")
    process.stdin.write(request("delegate", goal="Go", agent=agent).encode() + b"\n")
    process.stdin.close()
    wait_until((lab.workspace / "ready").exists)
    process.stdout.close()
    wait_until(lambda: not lab.survivors(), patience=2)
    process.wait()
    assert lab.cli_json("ps")[0]["status"] == "interrupted"


def test_a_parent_that_does_not_read_stalls_no_run_and_misses_no_result(lab):
    agent = lab.agent({"say": "x" * 60_000})
    process = lab.start("serve", stderr=subprocess.DEVNULL)
    for number in range(5):
        spawn = request("spawn", number, goal="Go", agent=agent, access="read", max_summary_chars=100_000)
        process.stdin.write(spawn.encode() + b"\n")
    process.stdin.flush()
    wait_until(lambda: len(lab.cli_json("ps", "--status", "completed")) == 5)
    assert process.communicate()[0].count(b'"run/finished"') == 5
