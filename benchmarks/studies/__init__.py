"""What is not two commands side by side. Each module has a table `STUDIES`, and is found by being here."""

import pkgutil
from collections.abc import Callable
from importlib import import_module

from benchmarks.measure import Bench
from benchmarks.report import Comparison, Table

Study = Callable[[Bench, int], list[Comparison | Table]]
"""Takes a fresh bench and how often to repeat."""


def all_studies() -> dict[str, Study]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {name: study for module in modules for name, study in module.STUDIES.items()}
