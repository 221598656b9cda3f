"""Three real agents edit one real project at once, with `verify` and no `setup`."""

import json
import threading

import pytest

from tests.real.mock_model import Reply, Shell, one_by_one
from tests.real.projects import PROJECTS, as_user, set_up
from tests.real.rig import files_under
from tests.real.test_projects import USERS_WORK
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("bubblewrap")


@pytest.mark.parametrize("name", PROJECTS)
@pytest.mark.parametrize("has_mounts", [True, False])
def test_a_conflict_is_mended_and_a_broken_change_never_lands(rig, name, has_mounts):
    project = PROJECTS[name]
    set_up(rig, project)
    comment = "#" if name == "python" else "//"
    dependencies = rig.repo / project.ignored.split()[0]
    work, installed = [(rig.repo / path).read_text() for path in USERS_WORK], files_under(dependencies)

    def appending(text):
        return Shell(f"sed -i '$a {comment} {text}' {project.source}")

    def replacing(old, new):
        pattern = old.replace("[", r"\[")
        return Shell(f"sed -i 's/{pattern}/{new}/' {project.source}")

    mend, first_has_merged = replacing(project.wrong, project.right), threading.Event()
    scripts = {
        "claude": [*one_by_one(mend, appending("first")), "Mended."],
        "codex": [
            *one_by_one(mend, appending("second")),
            Reply("Mended too.", gate=first_has_merged),
            *one_by_one(Shell(f"sed -i '/^[<=>]\\{{7\\}}/d' {project.source}")),
            "Settled.",
        ],
        "gemini": [*one_by_one(mend, Shell(f"sed -i '1i broken(' {project.source}")), Reply("Done.", repeat=True)],
    }
    markers = {agent: rig.model.script(*script) for agent, script in scripts.items()}
    fields = {"verify": project.verify, "max_rounds": 2}
    if not has_mounts:
        rig.forbid_user_namespaces()
        fields["allow_commands"] = [project.verify, "sed *"]
    tasks = {agent: {"goal": f"Mend it. {marker}", "agent": agent, **fields} for agent, marker in markers.items()}
    plan = rig.write(rig.root / "plan.json", {"tasks": tasks})

    def release():
        wait_until(lambda: f"{comment} first" in (rig.repo / project.source).read_text(), patience=120)
        first_has_merged.set()

    threading.Thread(target=release, daemon=True).start()
    runs = json.loads(rig.cli("plan", "run", plan, "--json").stdout)["runs"]

    assert {agent: (run["status"], run["denied"]) for agent, run in runs.items()} == {
        "claude": ("completed", []),
        "codex": ("completed", []),
        "gemini": ("incomplete", []),
    }
    assert runs["claude"]["enforced_by"] == ("sandbox" if has_mounts else "agent")
    assert (runs["codex"]["summary"], "conflict with yours" in rig.model.requests(markers["codex"])[-1]) == (
        "Settled.",
        True,
    )
    text = (rig.repo / project.source).read_text()
    assert (text.endswith(f"{comment} second\n{comment} first\n"), "broken(" in text) == (True, False)
    assert ([(rig.repo / path).read_text() for path in USERS_WORK], files_under(dependencies)) == (work, installed)
    assert as_user(rig, project.verify).returncode == 0
