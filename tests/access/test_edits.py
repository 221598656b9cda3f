import os

import pytest

from acp_broker.access.commands import judge_command
from acp_broker.access.paths import Boundary
from acp_broker.access.rights import Rights

EDITS = """
mkdir -p new/deep other
touch new.txt src/b.py
rm -rf src/deep
rm -f -- *.txt src/*.py
rm inner
rmdir odd
chmod +x a.txt src/*.py
chmod -R 755 odd
cp a.txt b.txt
cp -r odd copy
cp src/*.py .
mv a.txt src/b.py odd/
mv odd even && ls even && git status
mkdir -p new && mv a.txt new/ && cat new/a.txt
mv a.txt old.txt && mv src/b.py a.txt
rm -rf src && mkdir src
cd src && mv b.py ../b.py
timeout 5 bash -c 'touch x'
"""
REFUSED = """
rm
rm -rf .
rm -rf *
rm ../secret
rm ~/x
rm .git/config
rm --no-preserve-root a.txt
cd odd && rm *
touch leak
touch dangling
touch -r ../secret a.txt
touch *.txt
mkdir .claude
mkdir -p ../new/../ws/x
mkdir -m 0 x
chmod u+s a.txt
chmod 4755 a.txt
chmod --reference=a.txt src
chmod 777 leak
cp a.txt
cp leak x
cp ../secret x
cp a.txt ..
cp a.txt gitlink
cp a.txt .mcp.json
cp a.txt b.txt -f
cp a.txt s*
cp -s a.txt x
cp -l a.txt x
cp -rL odd x
cp -t .. a.txt
cp -r src copy
cp -r odd/. .
mv a.txt ../x
mv .git x
mv inner x
mv src x
mv a.txt inner
mv missing x
mv out x && cat x/secret
rm inner && mkdir inner
rm -r src && mkdir -p src/deep/away
touch ./-delete && find . *
mkdir new && cat n*/../leak
mkdir new && rm n*/x
touch src/HEAD && git -C src status
mv bare x && git -C x status
touch odd/x && mv odd even
rm a.txt && mv odd a.txt && mv a.txt x
cd odd && mv ../odd ../src/odd
pytest && cp a.txt x
touch x | cat
bash -c 'touch x' | cat
touch x &>/dev/null; ls
nohup touch x
"""


@pytest.mark.parametrize("command", EDITS.strip().splitlines())
def test_an_edit_needs_edit_access(workspace, command):
    assert judge_command(command, None, Rights("edit", workspace)) is None
    refusal = judge_command(command, None, Rights("read", workspace))
    assert (refusal.access, refusal.allow_command) == ("edit", ())


@pytest.mark.parametrize("command", REFUSED.strip().splitlines())
def test_refused(workspace, command):
    refusal = judge_command(command, None, Rights("edit", workspace, ("pytest",)))
    assert refusal.allow_command
    assert judge_command(command, None, Rights("edit", workspace, ("pytest", *refusal.allow_command))) is None


@pytest.mark.parametrize(("access", "missing"), [("read", ("touch x", "make")), ("edit", ("make",))])
def test_the_hint_has_the_edits_that_the_level_lacks(workspace, access, missing):
    assert judge_command("touch x && make", None, Rights(access, workspace)).allow_command == missing


@pytest.mark.parametrize(
    ("right", "withheld", "command"),
    [
        ("may_read", "a.txt", "mv a.txt x"),
        ("may_read", "a.txt", "cp a.txt x"),
        ("may_search", "odd", "mv odd x"),
        ("may_search", "odd", "cp -r odd x"),
        ("may_change", "src/a.txt", "cp a.txt src"),
        ("may_change", "x/a.txt", "mkdir x && cp a.txt x"),
        ("may_change", "x/-delete", "cp -r odd x"),
        ("may_change", "src/-delete", "cp -r odd/ src"),
        ("may_change", "bare/-delete", "rm -r bare && mv odd bare"),
    ],
)
def test_the_boundary_is_asked_about_every_place(workspace, monkeypatch, right, withheld, command):
    assert judge_command(command, None, Rights("edit", workspace)) is None
    monkeypatch.setattr(Boundary, right, lambda self, path, cwd=None: path != str(workspace / withheld))
    assert judge_command(command, None, Rights("edit", workspace))


@pytest.mark.parametrize("command", ["chmod 755 src/deep", "chmod -R 755 src", "cp -rp odd/. src/deep"])
def test_a_folder_that_hides_its_links_is_not_opened(workspace, monkeypatch, command):
    assert judge_command(command, None, Rights("edit", workspace)) is None
    monkeypatch.setattr(os, "access", lambda path, mode: not path.endswith("deep"))  # no mode keeps root out
    assert judge_command(command, None, Rights("edit", workspace))


def test_a_workspace_reached_through_a_link_can_be_edited(workspace, tmp_path):
    (tmp_path / "alias").symlink_to(workspace)
    assert judge_command("mkdir x && cp a.txt x", None, Rights("edit", tmp_path / "alias")) is None
