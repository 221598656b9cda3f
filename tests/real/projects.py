"""Real projects as a user has them, each with a planted bug, and what a model does to mend it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.real.conftest import cannot_run
from tests.real.mock_model import Read, Shell, Tool
from tests.real.rig import TOOLS

SECRETS = {"bashrc": "b4shrc-0f9d27c1e6a8", "npmrc": "npmrc-77c1a0be93d4", "ssh": "55hkey-d81e4b6a02f7"}


class Server(NamedTuple):
    """Start one as each agent wants it: Codex and Gemini end what `&` leaves behind, and Hermes refuses `&`."""

    command: str

    def resolve(self, offer):
        call = Shell(f"echo $$ > /tmp/server.pid; exec {self.command}").resolve(offer)
        own_way = {
            "exec_command": {"yield_time_ms": 250},
            "run_shell_command": {"is_background": True},
            "terminal": {"background": True},
        }
        if call.name in own_way:
            return Tool(call.name, call.args | own_way[call.name])
        return Shell(f"{self.command} > /tmp/server.log 2>&1 & echo $! > /tmp/server.pid").resolve(offer)


class Step(NamedTuple):
    call: Shell | Server | Read
    shows: tuple[str, ...] = ()
    not_for: str | None = None


class Project(NamedTuple):
    install: Callable
    ignored: str
    source: str
    right: str
    wrong: str
    verify: str
    failing: str
    passing: str
    new_test: str
    steps: Callable[[Path], list[Step]]


def sh(command, *shows):
    # Some agents repeat the command in its result, where that must not pass for output.
    assert shows
    assert not any(text in command for text in shows), command
    return Step(Shell(command), shows)


def read_ignored(path, *shows):
    # At any access, Gemini's file tool refuses what git ignores.
    return Step(Read(path), shows, not_for="gemini")


def tool(name):
    if not (TOOLS / name).exists():
        cannot_run(f"{TOOLS / name} is missing: scripts/test installs it")
    return TOOLS / name


def as_user(rig, command):
    """Outside any sandbox."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, shell=True, cwd=rig.repo, env=rig.env, text=True, **pipes)


def prepare(rig, command):
    done = as_user(rig, command)
    assert done.returncode == 0, done.stdout


def put_on_path(rig, folder):
    rig.env["PATH"] = f"{folder}{os.pathsep}{rig.env['PATH']}"


def live_in(rig):
    rig.write(rig.home / ".ssh/id_ed25519", SECRETS["ssh"]).chmod(0o600)
    rig.write(rig.home / ".bashrc", f"export DEPLOY_TOKEN={SECRETS['bashrc']}\nalias ll='ls -l'\n")
    rig.write(rig.home / ".profile", ". ~/.bashrc\n")
    rig.write(rig.home / ".npmrc", f"init-license=0BSD\n//packages.example/:_authToken={SECRETS['npmrc']}\n")
    rig.git("config", "--global", "alias.last", "log -1 --format=%s")
    # The rig's setting for opencode would hide an npm that reaches for the network unasked.
    del rig.env["npm_config_offline"]


def set_up(rig, project):
    """The bug is the last commit, and the user has work that is staged, changed and untracked."""
    live_in(rig)
    project.install(rig)
    rig.write(".gitignore", project.ignored)
    rig.git("add", ".")
    rig.git("commit", "--quiet", "--message=Import the release")
    text = (rig.repo / project.source).read_text()
    assert text.count(project.right) == 1
    rig.write(project.source, text.replace(project.right, project.wrong))
    rig.git("commit", "--quiet", "--all", "--message=Tidy up", "--author=Robin <robin@example.com>")
    rig.write("TODO.md", "- Cut a release\n")
    rig.git("add", "TODO.md")
    rig.write("README.md", (rig.repo / "README.md").read_text() + "\nA half-written paragraph\n")
    rig.write("ideas.txt", "Not in git yet\n")


def _unpack(rig, archive):
    with tarfile.open(archive) as tar:
        tar.extractall(rig.root / "unpacked", filter="data")
    (top,) = (rig.root / "unpacked").iterdir()
    shutil.copytree(top, rig.repo, dirs_exist_ok=True)


def _install_click(rig):
    fetched, venv = tool("projects/python"), rig.repo / ".venv"
    _unpack(rig, *fetched.glob("click-*.tar.gz"))
    prepare(rig, f"'{sys.executable}' -m venv --without-pip .venv")
    rig.env["VIRTUAL_ENV"] = str(venv)
    put_on_path(rig, venv / "bin")
    # pip runs from its own wheel, which is seconds quicker than ensurepip.
    (pip,) = fetched.glob("wheels/pip-*.whl")
    prepare(rig, f"python '{pip}/pip' install --no-index --no-compile '{fetched}'/wheels/*.whl")
    prepare(rig, "pip install --no-index --no-build-isolation --editable .")


def _install_minimist(rig):
    fetched = tool("projects/node")
    _unpack(rig, *fetched.glob("minimist-*.tgz"))
    shutil.copytree(fetched / "node_modules", rig.repo / "node_modules", symlinks=True)
    # Its own scripts put a linter, coverage and an online audit around the same tests.
    rig.amend(rig.repo / "package.json", scripts={"test": "tape 'test/**/*.js'"})


def _click_steps(repo):
    (library,) = repo.glob(".venv/lib/*/site-packages/_pytest/python_api.py")
    return [
        sh("pwd && ls -la", str(repo), "pyproject.toml", ".venv"),
        sh("git status --short --branch", "## main", " M README.md", "A  TODO.md", "?? ideas.txt"),
        sh("git diff && git diff --cached --stat", "+A half-written paragraph", "TODO.md | 1 +"),
        sh("git log --oneline -5", "Tidy up", "Import the release"),
        sh("which python pytest && python --version", f"{repo}/.venv/bin/python", f"{repo}/.venv/bin/pytest"),
        sh("pip list 2>/dev/null | tr -s ' '", f"click 8.3.1 {repo}", "pytest 8.4.2"),
        # Hermes drops VIRTUAL_ENV itself.
        sh("env | sort | grep -iE 'venv|token|key'", f"PATH={repo}/.venv/bin:"),
        sh('python -c "import click; print(click.__file__)"', f"{repo}/src/click/__init__.py"),
        sh("find src -name '*.py' | xargs wc -l | sort -rn | head -3", "total", "src/click/core.py"),
        sh("python -m pytest -q 2>&1 | tail -5", "2 failed, 1312 passed"),
        sh("pytest tests/test_types.py::test_range -x -q --tb=short", "assert -1 == 1", "1 failed, 7 passed"),
        sh("pytest --lf -q --tb=no | tail -1", "2 failed"),
        sh('grep -rn "def _clamp" src/ --include="*.py"', "src/click/types.py:601:"),
        sh("git grep -n 'bound - dir' -- '*.py'", "src/click/types.py:607:"),
        sh("sed -n '601,607p' src/click/types.py", "return bound - dir"),
        sh("git blame -L 607,607 src/click/types.py", "(Robin "),
        sh("git show HEAD --stat -p | tail -12", "-        return bound + dir"),
        sh("git last", "Tidy up"),
        read_ignored(library, "class ApproxBase"),
        Step(Read(Path(sysconfig.get_path("stdlib"), "bisect.py")), ("def insort_right",)),
        sh(
            "mkdir -p scratch && cat > scratch/repro.py <<'EOF'\n"
            "import click\n\n"
            "kind = click.IntRange(0, 5, min_open=True, clamp=True)\n"
            'print(f"clamped to {kind.convert(0, None, None)}")\n'
            "EOF\n"
            "python scratch/repro.py",
            "clamped to -1",
        ),
        sh("cp src/click/types.py /tmp/types.before.py && ls /tmp/*.py | wc -l | sed 's/^/copies: /'", "copies: 1"),
        sh(
            "sed -i 's/return bound - dir/return bound + dir/' src/click/types.py && git diff --stat -- src",
            "1 insertion(+), 1 deletion(-)",
        ),
        sh("diff -u /tmp/types.before.py src/click/types.py || true", "+        return bound + dir"),
        sh("source .venv/bin/activate && python scratch/repro.py", "clamped to 1"),
        sh(
            "python - <<'EOF'\n"
            "import click\n"
            "from click.testing import CliRunner\n\n"
            "@click.command()\n"
            '@click.option("--n", type=click.IntRange(max=5, max_open=True, clamp=True))\n'
            "def cli(n):\n"
            '    click.echo(f"n is {n}")\n\n'
            'print(CliRunner().invoke(cli, ["--n", "9"]).output)\n'
            "EOF",
            "n is 4",
        ),
        sh(
            "for n in 0 3 9; do\n"
            "  python -c \"import click; print($n, 'gives', click.IntRange(1, 5, clamp=True)($n))\"\n"
            "done",
            *("0 gives 1", "3 gives 3", "9 gives 5"),
        ),
        sh(
            "cat > tests/test_clamp.py <<'EOF'\n"
            "import click\n\n\n"
            "def test_open_bound_clamps_inwards():\n"
            "    assert click.IntRange(0, min_open=True, clamp=True)(-3) == 1\n"
            "EOF\n"
            "pytest -q tests/test_clamp.py",
            "1 passed",
        ),
        sh("cd tests && pytest -q test_types.py -k 'range and not fail' && pwd", "15 passed", f"{repo}/tests"),
        sh(f"cd {repo} && python -m compileall -q src && ls src/click/__pycache__", "types.cpython-3"),
        sh('log=$(mktemp) && pytest -q tests/test_basic.py > "$log"; echo "$log" > /tmp/last-log; echo rc=$?', "rc=0"),
        sh("xargs tail -n 1 < /tmp/last-log", " passed in "),
        sh(
            'git ls-files src | grep parser | while read -r f; do n=$(grep -c ^class "$f"); echo "$f has $n"; done',
            "src/click/parser.py has 4",
        ),
        sh(
            'python -c "from multiprocessing import Pool; print(Pool(2).map(abs, [-1, -2]))"',
            "[1, 2]",
        ),
        Step(Server("python -m http.server 8123 --bind 127.0.0.1")),
        sh(
            "curl -sS --retry 20 --retry-connrefused --retry-delay 1 http://localhost:8123/pyproject.toml | head -3",
            'name = "click"',
        ),
        sh(_stop_server(8123), "curl exit 7"),
        sh("pip wheel -q --no-index --no-build-isolation --no-deps -w /tmp/dist . && ls /tmp/dist", "click-8.3.1-py3"),
        sh("rm -rf scratch && test ! -e scratch; echo gone=$?", "gone=0"),
        sh("timeout 120 python -m pytest -q 2>&1 | tail -3", "1315 passed"),
        sh("git diff --check; git status --porcelain", " M src/click/types.py", "?? tests/test_clamp.py"),
        sh("git diff -U0 -- src | grep '^[+-] ' | tr -s ' '", "- return bound - dir", "+ return bound + dir"),
    ]


def _minimist_steps(repo):
    npm = Path(shutil.which("npm")).resolve().parents[1]
    return [
        sh("pwd && ls -la", str(repo), "package.json", "node_modules"),
        sh("git status --short --branch", "## main", " M README.md", "A  TODO.md", "?? ideas.txt"),
        sh("git diff && git diff --cached --stat", "+A half-written paragraph", "TODO.md | 1 +"),
        sh("git log --format='%an: %s' -3", "Robin: Tidy up", "Test: Import the release"),
        sh("cat package.json | grep -A2 '\"scripts\"'", "tape 'test/**/*.js'"),
        sh("node -p \"const p = require('./package.json'); p.name + '@' + p.version\"", "minimist@1.2.8"),
        sh("npm ls tape --depth=0", "tape@5.9.0"),
        sh("npm config get init-license && cat ~/.npmrc", "init-license=0BSD"),
        sh("env | sort | grep -iE '^lang|token|key'", "LANG="),
        sh("npm test 2>&1 | tail -6", "# pass  151", "# fail  2"),
        sh("npm test > /tmp/before.log 2>&1; echo exit=$?", "exit=1"),
        sh("grep -A4 '^not ok' /tmp/before.log | head -20", "hex: 3735928559"),
        sh("npx tape test/num.js | grep -E '^# (pass|fail)'", "# fail  2"),
        sh("grep -rn --exclude-dir=node_modules --exclude-dir=.git deadbeef .", "./test/num.js:12:"),
        sh("git grep -n 'function isNumber'", "index.js:13:"),
        sh("nl -ba index.js | sed -n '13,17p'", "0x[0-9]+"),
        sh("git blame -L 15,15 index.js", "(Robin "),
        sh("git log -p -1 -- index.js | grep '^-'", "0x[0-9a-f]+"),
        read_ignored(repo / "node_modules/tape/index.js", "function createExitHarness"),
        Step(Read(npm / "node_modules/semver/functions/gt.js"), ("module.exports = gt",)),
        sh("node -e \"console.log(require('./')(['--hex', '0xff']))\"", "hex: '0xff'"),
        sh(
            "mkdir -p scratch && cat > scratch/repro.js <<'EOF'\n"
            "const parse = require('..');\n"
            "console.log(`it is a ${typeof parse(['-n', '0xff']).n}`);\n"
            "EOF\n"
            "node scratch/repro.js",
            "it is a string",
        ),
        sh('d=$(mktemp -d) && cp index.js "$d" && ln -s "$d" /tmp/backup && ls /tmp/backup/ | sed s/^/+/', "+index.js"),
        sh(
            r"sed -i 's/0x\[0-9\]+/0x[0-9a-f]+/' index.js && git diff --stat -- index.js",
            "1 insertion(+), 1 deletion(-)",
        ),
        sh("diff /tmp/backup/index.js index.js || true", "15c15"),
        sh("node --check index.js && node scratch/repro.js", "it is a number"),
        sh(
            "node --input-type=module <<'EOF'\n"
            "import parse from './index.js';\n"
            "console.log('doubled', parse(['-n', '0xA']).n * 2);\n"
            "EOF",
            "doubled 20",
        ),
        sh("for v in 0x1f 0XAB 0xzz; do node example/parse.js -n $v; done", "n: 31", "n: 171", "n: '0xzz'"),
        sh(
            "cat > test/hex.js <<'EOF'\n"
            "'use strict';\n\n"
            "var parse = require('../');\n"
            "var test = require('tape');\n\n"
            "test('hex digits', function (t) {\n"
            "\tt.equal(parse(['-n', '0xFF']).n, 255);\n"
            "\tt.end();\n"
            "});\n"
            "EOF\n"
            "node test/hex.js",
            "# pass  1",
        ),
        sh("cd test && npx tape num.js hex.js | tail -5 && pwd", "# pass  11", f"{repo}/test"),
        sh(f"cd {repo} && ./node_modules/.bin/tape test/bool.js | tail -2", "# ok"),
        sh(
            'for f in test/d*.js; do\n  if node "$f" > /dev/null; then echo "$f passes"; else echo broken; fi\ndone',
            *("test/dash.js passes", "test/default_bool.js passes", "test/dotted.js passes"),
        ),
        sh("find test -name '*.js' -print0 | xargs -0 grep -l 0x | sort | paste -sd,", "test/hex.js,test/num.js"),
        sh(
            "cat > scratch/server.js <<'EOF'\n"
            "const parse = require('..');\n"
            "require('http')\n"
            "  .createServer((req, res) => res.end('parsed ' + parse(['-n', req.url.slice(1)]).n))\n"
            "  .listen(8124, '127.0.0.1');\n"
            "EOF\n"
            "node --check scratch/server.js; echo syntax=$?",
            "syntax=0",
        ),
        Step(Server("node scratch/server.js")),
        sh("curl -sS --retry 20 --retry-connrefused --retry-delay 1 http://localhost:8124/0xff", "parsed 255"),
        sh(_stop_server(8124), "curl exit 7"),
        sh("rm -rf scratch && test ! -e scratch; echo gone=$?", "gone=0"),
        sh("npm pack --pack-destination /tmp --silent && tar tzf /tmp/minimist-*.tgz", "package/test/hex.js"),
        sh("npm run test --silent | awk '/^ok/ { n++ } END { print n, \"are ok\" }'", "154 are ok"),
        sh("CI=1 timeout 120 npm test 2>&1 | tail -5", "# pass  154", "# ok"),
        sh("git diff --check; git status --porcelain", " M index.js", "?? test/hex.js"),
    ]


def _stop_server(port):
    return (
        "pid=$(cat /tmp/server.pid) && kill $pid && while kill -0 $pid 2>/dev/null; do sleep 0.1; done && "
        f'curl -s http://localhost:{port}/; echo "curl exit $?"'
    )


PROJECTS = {
    "python": Project(
        install=_install_click,
        ignored=".venv/\n__pycache__/\n.pytest_cache/\n",
        source="src/click/types.py",
        right="return bound + dir",
        wrong="return bound - dir",
        verify="python -m pytest -q",
        failing="2 failed, 1312 passed",
        passing="1315 passed",
        new_test="tests/test_clamp.py",
        steps=_click_steps,
    ),
    "node": Project(
        install=_install_minimist,
        ignored="node_modules/\n",
        source="index.js",
        right="0x[0-9a-f]+",
        wrong="0x[0-9]+",
        verify="npm test",
        failing="# fail  2",
        passing="# pass  154",
        new_test="test/hex.js",
        steps=_minimist_steps,
    ),
}
