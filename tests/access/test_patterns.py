import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_broker.access import Rights, check_pattern, decide, pattern_covers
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
        ("make * test", "make '*' test"),
    ],
)
def test_covers_only_one_way(wide, narrow):
    assert pattern_covers(wide, narrow)
    assert pattern_covers(narrow, narrow)
    assert not pattern_covers(narrow, wide)


def phrases(*words):
    return st.lists(st.sampled_from(words), min_size=1, max_size=3).map(" ".join)


PATTERNS = phrases("*", "a", "a*", "*b", "a=1", "'*'")


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(PATTERNS, min_size=4, max_size=4), phrases("a", "ab", "b", "a=1", "a*", "'*'"))
def test_rights_only_narrow(workspace, patterns, command):
    action = Action("execute", "", command)
    refused = {pattern for pattern in patterns if decide(action, Rights("read", workspace, (pattern,)))}
    assert not any(pattern_covers(wide, narrow) for wide in refused for narrow in set(patterns) - refused)
