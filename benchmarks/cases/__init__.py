"""One module an interface. Each has a list `CASES`, and is found by being here."""

import pkgutil
from importlib import import_module

from benchmarks.case import Case


def all_cases() -> list[Case]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return [case for module in modules for case in module.CASES]
