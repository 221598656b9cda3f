"""One test's surroundings. The pytest plugin is a thin layer over this, and other runners can use it directly."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import psutil

from acp_broker.process.ancestry import enclosing_run_folder
from acp_broker.process.launch import TREE_VARIABLE
from acp_broker.testing import leaks, stand_ins
from acp_broker.testing.scenario import Scenario, Turn
from acp_broker.testing.steps import Step
from acp_broker.testing.stub import ScenarioError
from acp_broker.testing.stub.scenario import DEFAULT_SCENARIO
from acp_broker.testing.stub_agent import StubAgent

Script = Scenario | Sequence[Step | Turn] | str | os.PathLike[str]


class Kit:
    """Inside `with`, brokers in this process and its children keep their state in `root` and start only stubs.

    With `only_stubs=False` nothing is replaced or refused, and a stub is reached by its `command`.
    """

    leak_patience: float = 3
    """Seconds for processes that are already on their way out."""

    def __init__(self, root: str | os.PathLike[str], *, only_stubs: bool = True) -> None:
        self.root = Path(root).absolute()
        self.state = self.root / "state"
        self.config_file = self.root / "config.toml"
        """Starts empty, and is read in place of the user's."""
        self.stubs: list[StubAgent] = []
        self._judged = 0
        self._stand_ins = str(self.root / stand_ins.FOLDER_NAME) if only_stubs else None
        self._environment: dict[str, str | None] = {}
        self._earlier_environment: dict[str, str | None] = {}

    def __enter__(self) -> Self:
        self.root.mkdir(parents=True, exist_ok=True)
        self.config_file.write_text("")
        changes = self._environment = {
            "ACP_BROKER_HOME": str(self.state),
            "ACP_BROKER_CONFIG": str(self.config_file),
            "ACP_BROKER_STUB_LOG": None,
            leaks.VARIABLE: str(self.root),
        }
        if self._stand_ins:
            outer_run, depth = enclosing_run_folder(os.getpid()), len(os.environ.get(TREE_VARIABLE, "").split())
            stand_ins.create(self._stand_ins, stand_ins.Surroundings(str(outer_run) if outer_run else None, depth))
            changes[stand_ins.VARIABLE] = self._stand_ins
            changes["PATH"] = os.pathsep.join([self._stand_ins, *os.get_exec_path()])
        self._earlier_environment = {name: os.environ.get(name) for name in changes}
        _set_environment(changes)
        return self

    def __exit__(self, *exception: object) -> None:
        """Raises AssertionError for leaked processes, and for unmet expectations that have not been reported."""
        still_ours = [name for name, value in self._environment.items() if os.environ.get(name) == value]
        _set_environment({name: self._earlier_environment[name] for name in still_ours})
        faults = leaks.end_leaks(str(self.root), psutil.Process().create_time(), self.leak_patience) + self.unmet()
        if faults:
            raise AssertionError("\n".join(faults))

    def stub_agent(
        self, name: str, scenario: Script | None = None, *, timed: bool = False, strict: bool = False
    ) -> StubAgent:
        """Have a stub stand in for the agent `name`, with a `Scenario`, a list of steps, a file or a cassette."""
        if not name or "/" in name:
            raise ValueError(f"{name!r} is not the name of an agent; the scenario comes second")
        earlier = sum(stub.name == name for stub in self.stubs)
        stem = f"{name}.{earlier + 1}" if earlier else name
        script = Path(scenario).absolute() if isinstance(scenario, str | os.PathLike) else self._write(stem, scenario)
        try:
            stub = StubAgent(name, script, self.root / f"{stem}.log", timed=timed, strict=strict)
        except ScenarioError as error:
            raise ScenarioError(str(error).replace(str(self.root / f"{stem}.json"), f"stub {name!r}")) from None
        self.stubs.append(stub)
        if self._stand_ins:
            stand_ins.add(self._stand_ins, name, stand_ins.StandIn(stub.command, stub.sends_late_chunks))
        return stub

    def unmet(self) -> list[str]:
        """The unmet expectations of the stubs made since the last call."""
        fresh, self._judged = self.stubs[self._judged :], len(self.stubs)
        return [fault for stub in fresh for fault in stub.unmet()]

    def _write(self, stem: str, scenario: Scenario | Sequence[Step | Turn] | None) -> Path:
        if scenario is None:
            document = DEFAULT_SCENARIO
        elif isinstance(scenario, Scenario | Sequence):
            document = (scenario if isinstance(scenario, Scenario) else Scenario(*scenario)).document
        else:
            raise TypeError(f"A scenario is a Scenario, a list of steps or a path, not {scenario!r:.60}")
        if self._stand_ins:
            # Real agents can be resumed, so their stand-ins can.
            document = {**document, "agent": {"history": str(self.root / "history"), **document["agent"]}}
        path = self.root / f"{stem}.json"
        path.write_text(json.dumps(document, default=os.fspath))
        return path


def _set_environment(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
