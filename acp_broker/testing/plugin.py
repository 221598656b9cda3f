"""The pytest plugin. Every test run on the machine loads it, so the rest is imported only by a test that asks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from acp_broker import Broker
    from acp_broker.testing import Blocking, Kit, StubAgent


@pytest.fixture
def broker_kit(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Iterator[Kit]:
    """Temporary state and config for every broker of this test. Only stubs can run, and no process may be left."""
    from acp_broker.testing import Kit

    # Not tmp_path, which tests use as the workspace.
    kit = Kit(tmp_path_factory.mktemp("acp-broker")).__enter__()
    yield kit
    # Undone after ours, a test's patch of PATH would bring the kit's back for good.
    monkeypatch.undo()
    # These are left only if the test has failed already, and are then its likely cause.
    for fault in kit.unmet():
        print(fault)
    try:
        kit.__exit__()
    except AssertionError as leak:
        raise pytest.fail.Exception(str(leak), pytrace=False) from None


@pytest.fixture
def stub_agent(broker_kit: Kit) -> Callable[..., StubAgent]:
    """`stub_agent(name, scenario)` has a stub stand in for that agent, also in subprocesses."""
    return broker_kit.stub_agent


@pytest.fixture
def broker(broker_kit: Kit) -> Iterator[Blocking]:
    """A running broker whose methods block, for tests that are not async."""
    from acp_broker.testing.blocking import blocking_broker

    with blocking_broker() as running:
        yield running


@pytest.fixture
def async_broker(broker_kit: Kit) -> Broker:
    """A broker to enter with `async with`, so that it lives in the test's own task under any async plugin."""
    from acp_broker import Broker

    return Broker()


@pytest.hookimpl(trylast=True)  # after the test, and only if it passed
def pytest_runtest_call(item: pytest.Item) -> None:
    kit = getattr(item, "funcargs", {}).get("broker_kit")
    if kit and (faults := kit.unmet()):
        pytest.fail("\n".join(faults), pytrace=False)
