"""`acp-broker mcp` as a process: how it ends, and what it inherits from a run that it is inside."""

import json
import shlex
import signal
import sys

import pytest

from tests.support import ACP_BROKER, PATIENCE, Client, wait_until

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
# A host that is killed while something else keeps its end of the pipes open.
MIDDLEMAN = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])", *ACP_BROKER]
# An agent's own MCP client: it strips the environment, as Codex does, and asks for all that it can.
GREEDY = """
import json, subprocess, sys
server = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"HOME": sys.argv[1]})
def call(method, params):
    server.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\\n")
    server.stdin.flush()
    return json.loads(server.stdout.readline())["result"]
call("initialize", HELLO)
for more in ({"access": "full"}, {}):
    print(call("tools/call", {"name": "delegate", "arguments": {"goal": "Again", **more}})["content"][0]["text"])
server.stdin.close()
server.wait()
""".replace("HELLO", json.dumps(HELLO))


@pytest.mark.parametrize("ending", ["end of input", "death of the host", signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_any_ending_leaves_no_process_and_the_run_reads_interrupted(lab, ending):
    agent = lab.agent({"leave_child": "setsid"}, {"touch": "ready"}, {"hang": True}, pid_file="pids")
    process = lab.start("mcp", program=MIDDLEMAN if ending == "death of the host" else ACP_BROKER)
    client = Client(process)
    client.call("initialize", **HELLO)
    client.begin("tools/call", name="delegate", arguments={"goal": "Go", "agent": agent})
    wait_until((lab.workspace / "ready").exists)
    if ending == "end of input":
        process.stdin.close()
    else:
        process.send_signal(signal.SIGKILL if ending == "death of the host" else ending)
    client.rest()
    wait_until(lambda: not lab.survivors(), 2)
    assert process.stderr.read() == b""
    assert [run["status"] for run in lab.cli_json("ps")] == ["interrupted"]


def test_an_agent_that_loads_the_broker_itself_keeps_its_ceiling_and_meets_the_depth_limit(lab):
    server = [*ACP_BROKER, "mcp", "--access", "full", "--config", str(lab.config_file)]
    command = shlex.join([sys.executable, "-c", GREEDY, str(lab.folder("home")), *server])
    lab.configure(default_agent=lab.agent({"run": command}, {"say": "{output}"}))
    summary = lab.cli_json("run", "Go")["summary"]
    assert summary.count("access: full is more than the caller has: edit") == 2
    assert summary.count("past max_depth (2)") == 1


def test_a_line_past_the_limit_is_refused_before_it_ends_and_the_next_is_served(lab):
    lab.configure(limits={"max_frame_bytes": 1024})
    process = lab.start("mcp")
    process.stdin.write(b"x" * 2000)
    process.stdin.flush()
    assert "max_frame_bytes (1024)" in json.loads(process.stdout.readline())["error"]["message"]
    process.stdin.write(b"\n")
    assert Client(process).call("initialize", **HELLO)["serverInfo"]["name"] == "acp-broker"


def test_a_door_needs_no_config_and_opens_no_store(lab):
    lab.config_file.write_text("not TOML")
    client = Client(lab.start("mcp", "--door", lab.root / "socket"))
    client.call("initialize", **HELLO)
    assert client.call("tools/call", name="status", arguments={})["isError"]
    client.process.stdin.close()
    assert client.process.wait(PATIENCE) == 0
    assert not lab.state.exists()
