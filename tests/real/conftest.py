"""Tests here start real agents, so they run only under scripts/isolated."""

import os
import socket
from contextlib import closing
from pathlib import Path

import pytest

from acp_broker.access.sandbox.bubblewrap import fault as sandbox_fault
from tests.real.mock_model import MockModel
from tests.real.rig import AGENT_BIN, PROGRAMS, Rig

# Once their modules are loaded, the kernel puts these in every network namespace, down and unconnected.
FALLBACK_TUNNELS = {"erspan0", "gre0", "gretap0", "ip6_vti0", "ip6gre0", "ip6tnl0", "ip_vti0", "sit0", "tunl0"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.real)
            item.add_marker(pytest.mark.timeout(180))


@pytest.hookimpl(tryfirst=True)  # before any fixture can start an agent
def pytest_runtest_setup(item):
    if not is_isolated():
        cannot_run("real agents run only under scripts/isolated, which needs Linux")
    # A test that is parametrised by `agent` needs only that one.
    agent = item.callspec.params.get("agent") if hasattr(item, "callspec") else None
    needed = PROGRAMS.get(agent, AGENT_BIN)
    if not needed.exists():
        cannot_run(f"{needed} is missing: install the agents there, or set ACP_BROKER_TEST_TOOLS")


def is_isolated():
    try:
        init = Path("/proc/1/cmdline").read_bytes().split(b"\0")
    except OSError:
        return False
    interfaces = {name for _, name in socket.if_nameindex()}
    return b"acp-broker-isolated" in init and interfaces - FALLBACK_TUNNELS == {"lo"}


def cannot_run(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture
def rig(tmp_path_factory):
    # Not tmp_path: its name is long, and agents put Unix sockets below it.
    with MockModel() as model, closing(Rig(tmp_path_factory.mktemp("rig"), model)) as rig:
        yield rig


@pytest.fixture
def bubblewrap():
    if fault := sandbox_fault():
        cannot_run(fault)
