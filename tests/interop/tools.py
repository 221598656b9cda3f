"""The npm packages that the interop tests need."""

import os

import pytest

from tests.real.rig import TOOLS

SDK = "@agentclientprotocol/sdk"


def npm_file(name):
    """A path in the tools' node_modules. Without it the test skips, or in CI fails."""
    path = TOOLS / "node_modules" / name
    if not path.exists():
        reason = f"{path} is missing: scripts/test installs it with npm, or set ACP_BROKER_TEST_TOOLS"
        if os.environ.get("CI"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    return path
