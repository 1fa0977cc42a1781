"""The request handlers, in a module for each area. A handler unpacks a request and calls one operation."""

import importlib
import pkgutil


def import_all() -> None:
    """Import every module of this package, which registers its handlers."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
