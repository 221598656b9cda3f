"""Delegate goals to coding agents over ACP. Names are imported on first use, so that importing this costs nothing.

PYTEST_DONT_REWRITE, or our plugin would make pytest warn wherever this was imported first.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from acp_broker.broker.blocking import delegate as delegate
    from acp_broker.broker.broker import Broker as Broker
    from acp_broker.broker.handle import RunHandle as RunHandle
    from acp_broker.contract.config import Config as Config
    from acp_broker.contract.errors import BrokerError as BrokerError
    from acp_broker.contract.errors import InvalidInput as InvalidInput
    from acp_broker.contract.errors import Refused as Refused
    from acp_broker.contract.errors import StorageError as StorageError
    from acp_broker.contract.errors import UnknownRun as UnknownRun
    from acp_broker.contract.events import Event as Event
    from acp_broker.contract.plan import Plan as Plan
    from acp_broker.contract.plan import PlanRun as PlanRun
    from acp_broker.contract.plan import PlanTask as PlanTask
    from acp_broker.contract.plan import load_plan as load_plan
    from acp_broker.contract.run import Run as Run
    from acp_broker.contract.task import Task as Task
else:
    _MODULES = {
        "broker.blocking": ("delegate",),
        "broker.broker": ("Broker",),
        "broker.handle": ("RunHandle",),
        "contract.config": ("Config",),
        "contract.errors": ("BrokerError", "InvalidInput", "Refused", "StorageError", "UnknownRun"),
        "contract.events": ("Event",),
        "contract.plan": ("Plan", "PlanRun", "PlanTask", "load_plan"),
        "contract.run": ("Run",),
        "contract.task": ("Task",),
    }
    __all__ = [name for names in _MODULES.values() for name in names]

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
