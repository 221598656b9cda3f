import os
from pathlib import Path

import pytest

from tests.support import Lab


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A workspace, a state folder and a config of the test's own. A process that the test leaves fails it."""
    lab = Lab(tmp_path)
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_", "ACP_BROKER_"))]:
        if name != "ACP_BROKER_TEST_TOOLS":
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(Path(__file__).parent / "gitconfig"))
    monkeypatch.chdir(lab.workspace)
    with lab:
        yield lab
        lab.close()
        # The test's own changes to the environment lie over the lab's, and must come off first.
        monkeypatch.undo()
