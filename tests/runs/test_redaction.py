"""No secret, and no part of one, reaches the disk."""

import base64
import json
import random
from pathlib import Path

import pytest

from acp_broker.runs.record.redaction import Redactor, StreamRedactor
from acp_broker.testing import Scenario, Turn
from tests.interop.schema import conversation_in, official_schema
from tests.support import wait_until

PART = 8


def key(seed, size=18):
    return base64.b64encode(random.Random(seed).randbytes(size), b"Aa").decode()


SECRET = key(0, 45)
PEM_LINES = [key(seed, 48) for seed in range(100, 108)]
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *PEM_LINES, "-----END PRIVATE KEY-----"])


def leaks(lab, *secrets, also=()):
    """The names of the stored files that hold any part of these."""
    parts = {secret[at : at + PART].encode() for secret in secrets for at in range(max(len(secret) - PART + 1, 1))}
    files = [*also, *(path for path in lab.state.rglob("*") if path.is_file())]
    return [path.name for path in files if any(map(path.read_bytes().__contains__, parts))]


def diff_of(transcript):
    return Path(transcript).with_name("changes.diff").read_text()


@pytest.fixture
def given(lab, monkeypatch):
    """Secrets in every place where a server can have one."""
    keys = [key(seed) for seed in range(1, 12)]
    monkeypatch.setenv("TENANT", keys[0])
    flags = ["--api-key", keys[1], f"--token={keys[2]}", keys[3], "--header", f"X-Access: {keys[4]}"]
    local = {
        "command": ["docs", "--stdio", "@acme/server-docs", str(lab.workspace), *flags, "--password", "open-sesame"],
        "env": {"ACCESS": keys[5], "PIN": "x7#q", "REGION": "eu-central-1"},
        "pass_env": ["TENANT", "PATH"],
    }
    remote = {
        "url": f"http://me:{keys[6]}@localhost/streamable/{keys[7]}/mcp?k={keys[8]}&transport=streamable-http",
        "headers": {"X-Access": keys[9], "X-Other": f"Basic {keys[10]}", "Accept": "application/json"},
    }
    lab.configure(mcp_servers={"local": local, "remote": remote})
    return [*keys, "open-sesame"]


def test_what_a_server_is_given_is_not_stored(lab, given):
    words = f"--stdio --api-key @acme/server-docs application/json eu-central-1 streamable-http {lab.workspace}"
    text = " ".join([words, *given])
    stub = lab.stub_agent("stub", Scenario(Turn({"write": "notes", "text": text}, {"say": text})))
    offer_http = """exec "$@" | sed -u 's/"loadSession"/"mcpCapabilities":{"http":true},&/' """
    agent, cassette = lab.profile("stub", command=["sh", "-c", offer_http, "sh", *stub.command]), lab.root / "cassette"
    servers = ["--mcp-server", "local", "--mcp-server", "remote"]
    run = lab.cli_json("run", "-a", agent, *servers, "--record", cassette, "Go")
    assert leaks(lab, *given, "x7#q", also=[cassette]) == []
    assert run["summary"] == words + " [redacted]" * len(given)
    assert run["summary"] in diff_of(run["transcript"])
    assert all(secret in json.dumps(lab.received(agent)) for secret in given)
    assert official_schema().conversation_faults(conversation_in(run["transcript"]), "client") == []


def test_a_run_without_the_server_keeps_its_secrets_too(lab, given):
    lab.delegate({"say": "{prompt}"}, goal=" ".join(given))
    assert leaks(lab, *given) == []


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\n    "])
def test_a_key_of_several_lines(lab, monkeypatch, separator):
    monkeypatch.setenv("DEPLOY_KEY", PEM)
    text = PEM.replace("\n", separator)
    run = lab.delegate({"write": "key.pem", "text": f"before\n{text}\nafter\n"}, {"say": text})
    assert leaks(lab, *PEM_LINES) == []
    assert "+after" in diff_of(run.transcript)
    lab.git("apply", "--stat", Path(run.transcript).with_name("changes.diff"))


@pytest.mark.parametrize(
    ("secret", "command"),
    [
        (SECRET, "echo $(echo {})"),
        (SECRET, "curl a,{{b}}{}"),
        (f"{SECRET[:9]}({SECRET[9:]}", "login {}"),
        (f"{SECRET[:20]}\\{SECRET[20:40]}", "login '{}'"),
    ],
    ids=["expansion", "braces", "middle", "escaped"],
)
def test_a_secret_in_a_denied_command(lab, monkeypatch, secret, command):
    monkeypatch.setenv("MY_API_KEY", secret)
    run = lab.delegate({"run": command.format(secret), "ask": True}, {"say": "Denied."})
    assert run.denied
    assert leaks(lab, secret) == []


@pytest.mark.parametrize("secret", [key(1, 900), " ".join(PEM_LINES), PEM], ids=["long", "spaced", "lines"])
def test_a_secret_where_standard_error_is_cut(lab, monkeypatch, secret):
    monkeypatch.setenv("MY_API_KEY", secret)
    run = lab.delegate({"crash": 1, "stderr": f"{secret} {'.' * (4100 - len(secret))}"})
    assert run.error.kind == "crash"
    assert leaks(lab, secret.removeprefix(PEM[:28]).removesuffix(PEM[-26:])) == []


def test_an_answer_that_ends_inside_a_secret(lab, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", SECRET)
    assert lab.delegate({"say": f"It is {SECRET[:-1]}"}).summary == "It is [redacted]"
    assert leaks(lab, SECRET) == []


def test_words_that_a_secret_shares_with_ordinary_text_stay(lab, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres-staging-4711")
    monkeypatch.setenv("CHAT_WEBHOOK", f"http://chat.example.com/{SECRET}")
    goal = "Restart postgres, see http://chat.example.com/help"
    assert lab.delegate({"say": "Done."}, goal=goal).goal == goal


def test_a_killed_run_that_another_environment_measures(lab, monkeypatch):
    lab.repository()
    ready = lab.root / "ready"
    steps = [{"write": SECRET, "text": f"é{SECRET}x\n{PEM}\nafter\n"}, {"say": SECRET[:-1]}, {"touch": str(ready)}]
    agent = lab.agent(*steps, {"hang": True})
    with monkeypatch.context() as first_shell:
        first_shell.setenv("MY_API_KEY", SECRET)
        first_shell.setenv("DEPLOY_KEY", PEM)
        broker = lab.start("run", "-a", agent, "Go")
    wait_until(lambda: ready.exists() and any(path.read_text() for path in lab.state.glob("runs/*/answer.txt")))
    broker.kill()
    broker.wait()
    assert leaks(lab, SECRET, *PEM_LINES) == []
    (run,) = wait_until(lambda: lab.cli_json("ps", "--status", "interrupted"))
    assert leaks(lab, SECRET, *PEM_LINES) == []
    assert "+é[redacted]x\n" in diff_of(run["transcript"])
    assert list(lab.state.rglob("fingerprints.json")) == []


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 50])
def test_a_stream_in_chunks_of_any_size(size):
    stream, text = StreamRedactor(Redactor([SECRET, PEM])), f"It is {SECRET}, or {PEM_LINES[3]}."
    chunks = [stream.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(chunks) + stream.finish() == "It is [redacted], or [redacted]."


def test_a_frame_of_any_depth_and_spelling():
    secret = f'é"{SECRET}'
    opening, closing = b"[" * 900, b"]" * 900
    frame = opening + json.dumps({"a\\": secret}).encode() + closing
    assert Redactor([secret]).json(frame) == opening + rb'{"a\\": "[redacted]"}' + closing
