"""The adapters of third-party agent CLIs. Each module here defines one, as `ADAPTER`, and needs no listing.

To add a CLI, write its module and run `python -m graithd.agents.export`. `Adapter` says what it must declare.
"""

import importlib
import pkgutil

from graithd.agents.adapter import Adapter

# The first CLI that is installed is the default agent. Any that is not named here is tried after these.
_PREFERRED = "claude", "codex", "opencode", "gemini"


def load_adapters() -> dict[str, Adapter]:
    """Import every module of this package, and return the adapters by name, in order of preference."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    adapters: dict[str, Adapter] = {}
    for name in dict.fromkeys([*_PREFERRED, *names]):
        adapter = importlib.import_module(f"{__name__}.{name}").ADAPTER
        if adapter.name in adapters:
            raise TypeError(f"two adapters are named {adapter.name!r}: give {name}.py a name of its own")
        adapters[adapter.name] = adapter
    return adapters
