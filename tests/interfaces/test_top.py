"""`acp-broker top`. The runs belong to another broker, so it reaches them through the store and a socket."""

import io
import sys
from contextlib import asynccontextmanager

import anyio
import pexpect
import pyte
import pytest

from acp_broker import Broker
from acp_broker.contract.events import Event
from acp_broker.contract.run import Run, Workspace
from acp_broker.interfaces.top.app import Top
from acp_broker.interfaces.top.rows import arrange
from acp_broker.interfaces.top.tail import MAX_LINES, Tail
from acp_broker.interfaces.top.words import cells
from tests.support import ACP_BROKER, PATIENCE, until_status

HANG = {"hang": True}
HOSTILE = "[/x][red]\x1b]0;title\x07\x1b[2J\x9b"
SPELLED = r"[/x][red]\x1b]0;title\x07\x1b[2J\x9b"


def squeezed(text):
    return " ".join(text.split())


class Viewer:
    def __init__(self, pilot):
        self.app = pilot.app
        self.press = pilot.press

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def sees(self, *parts):
        with anyio.move_on_after(PATIENCE):
            while not all(part in squeezed(self.text) for part in parts):  # noqa: ASYNC110
                await anyio.sleep(0.01)
            return
        pytest.fail(f"{parts} never showed in:\n{self.text}")

    async def send(self, text):
        self.app.focused.value = text
        await self.press("enter")


@asynccontextmanager
async def top():
    async with Broker() as broker, Top(broker, interval=0.1).run_test(size=(80, 24), notifications=True) as pilot:
        yield Viewer(pilot)


@pytest.mark.anyio
async def test_the_selection_stays_on_its_run_and_cancelling_needs_a_yes(lab):
    agent = lab.agent({"usage": {"input": 1}, "cost": 0.25}, {"tool": "Build it", "during": [HANG]})
    async with Broker() as owner, top() as viewer:
        await viewer.sees("No runs yet")
        await viewer.press("down", "enter", "c")
        first = await owner.spawn("First", agent=agent, access="read", label="pair")
        await viewer.sees("First", "Build it", "$0.25", " left")
        second = await owner.spawn("Second", agent=agent, access="read", label="pair")
        await viewer.sees("▾ pair", "├ First", "└ Second", "$0.50")
        await viewer.press("c", "n")
        assert (await first.status()).status == "running"
        await viewer.press("c", "y")
        assert (await first.wait()).status == "cancelled"
        await viewer.press("home", "enter")
        await viewer.sees("▸ pair")
        assert "Second" not in viewer.text
        await viewer.press("q")
        assert (await second.status()).status == "running"


@pytest.mark.anyio
async def test_questions_are_shown_and_a_reply_goes_only_to_the_one_that_was(lab):
    asking = [{"run": f"mkfifo {word}", "title": "Run", "ask": True} for word in ("one", "two")]
    agent = lab.agent(*asking, {"question": HOSTILE}, {"say": "Got {answer}"})
    async with Broker() as owner, top() as viewer:
        handle = await owner.spawn("Ask", agent=agent, ask=True)
        await viewer.sees("1 waiting")
        await viewer.press("a")
        await viewer.sees("mkfifo one", "Allow for this run")
        await owner.answer(handle.id, "deny")
        await until_status(handle, lambda run: run.question and run.question.id == "q2")
        await viewer.press("y")
        await viewer.sees("no longer open")
        await viewer.press("a")
        await viewer.sees("mkfifo two")
        await viewer.press("y")
        await viewer.sees("answer: [/x]")
        await viewer.press("a")
        await viewer.sees(SPELLED, "decline")
        await viewer.send("[/blue]")
        run = await handle.wait()
        await viewer.sees("Answered")
    assert (run.summary, len(run.denied)) == ("Got [/blue]", 1)


@pytest.mark.anyio
async def test_a_log_is_followed_while_a_steer_waits(lab):
    gate = {"tool": "Slow", "during": [{"wait_for_file": "go"}]}
    agent = lab.agent(turns=[{"steps": [{"say": "line\n" * 5000 + HOSTILE}, gate, HANG]}, {"steps": [{"say": "Done"}]}])
    async with Broker() as owner, top() as viewer:
        handle = await owner.spawn("Talk", agent=agent)
        await viewer.sees("Slow")
        await viewer.press("enter", "s")
        await viewer.send("Use tabs")
        await viewer.sees("steer Use tabs", "steer (pending)")
        viewer.app.clear_notifications()
        await viewer.sees(SPELLED)
        (lab.workspace / "go").touch()
        await viewer.sees("reprompted", "message Done")
        await viewer.press("home")
        await viewer.sees("Earlier lines are left out")
        assert (await handle.wait()).status == "completed"


def test_children_are_under_their_parents_and_live_trees_come_first():
    family = [("a", None), ("b", "a"), ("c", "b"), ("d", "a"), ("ended", None), ("stray", "unknown")]
    shared = {"agent": "stub", "goal": "Go", "workspace": Workspace(path="."), "transcript": ""}
    runs = {
        id: Run(id=id, parent=parent, created_at=at, status="failed" if id == "ended" else "running", **shared)
        for at, (id, parent) in enumerate(family)
    }
    assert [row.branch + row.subject.id for row in arrange(runs)] == ["stray", "a", "├ b", "│ └ c", "└ d", "ended"]


def test_a_plans_runs_are_under_it_whatever_their_labels_and_only_each_tasks_latest_counts():
    tasks = [("p1", "a", "interrupted"), (None, None, "failed"), ("p1", "b", "completed"), ("p1", "a", "completed")]
    shared = {"agent": "stub", "goal": "Go", "label": "same", "workspace": Workspace(path="."), "transcript": ""}
    runs = {
        str(at): Run(id=str(at), plan=plan, plan_task=task, status=status, created_at=at, **shared)
        for at, (plan, task, status) in enumerate(tasks)
    }
    shown = [cells(row) for row in arrange(runs)]
    assert [row["GOAL"].plain for row in shown] == ["Go", "▾ plan p1", "├ a: Go", "├ b: Go", "└ a: Go"]
    assert (shown[1]["STATUS"].plain, shown[1]["NOW"].plain) == ("completed", "2 completed")
    assert len(arrange(runs, [arrange(runs)[1].subject.id])) == 2


def test_a_tail_joins_streamed_text_and_stays_small():
    tail = Tail()
    for text in ("Hel", "lo\nthere"):
        tail.add(Event("message", 0, text, continues=True))
    assert [line.split()[-1] for _, line in tail.lines] == ["Hello", "there"]
    for text in ["x" * 10_000_000, *["y" * 5000] * 2000]:
        tail.add(Event("message", 0, text, continues=True))
    assert len(tail.lines) == MAX_LINES
    assert sum(len(line) for _, line in tail.lines) < 5_000_000


def test_without_a_terminal_it_says_so(lab):
    done = lab.cli("top")
    assert (done.returncode, done.stdout) == (2, "")
    assert "needs a terminal" in done.stderr


@pytest.mark.anyio
async def test_in_a_real_terminal_an_agent_controls_nothing_and_quitting_stops_nothing(lab):
    screen = pyte.Screen(80, 24)
    stream, written = pyte.ByteStream(screen), io.BytesIO()

    def look():
        terminal = pexpect.spawn(sys.executable, [*ACP_BROKER[1:], "top"], dimensions=(24, 80), timeout=PATIENCE)
        terminal.logfile_read = written
        with terminal:
            for awaited, key in [(SPELLED, "\r"), (f"tool {SPELLED}", "q")]:
                while not any(awaited in squeezed(line) for line in screen.display):
                    stream.feed(terminal.read_nonblocking(1 << 16, PATIENCE))
                terminal.send(key)
            terminal.expect(pexpect.EOF)
            return terminal.wait()

    agent = lab.agent({"tool": HOSTILE, "during": [HANG]})
    async with Broker() as owner:
        handle = await owner.spawn("Go", agent=agent)
        assert await anyio.to_thread.run_sync(look) == 0
        assert (await handle.status()).status == "running"
    assert b"\x1b]0;title" not in written.getvalue()


@pytest.mark.anyio
async def test_unmerged_work_shows_and_a_run_can_be_undone(lab):
    lab.repository()
    agent = lab.agent({"write": "made"}, {"say": "Done."})
    async with Broker() as owner:
        run = await owner.delegate("Go", agent=agent, workspace="worktree")
        async with top() as viewer:
            await viewer.sees("unmerged")
            await owner.apply(run.id)
            await viewer.sees("Go Done.")
            await viewer.press("u")
            await viewer.sees("Take back")
            await viewer.press("y")
            await viewer.sees("Go undone")
    assert not (lab.workspace / "made").exists()
