"""A spare is used once, and only where a fresh start would have given the same."""

import anyio
import psutil
import pytest

from acp_broker import Broker
from tests.support import is_alive, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def agent(lab, monkeypatch):
    """Its answer is its own pid."""
    monkeypatch.setenv("HOME", str(lab.folder("home")))
    steps = {"run": "printf $PPID"}, {"say": "{output}", "id": "m"}
    return lab.agent(*steps, modes=["default"], profile={"extends": "claude"})


def agents_alive():
    keepers = [child for child in psutil.Process().children() if is_alive(child.pid)]
    return {child.pid for keeper in keepers for child in keeper.children()}


async def test_the_next_run_gets_the_spare_and_none_is_used_twice(lab, agent):
    async with Broker() as broker:
        used = [(await broker.delegate("Go", agent=agent)).summary]
        for _ in range(2):
            (spare,) = await until(agents_alive)
            used.append((await broker.delegate("Go", agent=agent)).summary)
            assert used[-1] == str(spare)
        assert len(set(used)) == 3
    assert not agents_alive()


@pytest.mark.parametrize("change", ["access", "cwd", "environment", "instructions", "settings", "death"])
async def test_a_spare_is_not_handed_to_a_run_that_differs(lab, agent, monkeypatch, change):
    async with Broker() as broker:
        await broker.delegate("Go", agent=agent)
        (spare,) = await until(agents_alive)
        fields = {"access": {"access": "read"}, "cwd": {"cwd": lab.folder("other")}}.get(change, {})
        if change == "environment":
            monkeypatch.setenv("LOG", "debug")
        elif change == "instructions":
            (lab.workspace / "CLAUDE.md").write_text("Use tabs")
        elif change == "settings":
            (lab.root / "home/.claude").mkdir()
            (lab.root / "home/.claude/settings.json").write_text("{}")
        elif change == "death":
            keeper = psutil.Process(spare).ppid()
            psutil.Process(spare).kill()
            await until(lambda: not is_alive(keeper))
        run = await broker.delegate("Go", agent=agent, **fields)
    assert run.status == "completed"
    assert run.summary != str(spare)


async def test_spares_are_bounded_in_number_and_time(lab, agent):
    lab.configure(limits={"max_spares": 2, "spare_timeout": 3})
    async with Broker() as broker:
        for name in "abc":
            await broker.delegate("Go", agent=agent, cwd=lab.folder(name))
        await until(lambda: {psutil.Process(pid).cwd()[-1] for pid in agents_alive()} == {"b", "c"})
        with anyio.fail_after(10):
            await until(lambda: not psutil.Process().children())


async def test_no_spare_where_none_is_wanted(lab, agent):
    async with Broker(keep_warm=False) as cold, Broker() as warm:
        await cold.delegate("Go", agent=agent)
        await warm.delegate("Go", agent="stub")
        assert not psutil.Process().children()
