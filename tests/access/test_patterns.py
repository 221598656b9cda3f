import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_broker.access.decision import decide
from acp_broker.access.kinds import kinds_of
from acp_broker.access.patterns import check_pattern, pattern_covers
from acp_broker.access.rights import Rights
from acp_broker.contract.events import Action


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (" ", "empty"),
        ("pytest 'a", "unbalanced quote"),
        ("make && make test", "operator"),
        ("pytest |", "operator"),
        ("pytest > f", "'> f'"),
        ("pytest $ARGS", "ARGS"),
        ("bash -c 'make'", "script"),
        ("Bash(make && make test)", "operator"),
        ("Bash()", "syntax"),
    ],
)
def test_a_hopeless_pattern_names_its_cause(pattern, cause):
    with pytest.raises(ValueError, match=f"can never match: .*{cause}"):
        check_pattern(pattern)


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ("*", "A=1 make *"),
        ("*", "* *"),
        ("pytest *", "pytest"),
        ("pytest *", "pytest -q *"),
        ("npm run test:*", "npm run test:u*"),
        ("Bash(npm run test:*)", "npm run test *"),
        ("make * test", "make '*' test"),
    ],
)
def test_covers_only_one_way(wide, narrow):
    assert pattern_covers(wide, narrow)
    assert pattern_covers(narrow, narrow)
    assert not pattern_covers(narrow, wide)


@pytest.mark.parametrize(
    ("pasted", "meaning"),
    [
        ("pytest:*", "pytest *"),
        ("Bash(pytest:*)", "pytest *"),
        ("Bash(pytest *)", "pytest *"),
        ("Bash(CI=1 make:*)", "CI=1 make *"),
        ("Bash(git status)", "git status"),
        ("Bash(*)", "*"),
        ("Rscript", "'Rscript'"),
    ],
)
def test_claudes_spellings(pasted, meaning):
    check_pattern(pasted)
    assert pattern_covers(pasted, meaning)
    assert pattern_covers(meaning, pasted)


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        *[(each, True) for each in ("npm run test", "npm run test -- -x", "npm run test:unit", "pytest -q")],
        *[(each, False) for each in ("npm run tests", "npm run", "pytest2", "pytest:/../other")],
    ],
)
def test_a_prefix_rule(workspace, command, allowed):
    rights = Rights("read", workspace, ("Bash(npm run test:*)", "pytest:*"))
    assert (decide(Action("execute", "", command), rights) is None) == allowed


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("Read(./x)", "`allow_paths`.*`hide`"),
        ("Edit(src/**)", "`allow_paths`.*`protect`"),
        ("WebFetch(domain:example.com)", "`allow_hosts`"),
        ("WebSearch", "`allow_hosts`"),
        ("mcp__docs__search", "`mcp_servers`"),
        ("Novel(x)", "`allow_paths`.*`allow_hosts`"),
        ("Bash", r"`\*`"),
    ],
)
def test_another_tools_rule_gets_advice(rule, advice):
    with pytest.raises(ValueError, match=advice):
        check_pattern(rule)


KINDS = {
    "pytest -q tests/a.py": "pytest *",
    "pytest -k '*'": "pytest *",
    "git push origin main": "git push *",
    "npm run test -- -x": "npm run test *",
    "python -m pytest -q": "python -m pytest *",
    "python -m pip install x": "python -m pip install *",
    "python script.py -v": "python script.py *",
    "sh 'my script' x": "sh 'my script' *",
    "uv run pytest -q": "uv run pytest *",
    "uv run python -m pytest -q": "uv run python -m pytest *",
    "timeout 60 .venv/bin/pytest -q": ".venv/bin/pytest *",
    "CI=1 make test -j4": "CI=1 make test *",
    "cargo test x": "cargo test *",
    "gh pr view 1": "gh pr view *",
    "./check.sh fast": "./check.sh *",
    "novel plan -x": "novel plan -x *",
}
EXACT = (
    *("python -c 'print(1)'", "node -e x", "sudo make", "env A=1 pytest", "xargs wc", "rm -r x", "/bin/rm x", "A=1"),
    *("curl example.com", "ssh host", "cat /etc/passwd", "git -c a=b push", "git reset --hard", "git config a b"),
    *("git", "npm run", "uv run", "uv run rm x", "uv run --with x pytest", "npx -y x", "python -m timeit x", "make"),
    *("timeout 5 rm x", "docker run x", "gh api x", "python -m", "uv run python -c x"),
)
LEFT_OUT = ("pytest tests/*.py", "rm a?", "bash", "python -", "python3 -u", "sh -s x", "uv run python", "sh /dev/stdin")


@pytest.mark.parametrize(("command", "kind"), [*KINDS.items(), *zip(EXACT, EXACT, strict=True)])
def test_kinds(workspace, command, kind):
    assert kinds_of((command, command)) == (kind,)
    assert decide(Action("execute", "", command), Rights("read", workspace, (kind,))) is None


@pytest.mark.parametrize("command", LEFT_OUT)
def test_a_command_without_a_safe_kind_is_left_out(command):
    assert kinds_of((command, "mypy x")) == ("mypy *",)


def phrases(*words):
    return st.lists(st.sampled_from(words), min_size=1, max_size=3).map(" ".join)


PATTERNS = phrases("*", "a", "a*", "*b", "a=1", "'*'", "a:*")


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(PATTERNS, min_size=4, max_size=4), phrases("a", "a:b", "ab", "b", "a=1", "a*", "'*'"))
def test_rights_only_narrow(workspace, patterns, command):
    action = Action("execute", "", command)
    refused = {pattern for pattern in patterns if decide(action, Rights("read", workspace, (pattern,)))}
    assert not any(pattern_covers(wide, narrow) for wide in refused for narrow in set(patterns) - refused)
