"""Tasks and config files."""

import pytest

import acp_broker
from acp_broker import InvalidInput
from acp_broker.agents.catalog import load_checked_config as load_config
from acp_broker.contract.task import as_task


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"timout": 5}, "timout: unknown key, did you mean 'timeout'"),
        ({"access": "reed"}, "access: 'reed' is not valid, did you mean 'read'"),
        ({"timeout": 0}, "timeout: should be greater than 0"),
        ({"timeout": True}, "timeout: should be a valid number"),
        ({"timeout": float("nan")}, "timeout: should be a finite number"),
        ({"timeout": "soon"}, "timeout: should be seconds, or a duration"),
        ({"allow_commands": "pytest"}, "allow_commands: should be a valid list"),
        ({"allow_commands": ["a; b"]}, "allow_commands: "),
        ({"goal": " \n"}, "goal: should not be empty"),
        ({"goal": "\ud800"}, "goal: "),
        ({"cwd": "missing"}, "cwd: missing: No such file or directory"),
        ({"cwd": __file__}, "Not a directory"),
        ({"cwd": "a\0b"}, "cwd: a path cannot hold a NUL"),
    ],
)
def test_a_wrong_task_is_refused_before_anything_starts(lab, fields, message):
    with pytest.raises(InvalidInput, match=message):
        acp_broker.delegate(**{"goal": "Go", "agent": "stub", **fields})
    assert not (lab.state / "runs").exists()


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("10m", 600), ("2h", 7200), ("1.5", 1.5), ("1h30m", 5400), (" 5 M ", 300)]
)
def test_durations(text, seconds):
    assert as_task("Go", timeout=text).timeout == seconds


def test_a_task_beats_its_profile_and_a_profile_beats_the_defaults(lab):
    agent = lab.agent(
        {"say": "{prompt} {env.LOG}"}, profile={"timeout": "7m", "access": "full", "env": {"LOG": "warn"}}
    )
    lab.configure(default_agent=agent, defaults={"timeout": 1, "allow_commands": ["npm test"]})
    summary = acp_broker.delegate("Go", access="read").summary
    assert all(part in summary for part in ("You have 7m", "`npm test`", "Change nothing", "warn"))


CONFIG = 'default_agent = "mine"\n[defaults]\ncontext = """é\nb"""\n[agents.mine]\ncommand = "my-agent --acp"\n'


def test_a_bom_and_crlf_read_the_same(tmp_path):
    (tmp_path / "clean").write_bytes(CONFIG.encode())
    (tmp_path / "windows").write_bytes(CONFIG.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_config(tmp_path / "windows") == load_config(tmp_path / "clean")
    assert load_config(tmp_path / "clean").agents["mine"].command == ["my-agent", "--acp"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[limits]\nmax_concurent = 2", "limits.max_concurent: unknown key, did you mean 'max_concurrent'"),
        (b"[agents.mine]\ncomand = []", "agents.mine.comand: unknown key, did you mean 'command'"),
        (b"[agents.mine]\nenv = {}", "agents.mine: needs"),
        (b'[defaults]\ntimeout = "later"', "defaults.timeout: should be seconds"),
        (b"agents = 3", "agents: should be a valid dictionary"),
        (b"[defaults", "not valid TOML"),
        (CONFIG.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_wrong_config_names_file_key_and_cause(lab, content, message):
    lab.config_file.write_bytes(content)
    done = lab.cli("agents")
    assert done.returncode == 2
    assert done.stderr.startswith(f"Error: {lab.config_file}: ")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
