import subprocess
import time

import pytest

from acp_broker.access.shell import parse


def substituted(body):
    return f"git commit -m \"$(cat <<'EOF'\n{body}\nEOF\n)\""


@pytest.mark.parametrize(
    "body",
    [
        "Fix it",
        "fix(core): don't run `x`; $HOME * (#12)\n\nCo-Authored-By: A <a@example.com>",
        'Say "hello" (or "bye")\n\n[link](https://example.com)',
        "A remark (that goes\non) and a \\n",
    ],
)
def test_a_substituted_body_is_one_word(body):
    commit, status = parse(substituted(body) + " && git status")
    assert (commit.words, status.words) == (("git", "commit", "-m", body), ("git", "status"))
    script = 'git() { printf %s "$3"; }; ' + substituted(body)
    assert subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout == body


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("git commit -F - <<'EOF'\n$(x) ')\nEOF", ["git commit -F -"]),
        ('cat << "E" | wc && ls # x\nrm x\\\nE\npwd', ["cat", "wc", "ls", "pwd"]),
        ("cat <<'E' &&\nE\nls", ["cat", "ls"]),
        ("# first\nls # no continuation \\\npwd\n# last", ["ls", "pwd"]),
    ],
)
def test_bodies_and_comments_are_not_commands(text, sources):
    assert [command.source for command in parse(text)] == sources


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cat <<EOF\n$(x)\nEOF", "syntax"),
        ("cat <<-'EOF'\n\tEOF\nrm x\nEOF", "syntax"),
        ("cat <<'E'F\nEF\nrm x\nE", "syntax"),
        ("cat <<'EOF'\nx", "does not end"),
        ("cat <<'EOF'\nEOF)\nEOF", "does not end"),
        ("cat <<'A' <<'B'\nA\nB", "next line"),
        ("cat <<'A' 'x\nA\n'\nA", "next line"),
        (substituted("x").replace("'", ""), "expansion"),
        (substituted("x").replace('"', ""), "syntax"),
        (substituted("x").replace("'\n", "'; rm x\n"), "expansion"),
        (substituted("x") + "y", "expansion"),
        (substituted("EOF\nrm x"), "expansion"),
        (substituted('EOF)"; rm x; "'), "expansion"),
        *[
            (substituted(body), "old shells")
            for body in (')"; rm x; "(', "'(' )", "\\( )", " # (\n)", "EO\\\nF\nrm x", '"\nE{O,}F\nrm x\n"', "$(x)")
        ],
        (substituted("Eé"), "old shells"),
        (substituted("don't") + " -m ')\"; rm x; \"'", "old shells"),
    ],
)
def test_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@pytest.mark.parametrize("text", [substituted("(a)\n" * 20_000), f"{substituted('a')};" * 3000], ids=["long", "many"])
def test_long_ones_are_quick(text):
    started = time.process_time()
    parse(text)
    assert time.process_time() - started < 1
