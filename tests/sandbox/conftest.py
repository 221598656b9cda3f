import os

import pytest

from acp_broker.access.sandbox.bubblewrap import fault
from tests.sandbox.machine import Machine


@pytest.fixture
def machine(lab, monkeypatch):
    if cause := fault():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(cause)
    return Machine(lab, monkeypatch)
