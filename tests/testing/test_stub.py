import asyncio
import json
import subprocess
import sys
from pathlib import Path

import acp
import psutil
import pytest
from acp import schema

from acp_broker.testing.stub import ScenarioError, load_scenario, main
from acp_broker.testing.stub.vocabulary import AGENT_FLAGS, STEPS

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
STUB = [sys.executable, "-m", "acp_broker.testing.stub"]
PROMPT_REQUIRED = {"steering": {"idleBehavior": "promptRequired"}}
CLIENT_METHODS = {
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
    "elicitation/create": schema.CreateFormSessionElicitationRequest,
}


class Driver:
    """A bare ACP client that reads one frame at a time."""

    def __init__(self, scenario, cwd):
        self.cwd = str(cwd)
        self.process = subprocess.Popen([*STUB, scenario], cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.frames = []
        self.session = {}

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def read_until(self, **wanted):
        while True:
            frame = json.loads(self.process.stdout.readline())
            self.frames.append(frame)
            if wanted.items() <= frame.items():
                return frame

    def begin(self, method, **params):
        self.send(id=method, method=method, params={**self.session, **params})

    def call(self, method, **params):
        self.begin(method, **params)
        return self.read_until(id=method)

    def open(self):
        self.call("initialize", protocolVersion=1)
        self.session = {"sessionId": self.call("session/new", cwd=self.cwd, mcpServers=[])["result"]["sessionId"]}
        return self

    def prompt(self, text="Go"):
        self.begin("session/prompt", prompt=[{"type": "text", "text": text}])
        return self

    def steer(self, text):
        return self.call("_session/steering", prompt=[{"type": "text", "text": text}], _meta=PROMPT_REQUIRED)

    def reply(self, method, result):
        self.send(id=self.read_until(method=method)["id"], result=result)

    def stop_reason(self):
        return self.read_until(id="session/prompt")["result"]["stopReason"]

    def updates(self, kind):
        updates = [frame["params"]["update"] for frame in self.frames if frame.get("method") == "session/update"]
        return [update for update in updates if update["sessionUpdate"] == kind]

    def said(self):
        return "".join(update["content"]["text"] for update in self.updates("agent_message_chunk"))


@pytest.fixture
def start(tmp_path):
    drivers = []

    def start(fixture=None, **scenario):
        path = FIXTURES / f"{fixture}.toml" if fixture else tmp_path / "scenario.json"
        if not fixture:
            path.write_text(json.dumps(scenario))
        drivers.append(Driver(path, tmp_path))
        return drivers[-1]

    yield start
    for driver in drivers:
        with driver.process:
            driver.process.kill()


def selected(option_id):
    return {"outcome": {"outcome": "selected", "optionId": option_id}}


def test_official_client_completes_a_turn_without_a_scenario(tmp_path):
    said = []

    class Client:
        async def session_update(self, session_id, update, **_):
            said.append(update.content.text)

    async def converse():
        async with acp.spawn_agent_process(Client(), *STUB) as (agent, _):
            await agent.initialize(protocol_version=1)
            session = await agent.new_session(cwd=str(tmp_path), mcp_servers=[])
            prompt = [schema.TextContentBlock(type="text", text="Go")]
            return await agent.prompt(session_id=session.session_id, prompt=prompt)

    assert asyncio.run(converse()).stop_reason == "end_turn"
    assert said == ["I am a stub, and I did nothing."]


def test_well_behaved_steps_act_and_are_valid_for_the_sdk(start, tmp_path):
    (tmp_path / "old.txt").write_text("old")
    steps = [
        {"think": "Hm", "repeat": 2, "pace": 0},
        {"plan": ["Write", "Test"], "done": 1},
        {"tool": "Look", "kind": "read", "paths": ["old.txt"], "output": "old"},
        {"write": "src/new.txt", "text": "{prompt}", "ask": True, "allowed": [{"say": "{answer} "}]},
        {"delete": "old.txt"},
        {"run": "cat src/new.txt"},
        {"question": "Which?", "choices": ["a", "b"], "answered": [{"say": "{output} {answer} {model}", "id": "m"}]},
        {"notice": "!"},
        {"usage": {"input": 7, "output": 3}, "cost": 0.5},
    ]
    stub = start(steps=steps, agent={"modes": ["ask"], "models": ["small"], "steering": True}).open().prompt("hello")
    stub.reply("session/request_permission", selected("allow"))
    stub.reply("elicitation/create", {"action": "accept", "content": {"answer": "b"}})
    assert stub.stop_reason() == "end_turn"
    assert stub.said() == "allow hello b small!"
    assert not (tmp_path / "old.txt").exists()

    initialized, opened, *during_turn, ended = stub.frames
    schema.InitializeResponse.model_validate(initialized["result"])
    assert len(schema.NewSessionResponse.model_validate(opened["result"]).config_options) == 2
    schema.PromptResponse.model_validate(ended["result"])
    assert ended["result"]["usage"]["totalTokens"] == 10
    for frame in during_turn:
        CLIENT_METHODS[frame["method"]].model_validate(frame["params"])


def test_turns_go_in_order_by_match_and_the_last_repeats(start):
    turns = [{"match": "odd", "steps": [{"say": "a"}]}, {"steps": [{"say": "b"}]}, {"steps": [{"say": "c"}]}]
    stub = start(turns=turns).open()
    for prompt in ("go", "an odd one", "go", "go"):
        stub.prompt(prompt).stop_reason()
    assert stub.said() == "bacc"


def test_denial_can_end_the_turn_and_leave_the_call_open(start, tmp_path):
    stub = start("denial_ends_turn").open().prompt()
    stub.reply("session/request_permission", selected("reject"))
    assert stub.stop_reason() == "cancelled"
    assert not stub.updates("tool_call_update")
    assert not (tmp_path / "note.txt").exists()


def test_cancel_kills_the_running_command(start, tmp_path):
    stub = start(steps=[{"run": "echo $$ > pid; mv pid started; exec sleep 30"}]).open().prompt()
    watcher = start(steps=[{"wait_for_file": "started"}]).open().prompt()
    assert watcher.stop_reason() == "end_turn"
    stub.send(method="session/cancel", params=stub.session)
    assert stub.stop_reason() == "cancelled"
    assert not psutil.pid_exists(int((tmp_path / "started").read_text()))


def test_steering_is_off_by_default(start):
    assert start(steps=[]).open().steer("left")["error"]["code"] == -32601


def test_steer_is_injected_only_during_a_turn(start):
    stub = start(
        steps=[{"wait_for_file": "go"}, {"wait_for_steer": True}, {"say": "{steer}"}], agent={"steering": True}
    )
    assert stub.open().steer("early")["result"]["outcome"] == "promptRequired"
    assert stub.prompt().steer("left")["result"]["outcome"] == "injected"
    Path(stub.cwd, "go").touch()
    assert (stub.stop_reason(), stub.said()) == ("end_turn", "left")


def test_turn_can_end_as_a_steer_arrives(start):
    stub = start("turn_ends_as_steer_arrives").open().prompt()
    assert stub.steer("left")["result"]["outcome"] == "promptRequired"
    assert stub.frames[-2]["result"] == {"stopReason": "end_turn"}


def test_settings_are_changed_refused_or_ignored(start):
    stub = start(agent={"models": ["a", "b"], "efforts": ["low", "high"], "ignore_settings": ["model"]}).open()
    assert stub.call("session/set_config_option", configId="model", value="z")["error"]["code"] == -32602
    stub.call("session/set_config_option", configId="model", value="b")
    options = stub.call("session/set_config_option", configId="effort", value="high")["result"]["configOptions"]
    assert [option["currentValue"] for option in options] == ["a", "high"]


@pytest.mark.parametrize(("method", "expected"), [("session/load", "onetwo"), ("session/resume", "two")])
def test_another_process_goes_on_with_the_session(start, method, expected):
    scenario = {"turns": [{"steps": [{"say": "one"}]}, {"steps": [{"say": "two"}]}], "agent": {"history": "history"}}
    first = start(**scenario).open().prompt()
    first.stop_reason()
    second = start(**scenario)
    assert second.call(method, sessionId="unknown", cwd=second.cwd)["error"]["code"] == -32002
    second.session = first.session
    second.call(method, cwd=second.cwd)
    second.prompt().stop_reason()
    assert second.said() == expected


def test_framing_faults_put_the_promised_bytes_on_the_wire(start):
    steps = [{"huge_line": 100_000}, {"terminal_title": "t"}, {"split_characters": "é"}, {"lone_surrogate": "a"}]
    stdout = start(steps=steps).open().prompt().process.stdout
    huge, titled, surrogate = (stdout.readline().rstrip() for _ in range(3))
    assert len(huge) == 100_000
    assert json.loads(huge)
    assert titled.startswith(b"\x1b]0;t\x07{")
    assert "é" in titled.decode()
    assert b'"a\\ud83d"' in surrogate


def test_crash_leaves_the_children_in_the_pid_file(start, tmp_path):
    stub = start("leaves_children_and_crashes").open().prompt()
    assert stub.process.wait() == 3
    own_pid, *pids = map(int, (tmp_path / "pids").read_text().split())
    children = [psutil.Process(pid) for pid in pids]
    for child in children:
        child.kill()
    assert (own_pid, len(children)) == (stub.process.pid, 4)


def test_end_of_stdin_ends_a_hanging_stub_whose_log_has_every_frame(start, tmp_path):
    stub = start(steps=[{"hang": True}], agent={"log": "log"}).open().prompt()
    stub.process.stdin.close()
    assert stub.process.wait() == 0
    logged = [json.loads(line)["method"] for line in (tmp_path / "log").read_text().splitlines()]
    assert logged == ["initialize", "session/new", "session/prompt"]


def test_start_imports_nothing_slow():
    script = "import sys; before = set(sys.modules); import acp_broker.testing.stub; print(*set(sys.modules) - before)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"asyncio", "dataclasses", "difflib", "pydantic", "subprocess", "tomllib", "typing"} & set(imported)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.toml")), ids=lambda path: path.stem)
def test_fixture_loads(path):
    assert load_scenario(str(path))["turns"]


@pytest.mark.parametrize(
    ("name", "text"), [("s.toml", 'steps = [{say = """a\nb"""}]\n'), ("s.json", '{"steps":\n[{"say": "a\\nb"}]}')]
)
def test_bom_and_crlf_read_the_same(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_scenario(str(tmp_path / name))["turns"] == [{"steps": [{"say": "a\nb"}]}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('steps = [{say = "a"}, {sya = "b"}]', "steps[1]: unknown step 'sya'; did you mean 'say'?"),
        ('steps = [{say = "a", repaet = 2}]', "steps[0]: unknown key 'repaet'; did you mean 'repeat'?"),
        ('steps = [{say = "a", sleep = 1}]', "steps[0]: a step has one verb, and this has say and sleep"),
        ('steps = [{sleep = "1s"}]', "steps[0].sleep: expected a number from 0 up, not '1s'"),
        ('[[turns]]\nsteps = [{run = "x", denied = [{stop = "canceled"}]}]', "turns[0].steps[0].denied[0].stop: "),
        ('steps = [{stop = "canceled"}]', "did you mean 'cancelled'?"),
        ("[agent]\nstearing = true", "agent: unknown key 'stearing'; did you mean 'steering'?"),
        ("steps = []\n[[turns]]", "not both"),
        ("", "the scenario is empty"),
        ("steps = = 1", "line 1"),
    ],
)
def test_wrong_scenario_exits_2_with_file_place_and_cause(tmp_path, capsys, text, message):
    path = tmp_path / "wrong.toml"
    path.write_text(text)
    assert main(str(path)) == 2
    printed = capsys.readouterr().err
    assert printed.startswith(f"stub: {path}: ")
    assert message in printed


def test_missing_scenario_is_named():
    with pytest.raises(ScenarioError, match=r"absent\.toml: No such file"):
        load_scenario("absent.toml")


def test_manual_has_every_step_and_flag():
    manual = (ROOT / "docs" / "stub.md").read_text(encoding="utf-8")
    assert [name for name in [*STEPS, *AGENT_FLAGS] if f"`{name}" not in manual] == []
