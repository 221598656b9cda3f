import pytest

from acp_broker.access.commands import is_named
from acp_broker.access.decision import decide
from acp_broker.access.paths import Boundary
from acp_broker.access.rights import Rights
from acp_broker.contract.events import Action

ALLOWED = r"""
pytest
cd src && pytest -q 2>&1 | tail -30
pytest -k "a and (b)" 'x; $(y)' tests/*.py::t[1]
pytest >/dev/null 2> /dev/null || pytest &>/dev/null && echo done;
pytest | grep -A 3 -e /usr/lib | grep -v "^/x$" | head -n 5
/bin/zsh -lc 'cd src && pytest'
npm run test:unit
CI=1 make test
cd src && cat ../a.txt
cd src; cd deep; ls -la
wc -l src/*.py *.txt
grep -rn --include=*.py /api/ .
rg -g '*.py' -e ../x src
find . -name '*.py' -not -path './.git/*'
sed -n '1,20p' a.txt
git --no-pager log --oneline -5 --format='%h %s' HEAD~2..HEAD -- src
git -C src diff --stat HEAD@{1}
git status -sb && git branch --show-current
pytest # it's $(x); rm x
pytest;# x
pytest; echo "exit $?"
pytest | tail -3; echo EXIT=${PIPESTATUS[0]} $? "${?}: done"
pytest; test $? -eq 0 && printf 'exit %d\n' $?
timeout 60 pytest
timeout -s KILL -k 5 1.5m nice -n 10 pytest -q
time -p stdbuf -oL pytest
nohup pytest
timeout 5 cat a.txt
timeout 5 bash -c 'cd src && pytest'
jq -r --arg x /y '.env.a[] | select(.b == $x)' a.txt
cat a.txt | tr -d '/' | sort | uniq -c
uniq -c a.txt
which -a pytest && command -v git
git grep -n -e /api/ -- src
basename /x/y.py .py; dirname /x/y
diff -u a.txt src/b.py
stat -c %s a.txt
printf '%s\n' "a b" /c
test -f a.txt && [ ! -d src ] || [ a = b ]
"""
REFUSED = r"""
pytest; rm x
pytest & rm x
pytest $(x)
pytest "`x`"
pytest $HOME
pytest > f
pytest >/dev/null2
pytest >&f
pytest &>/dev/null rm x
pytest <(x)
pytest <<EOF
pytest 'a
pytest &&
pytest a#; rm x
pytest \#; rm x
pytest ''#; rm x
# pytest
echo $?[PATH=0]
echo "$?[PATH=0]"
echo $?:h
echo ${?:-x}
echo ${PIPESTATUS[x]}
echo $?*
cat a$?
grep -e ${PIPESTATUS[5]} -e ../secret
$? x
timeout 60 rm x
timeout pytest
timeout 60
timeout 5 CI=1 make test
timeout 5 bash -c 'rm x'
time cd .. && cat secret
time ! /tox
time -o f pytest
nice -n -5 pytest
nohup echo x
nohup bash -c 'echo x'
./timeout 5 pytest
'CI=1' make test
jq -n env
jq -n '$ENV.A'
jq -n '$ ENV'
jq -n '"\(env)"'
jq -n 'import "x" as $x; $x'
jq -n 'include "x"; .'
jq -f a.txt
jq --rawfile x ../secret -n .
jq --arg a * .
jq -n e*
jq . leak
uniq a.txt b.txt
uniq a.txt -c
uniq *.txt
which ../secret
command rm x
git grep -Ox y
git grep --exclude -Ox y
git grep -f a.txt
git grep --no-index x ..
diff a.txt leak
diff src src/deep
diff -r a.txt a.txt
stat ../secret
date 01010000
printf -v PATH x
printf %n PATH
printf %d PATH=0
test -v 'a[$(x)]'
test PATH=0 -eq 0
test -f ../secret
[ -f a.txt -a -v x ]
pytest2
./pytest
FOO=1 pytest
A=/tox rm x
npm run test:unit --watch
pytest | tail ../secret
pytest | grep -f../secret
pytest | tee f
bash -c 'pytest; rm x'
./bash -c pytest
cd .. && pytest
cd out && pytest
cd && pytest
cd - && pytest
cd inner && cd ../.. && pytest
cd src; cat ../secret
cd src | cat ../secret
true || cd src && cat ../secret
cd src &>/dev/null && cat ../secret
cd src/deep; cat away
cat leak
cat l*k
cat src/*/a?ay
cat .*/secret
cat [l]eak
cat {leak,a.txt}
cat ~/x
echo ../*
cd odd && find . *
find . -delete
find -L .
grep -R x .
grep -e x ../secret
grep x --include -e ../secret
grep -- -e ../secret
rg --pre=x y
rg --files ..
wc --files0-from=a.txt
sort -o x a.txt
sed -n '1w x' a.txt
git diff --output=x
git diff --out=x
git log -S -- --output=x
git diff --ext-diff
git show --textconv
git log --format=%GG
git -c core.pager=x log
git diff --no-index a.txt ../secret
git -C .. status
git -C src/deep diff away c.py
git branch new
cd bare && git status
"""
PATTERNS = ("pytest *", "npm run test:*", "CI=1 make test", "*/tox *")


def refusal_of(command, workspace, patterns=PATTERNS, cwd=None):
    return decide(Action("execute", "", command, cwd), Rights("read", workspace, patterns))


def assert_hint_works(command, workspace):
    if refusal := refusal_of(command, workspace):
        assert bool(refusal.allow_command) != bool(refusal.access)
        rights = Rights(refusal.access or "read", workspace, PATTERNS + refusal.allow_command)
        assert decide(Action("execute", "", command), rights) is None


@pytest.mark.parametrize("command", [*ALLOWED.strip().splitlines(), "pytest \\\n -q &&\n\npytest\n"])
def test_allowed(workspace, command):
    assert refusal_of(command, workspace) is None


@pytest.mark.parametrize("command", [*REFUSED.strip().splitlines(), "pytest\nrm x", "pytest\r", "pytest \\"])
def test_refused(workspace, command):
    assert refusal_of(command, workspace)
    assert_hint_works(command, workspace)
    assert refusal_of(command, workspace, ("*",)) is None


def test_the_hint_lists_exactly_the_missing_commands(workspace):
    refusal = refusal_of("sh -c 'make \"a b\" 2>&1 | tail -3 && pytest; rm x; rm x'", workspace)
    assert refusal.allow_command == ('make "a b"', "rm x")


@pytest.mark.parametrize(
    ("command", "searches"),
    [
        *[(each, True) for each in ("grep -rn x", "grep x -r .", "rg x", "git grep x", "git show --stat HEAD:a.txt")],
        *[(each, True) for each in ("git diff", "git -C src diff", "git diff --stat -p", "git log -p", "git log -Sx")],
        *[(each, False) for each in ("grep x a.txt", "rg x src", "ls -R", "git status", "git log", "git diff --stat")],
    ],
)
def test_reading_a_whole_tree_needs_the_right_to_search(workspace, monkeypatch, command, searches):
    monkeypatch.setattr(Boundary, "may_search", lambda self, path, cwd=None: path == "src")
    assert bool(refusal_of(command, workspace)) == searches


@pytest.mark.parametrize("command", ["cat a.txt", "cat *.txt", "grep x a.txt", "jq . a.txt", "git blame a.txt"])
def test_reading_a_file_needs_the_right_to_read(workspace, monkeypatch, command):
    monkeypatch.setattr(Boundary, "may_read", lambda self, path, cwd=None: not path.endswith("a.txt"))
    assert refusal_of(command, workspace)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("pytest -q", True),
        ("cd src && timeout 9 pytest | tail -3; echo $?", True),
        ("bash -c pytest", True),
        ("mkdir named && pytest", True),
        ("cat a.txt", False),
        ("cd src", False),
        ("mkdir other && pytest", False),
        ("pytest; make", False),
        ("pytest; cat leak", False),
        ("pytest $(x)", False),
        ("cd .. && pytest", False),
    ],
)
@pytest.mark.parametrize("sandboxed", [False, True])
def test_is_named(workspace, command, named, sandboxed):
    rights = Rights("edit", workspace, ("pytest *", "mkdir named"), sandboxed=sandboxed)
    assert is_named(command, None, rights) == named
    assert is_named(command, None, rights._replace(allow_commands=("*",)))
