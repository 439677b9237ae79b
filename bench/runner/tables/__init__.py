"""The tables. Each module here that defines `rows() -> list[Row]` is one."""

import importlib
import pkgutil

from runner.model import Row


def all_rows() -> list[Row]:
    rows: list[Row] = []
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        if hasattr(module, "rows"):
            rows += module.rows()
    return rows
