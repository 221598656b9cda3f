"""Stub, record and replay coding agents. Names are imported on first use, since the stub starts through here."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from acp_broker.testing.blocking import Blocking as Blocking
    from acp_broker.testing.kit import Kit as Kit
    from acp_broker.testing.scenario import Scenario as Scenario
    from acp_broker.testing.scenario import Turn as Turn
    from acp_broker.testing.stub import ScenarioError as ScenarioError
    from acp_broker.testing.stub_agent import StubAgent as StubAgent
else:
    _MODULES = {
        "Blocking": "blocking",
        "Kit": "kit",
        "Scenario": "scenario",
        "ScenarioError": "stub",
        "StubAgent": "stub_agent",
        "Turn": "scenario",
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
