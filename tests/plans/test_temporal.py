"""Plans on several machines, against a real Temporal server."""

import asyncio
import os
import shlex
import signal
from contextlib import closing

import pytest
from temporalio.client import Client

from acp_broker import Broker
from tests.plans.cluster import Cable, Cluster, free_address, temporal_server
from tests.plans.support import diamond, statuses, write_plan, writers_in_turn, writes_until_killed
from tests.support import ACP_BROKER, PATIENCE, is_alive, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]

SOON = "5s"
DONE = {"say": "Done."}
STUBBORN = dict.fromkeys(("ignore_cancel", "ignore_eof", "ignore_sigterm"), True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with temporal_server(tmp_path_factory.mktemp("temporal")) as address:
        yield address


@pytest.fixture
def cluster(lab, server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
    return Cluster(lab, server)


def task(lab, *steps, **fields):
    return {"goal": "Go", "agent": lab.agent(*steps, steering=True), **fields}


def history(cluster, plan_id):
    async def fetch():
        events = (await Client.connect(cluster.address)).get_workflow_handle(plan_id).fetch_history_events()
        return b"".join([event.SerializeToString() async for event in events])

    return asyncio.run(fetch())


def own_state(lab, folder):
    return [
        (folder / ".git/index").read_bytes(),
        lab.git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", cwd=folder),
    ]


def test_a_diamond_on_two_workers_survives_the_loss_of_one(lab, cluster):
    lab.configure(limits={"max_concurrent": 3})
    tasks = diamond(lab)
    tasks["last"]["agent"] = lab.agent({"run": "cat shared untracked first middle* > last"}, {"say": "{prompt}"})
    (lab.workspace / "shared").write_text("edited ")
    (lab.workspace / "untracked").write_text("new ")
    doomed, _ = cluster.worker("doomed"), cluster.worker("survivor")
    folders = [lab.workspace, lab.root / "survivor"]
    before = [own_state(lab, folder) for folder in folders]
    client, plan_id = cluster.start(tasks, SOON)
    # Neither worker has room for all five that hang.
    wait_until(lambda: len(list(lab.root.glob("*.ready"))) == 5 and cluster.statuses(plan_id).count("completed") == 6)
    lost = [path.name.split("-")[2] for path in (lab.root / "doomed.state/worktrees").iterdir()]
    doomed.kill()
    doomed.wait()
    (lab.root / "go").touch()
    cluster.hook("pre-receive", f"git log --format=%s acp-broker/{plan_id} > {lab.root}/merged")
    runs = cluster.result(client)

    assert (client.returncode, set(statuses(runs).values()), len(lost) >= 2) == (0, {"completed"}, True)
    assert sorted((lab.root / "merged").read_text().splitlines()[:-2]) == sorted(tasks)
    assert {name: len(lab.prompts(each["agent"])) for name, each in tasks.items()} == {
        name: 2 if name in lost else 1 for name in tasks
    }
    written = {name: name for name in tasks} | {"last": "edited new " + "".join(list(tasks)[:-1])}
    assert {name: (lab.workspace / name).read_text() for name in tasks} == written
    assert runs["last"]["summary"].count("Its last message: Done.") == 11
    assert [own_state(lab, folder) for folder in folders] == before
    assert lab.git("status", "--short", cwd=lab.root / "survivor") == ""
    assert (cluster.refs(), list((lab.root / "survivor.state/worktrees").iterdir())) == (["refs/heads/main"], [])


def test_status_steer_and_cancel(lab, cluster):
    hear = [{"tool": "Thinking it over", "during": [{"wait_for_steer": True}]}, {"say": "Heard: {steer}"}]
    tasks = {
        "first": task(lab, *hear),
        "second": task(lab, {"say": "{prompt}"}, after=["first"]),
        "third": task(lab, {"write": "partial"}, {"run": f"echo $PPID > {lab.root}/pids"}, {"hang": True}),
        "never": task(lab, DONE, after=["third"]),
    }
    client, plan_id = cluster.start(tasks)
    assert cluster.statuses(plan_id) == ["queued"] * 4
    worker = cluster.worker("worker")
    wait_until(lambda: (cluster.runs("status", plan_id)["first"]["activity"] or {}).get("tool") == "Thinking it over")
    assert cluster.plan("steer", plan_id, "second", "Be brief").stdout == "queued\n"
    assert cluster.plan("steer", plan_id, "never", "In vain").stdout == "queued\n"
    assert cluster.plan("steer", plan_id, "first", "Keep the names").stdout == "injected\n"
    wait_until(lambda: cluster.statuses(plan_id) == ["completed", "completed", "running", "queued"])
    assert cluster.plan("steer", plan_id, "first", "Too late").stdout == "undelivered\n"
    assert "did you mean 'first'" in cluster.plan("steer", plan_id, "frist", "Hello").stderr

    runs = cluster.runs("cancel", plan_id)
    assert (list(statuses(runs).values()), lab.survivors(lab.root)) == (["completed"] * 2 + ["cancelled"] * 2, [])
    assert all(part in runs["second"]["summary"] for part in ("Keep the names", "Be brief"))
    assert [steer["delivery"] for steer in runs["never"]["steers"]] == ["undelivered"]
    assert (cluster.result(client), client.returncode) == (runs, 130)
    assert "partial" in cluster.git("ls-tree", runs["third"]["workspace"]["branch"])
    worker.terminate()
    assert (worker.wait(PATIENCE), cluster.runs("status", plan_id)) == (0, runs)
    assert "no plan" in cluster.plan("status", "p0").stderr


def test_ctrl_c_cancels_and_any_other_end_of_the_client_does_not(lab, cluster):
    steps = [{"touch": str(lab.root / "ready")}, {"wait_for_file": str(lab.root / "go")}, {"write": "a"}]
    tasks = {"a": task(lab, *steps), "b": task(lab, {"write": "shared", "text": "two\n"}, after=["a"])}
    cluster.worker("worker")
    client, _ = cluster.start(tasks)
    wait_until((lab.root / "ready").exists)
    client.send_signal(signal.SIGINT)
    assert (set(statuses(cluster.result(client)).values()), client.returncode) == ({"cancelled"}, 130)

    client, plan_id = cluster.start(tasks)
    client.terminate()
    client.wait()
    (lab.root / "go").touch()
    wait_until(lambda: cluster.statuses(plan_id) == ["completed"] * 2)
    assert cluster.git("show", f"acp-broker/{plan_id}:shared") == "two\n"
    (lab.workspace / "shared").write_text("mine\n")
    assert cluster.runs("resume", plan_id)["b"]["workspace"]["conflicts"] == ["shared"]
    assert ((lab.workspace / "shared").read_text(), (lab.workspace / "a").exists()) == ("mine\n", False)
    (lab.workspace / "shared").write_text("one\n")
    assert cluster.plan("resume", plan_id).returncode == 0
    assert ((lab.workspace / "shared").read_text(), (lab.workspace / "a").exists()) == ("two\n", True)
    (lab.workspace / "a").unlink()
    assert ("Nothing to merge" in cluster.plan("resume", plan_id).stderr, (lab.workspace / "a").exists()) == (
        True,
        False,
    )


def test_a_conflict_blocks_and_loses_nothing(lab, cluster):
    tasks = {name: task(lab, {"write": "shared", "text": name}) for name in ("left", "right")}
    tasks["after"] = task(lab, DONE, after=["left", "right"])
    tasks["tolerant"] = task(lab, {"say": "{prompt}"}, after=["left", "right"], tolerate_failures=True)
    tasks["apart"] = task(lab, {"write": "apart"}, workspace="worktree")
    cluster.worker("worker")
    runs = cluster.result(cluster.start(tasks)[0])
    loser, winner = sorted(("left", "right"), key=lambda name: runs[name]["status"])
    branch = runs[loser]["workspace"]["branch"]
    assert [runs[name]["error"]["kind"] for name in (loser, "after")] == ["conflict", "dependency"]
    assert ((lab.workspace / "shared").read_text(), cluster.git("show", f"{branch}:shared")) == (winner, loser)
    assert branch in runs["tolerant"]["summary"]
    assert "apart" in cluster.git("ls-tree", runs["apart"]["workspace"]["branch"])
    assert not (lab.workspace / "apart").exists()


def test_a_task_whose_worker_died_after_pushing_is_not_done_again(lab, cluster):
    tasks = {"a": task(lab, {"run": "echo once >> log"}, DONE)}
    doomed = cluster.worker("doomed")
    hold = f"touch {lab.root}/pushed; timeout 60 sh -c 'until [ -e {lab.root}/go ]; do sleep 0.02; done'"
    cluster.hook("post-receive", f"if grep -q '^[^ ]*[1-9a-f][^ ]* .* refs/heads/'; then {hold}; fi")
    client, _ = cluster.start(tasks, SOON)
    wait_until((lab.root / "pushed").exists)
    doomed.kill()
    doomed.wait()
    (lab.root / "go").touch()
    cluster.worker("survivor")
    assert cluster.result(client)["a"]["summary"] == "Done."
    assert ((lab.workspace / "log").read_text(), len(lab.prompts(tasks["a"]["agent"]))) == ("once\n", 1)


@pytest.mark.parametrize("fault", ["network", "SIGTERM", "SIGKILL"])
def test_a_retry_never_runs_beside_the_tree_of_a_lost_attempt(lab, cluster, fault):
    agent = lab.agent(*writes_until_killed(lab), {"say": "{prompt}"}, **STUBBORN, steering=True)
    with closing(Cable(cluster.address)) as cable:
        lost = cluster.worker("lost", address=cable.address)
        client, plan_id = cluster.start({"a": {"goal": "Go", "agent": agent}}, SOON)
        wait_until((lab.root / "first").exists)
        cluster.plan("steer", plan_id, "a", "Keep the names", "--mode", "queue")
        cluster.worker("other")
        if fault == "network":
            cable.is_cut = True
        else:
            lost.send_signal(signal.Signals[fault])
        run = cluster.result(client)["a"]
        old, new = writers_in_turn(lab)
        assert (run["status"], is_alive(old), (lab.workspace / "mine").read_text()) == ("completed", False, f"{new}\n")
        assert "Keep the names" in run["summary"]
        assert [path.read_text() for path in lab.root.glob("lost.state/worktrees/*/mine")] == [f"{old}\n"]
        lost.terminate()
        lost.wait(PATIENCE)

    async def recover():
        async with Broker(home=lab.root / "lost.state") as broker:
            (kept,) = (await broker.list()).runs
            assert (await broker.prune()).unmerged == [f"acp-broker/{plan_id}-1-a-attempt-1"]
            assert (await broker.apply(kept.id)).workspace.merged

    if fault == "SIGKILL":
        cluster.worker("lost")
    asyncio.run(recover())
    assert (lab.root / "lost/mine").read_text() == f"{old}\n"
    assert list((lab.root / "lost.state/worktrees").iterdir()) == []


def test_on_the_same_machine_a_retry_waits_even_for_the_tree_of_a_frozen_worker(lab, cluster):
    tasks = {"a": {"goal": "Go", "agent": lab.agent(*writes_until_killed(lab), DONE, **STUBBORN)}}
    frozen = cluster.worker("worker")
    client, plan_id = cluster.start(tasks, SOON)
    wait_until((lab.root / "first").exists)
    frozen.send_signal(signal.SIGSTOP)
    cluster.worker("worker")
    wait_until(lambda: '"attempt": 1' not in cluster.git("log", "-1", f"refs/acp-broker/{plan_id}/1-a"))
    written = (lab.root / "writes").stat().st_size
    wait_until(lambda: (lab.root / "writes").stat().st_size > written + 700)  # time for a retry to show itself
    frozen.send_signal(signal.SIGCONT)
    assert (cluster.result(client)["a"]["status"], len(writers_in_turn(lab))) == ("completed", 2)


def test_a_worker_keeps_its_ceiling_its_secrets_and_its_commands(lab, cluster, monkeypatch):
    lab.configure(defaults={"allow_commands": ["touch *"]})
    monkeypatch.setenv("VENDOR_API_KEY", "a-dummy-key-0123456789")
    leaky = lab.agent({"say": "My key is {env.VENDOR_API_KEY}"}, profile={"pass_env": ["VENDOR_API_KEY"]})
    (lab.workspace / "sub").mkdir()
    (lab.workspace / "sub/notes").write_text("Only the caller has this")
    outside = lab.root / "outside"
    outside.touch()
    tasks = {
        "leaky": {"goal": "Go", "agent": leaky, "context": "So long that the SDK warns. " * 25_000},
        "within": task(lab, {"write": "b"}, {"say": "{prompt}"}, cwd="sub", files=["notes"], setup="touch built"),
        "full": task(lab, DONE, access="full"),
        "commands": task(lab, DONE, allow_commands=["rm *"]),
        "setup": task(lab, DONE, setup=f"rm {outside}"),
        "verify": task(lab, DONE, verify=f"rm {outside}"),
        "huge": task(lab, {"say": f'"{"é" * 130_000}"'}, output_schema={}),
    }
    cluster.worker("worker")
    client, plan_id = cluster.start(tasks)
    runs = cluster.result(client)
    assert list(statuses(runs).values()) == ["completed"] * 2 + ["failed"] * 3 + ["incomplete", "failed"]
    assert all("The worker refused it" in runs[name]["error"]["message"] for name in ("full", "commands", "setup"))
    assert "No such file" in runs["verify"]["checks"][0]["detail"]
    assert outside.exists()
    assert "does not fit" in runs["huge"]["error"]["message"]
    assert "Only the caller has this" in runs["within"]["summary"]
    assert sorted(path.name for path in (lab.workspace / "sub").iterdir()) == ["b", "notes"]
    stored = history(cluster, plan_id)
    assert b"My key is" in stored
    assert [part for part in (b"a-dummy-key", b"testing.stub", b"origin.git") if part in stored] == []


def test_a_callers_secrets_stay_out_of_the_history(lab, cluster, monkeypatch):
    secret, ready = "dummy-7Hq2Lm9Xw4Rt", lab.root / "ready"
    steps = [{"touch": str(ready)}, {"wait_for_steer": True}, {"say": "{prompt} {steer}"}]
    tasks = {"a": task(lab, *steps, goal=f"Goal {secret}", context=f"Context {secret}", label=secret)}
    cluster.worker("worker")
    monkeypatch.setenv("VENDOR_API_KEY", secret)
    client, plan_id = cluster.start(tasks)
    wait_until(ready.exists)
    cluster.plan("steer", plan_id, "a", f"Steer {secret}")
    summary = cluster.result(client)["a"]["summary"]
    assert secret[6:].encode() not in history(cluster, plan_id)
    assert all(f"{word} [redacted]" in summary for word in ("Goal", "Context", "Steer"))


def test_flags_set_a_workers_ceiling(lab, cluster):
    tasks = {"edit": task(lab, DONE, access="edit"), "unsaid": task(lab, {"say": "{prompt}"}, verify="true")}
    cluster.worker("worker", "--access", "read", "--allow-command", "true")
    runs = cluster.result(cluster.start(tasks)[0])
    assert list(statuses(runs).values()) == ["failed", "completed"]
    assert "access: edit is more than" in runs["edit"]["error"]["message"]
    assert "Change nothing." in runs["unsaid"]["summary"]


def test_a_worker_with_another_remote_fails_the_task_and_says_why(lab, cluster):
    cluster.worker("worker")
    lab.git("remote", "set-url", "origin", lab.workspace, cwd=lab.root / "worker")
    runs = cluster.result(cluster.start({"a": task(lab, DONE), "b": task(lab, DONE, after=["a"])})[0])
    assert list(statuses(runs).values()) == ["failed", "blocked"]
    assert "not the caller's remote" in runs["a"]["error"]["message"]


def test_an_agent_may_not_send_a_plan_past_its_own_rights(lab, cluster):
    plan = write_plan(lab, {"a": {"goal": "Go"}})
    command = shlex.join([*ACP_BROKER, "plan", "run", str(plan), "--detach", "--temporal", cluster.address])
    assert "an agent may not use it" in lab.delegate({"run": f"{command} 2>&1"}, {"say": "{output}"}).summary


def test_what_cannot_travel_is_refused_before_anything_is_pushed(lab, cluster, monkeypatch):
    plan = write_plan(lab, {"a": {"goal": "x" * 1_000_000}})
    assert "at most 1,000,000 bytes" in cluster.plan("run", plan).stderr
    assert "has no remote 'upstream'" in cluster.plan("run", plan, "--remote", "upstream").stderr
    assert "Cannot connect to Temporal" in lab.cli("plan", "run", plan, "--temporal", free_address()).stderr
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "missing")
    assert "missing is not found" in cluster.plan("run", write_plan(lab, {"a": {"goal": "Go"}})).stderr
    assert cluster.refs() == ["refs/heads/main"]


def test_what_the_remote_lacks_is_not_pushed_unasked(lab, cluster):
    lab.git("commit", "-qm", "Private", "--allow-empty")
    (lab.workspace / "notes").touch()
    refused = cluster.plan("run", write_plan(lab, {"a": task(lab, DONE)}), "--detach")
    assert (refused.returncode, cluster.refs()) == (1, ["refs/heads/main"])
    assert all(part in refused.stderr for part in ("work in notes", "Private", "--push-unpublished"))
    lab.git("push", "-q", "origin", "HEAD:main")
    (lab.workspace / "notes").unlink()
    assert cluster.plan("run", write_plan(lab, {"a": task(lab, DONE)}), "--detach").returncode == 0


def test_work_that_fails_with_the_other_tasks_does_not_land(lab, cluster):
    tasks = {name: task(lab, {"write": name}, DONE, verify="! ls a b", max_rounds=1) for name in "ab"}
    cluster.worker("worker")
    runs = cluster.result(cluster.start(tasks)[0])
    landed, kept = sorted(runs, key=lambda name: runs[name]["status"])
    assert (runs[kept]["status"], runs[kept]["checks"][-1]["name"]) == ("incomplete", "verify_merged")
    assert lab.git("status", "--short") == f"?? {landed}\n"
    assert kept in cluster.git("ls-tree", "--name-only", runs[kept]["workspace"]["branch"]).split()


def test_taking_back_the_callers_work_waits_for_resume_with_the_right_remote(lab, cluster):
    (lab.workspace / "notes").write_text("mine\n")
    tasks = {"a": task(lab, {"run": "rm notes"}, DONE)}
    cluster.worker("worker")
    client, plan_id = cluster.start(tasks)
    run = cluster.result(client)["a"]
    assert (run["status"], "uncommitted work in notes" in run["error"]["message"]) == ("blocked", True), run["error"]
    lab.git("remote", "add", "other", lab.workspace)
    wrong = cluster.plan("resume", plan_id, "--remote", "other")
    assert (wrong.returncode, "not the one" in wrong.stderr, (lab.workspace / "notes").exists()) == (1, True, True)
    assert (cluster.plan("resume", plan_id).returncode, (lab.workspace / "notes").exists()) == (0, False)


@pytest.mark.parametrize(("users", "files"), [("b", "?? b\n"), ("c", "?? a\n?? c\n")])
def test_verify_runs_once_more_if_the_callers_checkout_has_moved(lab, cluster, users, files):
    tasks = {"a": task(lab, {"write": "a"}, {"touch": str(lab.workspace / users)}, DONE, verify="! test -e b")}
    cluster.worker("worker")
    run = cluster.result(cluster.start(tasks)[0])["a"]
    assert (run["status"], lab.git("status", "--short")) == ("blocked" if users == "b" else "completed", files)


@pytest.mark.parametrize(
    ("first", "mend", "status"),
    [
        ("echo late > shared", "sed -i '/^[<=>]/d' shared", " M shared\n?? a\n"),
        ("touch b", "mv b c", " M shared\n?? a\n?? c\n"),
    ],
)
def test_a_conflict_or_a_failure_with_the_other_tasks_goes_back_to_the_agent(lab, cluster, first, mend, status):
    steps = [[{"run": first}, {"wait_for_file": str(lab.root / "go")}, DONE], [{"run": mend}, DONE]]
    late = {"goal": "Go", "agent": lab.agent(turns=[{"steps": each} for each in steps]), "verify": "! ls a b"}
    tasks = {"early": task(lab, {"run": "touch a; echo early > shared"}, DONE), "late": late}
    cluster.worker("worker")
    client, plan_id = cluster.start(tasks)
    wait_until(lambda: cluster.statuses(plan_id) == ["completed", "running"])
    (lab.root / "go").touch()
    run = cluster.result(client)["late"]
    assert (run["status"], len(run["changes"]), lab.git("status", "--short")) == ("completed", 1, status)
    assert (lab.workspace / "shared").read_text() == ("late\nearly\n" if "shared" in first else "early\n")
