"""The daemon's command line, and the JSON report that `graithd --detach` and `graithd --check` print."""

import msgspec

from protocol.messages import Error


class StartReport(msgspec.Struct):
    busy: bool = False  # Another daemon holds the lock; it may be starting or stopping.
    error: Error | None = None
    warnings: list[str] = []


def daemon_argv(python: str, data_dir: str, *options: str) -> list[str]:
    # -P and -E keep a repository's own `protocol` folder, and PYTHONPATH, from shadowing ours.
    return [python, "-P", "-E", "-m", "graithd", "--data-dir", data_dir, *options]
