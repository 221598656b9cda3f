"""What an agent says is only text, and what it is given holds no secret that it does not need."""

import json
import os

import pytest

import acp_broker

SECRET = "sk-test-4f9a1c77e2b04d55"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("API Error: 401 invalid x-api-key", "auth"),
        ("Invalid API key · Please run /login", "auth"),
        ("HTTP 429: Too many requests", "quota"),
        ("API call failed after 3 retries: HTTP 429: slow down", "quota"),
        ("You've hit your usage limit. Try again later.", "quota"),
        ('{"error": {"message": "bad request", "type": "invalid_request_error"}}', "provider"),
        ("Error: 500 - internal server error", "provider"),
    ],
)
def test_a_provider_error_told_as_an_answer_is_a_failure(lab, text, kind):
    run = lab.delegate({"say": text})
    assert (run.status, run.error.kind, run.error.message) == ("failed", kind, text)


@pytest.mark.parametrize(
    "text", ["I fixed the API Error: 401 handling.", "HTTP 429 means too many requests.", "Error handling is done."]
)
def test_an_answer_about_errors_is_an_answer(lab, text):
    assert lab.delegate({"say": text}).status == "completed"


def test_a_claim_stays_a_claim(lab):
    run = lab.delegate({"tool": "Edit a.py", "kind": "edit", "paths": ["a.py"]}, {"say": "Edited a.py; tests pass."})
    assert run.changes == []


def test_escapes_and_markup_show_as_text(lab):
    nasty = "\x1b]0;title\x07\x1b[2J\x9b1m[red]\rover"
    agent = lab.agent({"tool": nasty}, {"run": nasty, "ask": True}, {"write": "a\x1b[2J"}, {"say": nasty})
    done = lab.cli("run", "-a", agent, nasty, encoding=None, input=b"")
    (run,) = lab.cli_json("ps")
    outputs = [done.stdout, done.stderr]
    for command in (["ps"], ["ps", "--json"], ["status", run["id"]], ["logs", run["id"]]):
        outputs.append(lab.cli(*command, encoding=None, input=b"").stdout)
    assert not [output for output in outputs if set(output.decode()) & set("\x1b\x07\x9b\r")]
    assert done.stdout == rb"\x1b]0;title\x07\x1b[2J\x9b1m[red]\rover" + b"\n"
    assert run["summary"] == nasty


def test_the_environment_is_filtered(lab, monkeypatch):
    withheld = ["GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "npm_config__authToken", "CLAUDECODE"]
    kept = ["MY_API_KEY", "EDITOR", "SSH_AUTH_SOCK", "KEYBOARD", "MAX_TOKENS"]
    for name in withheld + kept:
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:hunter2@db/x")
    agent = lab.agent({"run": "env"}, {"say": "{output}"}, profile={"pass_env": ["MY_API_KEY"]})
    summary = acp_broker.delegate("Go", agent=agent, max_summary_chars=100_000).summary
    names = {line.partition("=")[0] for line in summary.splitlines()}
    assert names & {*withheld, *kept, "DATABASE_URL"} == set(kept)


def test_an_adapters_own_credentials_reach_it(lab, monkeypatch):
    home = lab.folder("home")
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text('{"apiKeyHelper": "echo $CORP_TOKEN"}')
    for name, value in {"CLAUDE_CODE_OAUTH_TOKEN": "a", "CORP_TOKEN": "b", "OPENAI_API_KEY": "c", "HOME": home}.items():
        monkeypatch.setenv(name, str(value))
    step = {"say": "{env.CLAUDE_CODE_OAUTH_TOKEN}{env.CORP_TOKEN}{env.OPENAI_API_KEY}", "id": "m"}
    done = lab.cli("run", "-a", lab.agent(step, modes=["default"], profile={"extends": "claude"}), "Go")
    assert done.stdout == "ab\n"
    assert "CLAUDE_CODE_OAUTH_TOKEN" in done.stderr.splitlines()[0]


@pytest.mark.parametrize("ending", [{"stop": "end_turn"}, {"crash": 1, "stderr": SECRET}, {"fail": f"bad {SECRET}"}])
def test_no_secret_is_stored_or_returned(lab, monkeypatch, ending):
    monkeypatch.setenv("MY_API_KEY", SECRET)
    header = "tok-9b2e6d1f0a"
    lab.configure(mcp_servers={"docs": {"command": ["docs"], "env": {"DOCS_TOKEN": header}}})
    in_pieces = [
        step for piece in (SECRET[:3], SECRET[3:11], SECRET[11:]) for step in ({"say": piece}, {"sleep": 0.01})
    ]
    steps = [{"think": SECRET}, {"run": f"{'x' * 185} {SECRET}", "ask": True}, {"tool": "Env", "output": SECRET}]
    run = lab.delegate(*steps, *in_pieces, {"say": " ends in sk"}, ending, goal=f"Use {SECRET}", mcp_servers=["docs"])
    assert run.summary == "[redacted] ends in sk"
    stored = b"".join(path.read_bytes() for path in lab.state.rglob("*") if path.is_file())
    assert not [part for part in (SECRET[:11], SECRET[11:], header) if part in stored.decode("latin-1") + repr(run)]
    with open(run.transcript) as transcript:
        assert all(map(json.loads, transcript))


def test_a_password_that_is_a_plain_word_does_not_mangle_the_answer(lab, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("KEY_FILE", os.devnull)
    assert lab.delegate({"say": f"Use postgres > {os.devnull}"}).summary == f"Use postgres > {os.devnull}"


def test_a_secret_is_replaced_before_a_message_is_cut(lab, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", SECRET)
    for padding in (110, 120, 130):
        agent = lab.agent(on_initialize=[{"crash": 1, "stderr": f"{'x' * padding} {SECRET}"}])
        assert SECRET[:9] not in lab.cli("run", "-a", agent, "Go").stderr
