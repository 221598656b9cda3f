"""The package as a user gets it: installed in a clean environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

CHECKOUT = Path(__file__).parents[2]
ADAPTERS = sorted(file.stem for file in (CHECKOUT / "adapters").glob("*.toml"))


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "PYTHON"))}
    env["GIT_CONFIG_GLOBAL"] = str(CHECKOUT / "tests" / "gitconfig")
    done = subprocess.run(command, cwd=cwd, env=env, input="", capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it would be committed now, so that uncommitted work is tested too."""
    copy = tmp_path_factory.mktemp("repository")
    run("git", "init", "--quiet", cwd=copy)
    listing = ["ls-files", "-z", "--others", "--exclude-standard"]
    for name in run("git", f"--git-dir={copy / '.git'}", "--work-tree=.", *listing, cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    run("git", "add", "--all", cwd=copy)
    run("git", "commit", "--quiet", "--message=Snapshot", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    # By way of the source distribution, as a release is built.
    run(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(params=["wheel", "git"])
def requirement(request, repository):
    return request.getfixturevalue("wheel") if request.param == "wheel" else f"git+{repository.as_uri()}"


def install(lab, *requirements):
    venv = lab.root / "venv"
    run(sys.executable, "-m", "venv", venv, cwd=lab.root)
    pins = ["--constraint", CHECKOUT / "constraints.txt"]
    run(venv / "bin/python", "-m", "pip", "install", "--quiet", *pins, *requirements, cwd=lab.root)
    return venv


def test_an_install_runs_the_demo_and_lists_the_adapters(requirement, lab):
    venv = install(lab, requirement)
    origin = run(venv / "bin/python", "-c", "import acp_broker; print(acp_broker.__file__)", cwd=lab.workspace)
    assert Path(origin.strip()).is_relative_to(venv)
    demo = run(venv / "bin/acp-broker", "demo", cwd=lab.workspace)
    assert all(words in demo for words in ("stubs", "greet.py", "NOTES.md"))
    agents = json.loads(run(venv / "bin/acp-broker", "agents", "--json", cwd=lab.workspace))
    assert sorted(agent["name"] for agent in agents) == ADAPTERS


def test_the_example_project_passes_with_the_plugin_from_the_wheel(wheel, lab):
    venv = install(lab, wheel, "pytest")
    project = shutil.copytree(CHECKOUT / "examples" / "tested_orchestrator", lab.root / "project")
    assert "4 passed" in run(venv / "bin/pytest", "-W", "error", f"--basetemp={lab.root}/tmp", cwd=project)
    assert len((project / "test_orchestrator.py").read_text().splitlines()) < 40


def test_the_wheel_is_typed_and_claims_one_import_name(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {"acp_broker/py.typed", *(f"acp_broker/adapters/{name}.toml" for name in ADAPTERS)} <= names
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"acp_broker"}
