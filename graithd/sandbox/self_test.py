"""Proves that a backend confines a command here, since a container can forbid what the kernel has."""

import asyncio
import os
import subprocess
import tempfile
from pathlib import Path

from graithd.sandbox.backends import backend_for
from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.level import SELF_TEST_TIMEOUT, namespace_shortfall
from graithd.sandbox.policy import SandboxPolicy, aliases_of, existing_paths
from graithd.sandbox.protected_paths import CODE_PATHS
from graithd.sandbox.settings import SandboxSettings
from graithd.sandbox.system_paths import DEVICES, SYSTEM_PATHS

_TEXT = "unchanged\n"
_SCRIPT = """
read -r line <"$1/hidden" && echo "$line" >"$1/writable/leak"
echo changed >>"$1/hidden"
echo changed >>"$1/readable"
read -r line <"$1/readable" && echo "$line" >"$1/writable/copy"
"""

_passed: set[tuple[str, str, bool]] = set()


async def self_test_failure(settings: SandboxSettings, parent: Path) -> str | None:
    """Run a command in a trial sandbox, and return what went wrong, or None if it was confined.

    The trial's files are made in the folder `parent`. A pass is remembered, and a failure is tried again.
    """
    has_namespaces = not namespace_shortfall(settings)
    if (key := (settings.backend, settings.command, has_namespaces)) in _passed:
        return None
    bare = SandboxSettings(backend=settings.backend, command=settings.command)
    if not (failure := await asyncio.to_thread(_run_trial, bare, has_namespaces, parent)):
        _passed.add(key)
    return failure


def _run_trial(settings: SandboxSettings, has_namespaces: bool, parent: Path) -> str | None:
    with tempfile.TemporaryDirectory(prefix="self-test-", dir=os.path.realpath(parent)) as name:
        folder = Path(name)
        hidden, readable, writable = folder / "hidden", folder / "readable", folder / "writable"
        hidden.write_text(_TEXT)
        readable.write_text(_TEXT)
        writable.mkdir()
        read = [*existing_paths([*SYSTEM_PATHS, *CODE_PATHS]), str(readable)]
        write = [*existing_paths(DEVICES), str(writable)]
        policy = SandboxPolicy(settings, read, write, [], has_namespaces, aliases=aliases_of(SYSTEM_PATHS))
        env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(Path.home())}
        argv = [*backend_for(settings).command(policy, env, folder), "/bin/sh", "-c", _SCRIPT, "sh", name]
        try:
            trial = subprocess.run(
                argv, input=b"", capture_output=True, cwd=writable, env=env, timeout=SELF_TEST_TIMEOUT
            )
        except subprocess.TimeoutExpired:
            raise sandbox_error("the sandbox's self-test did not finish", "try again") from None
        if (writable / "leak").exists():
            return "a trial command read a file that it was not granted"
        if {hidden.read_text(), readable.read_text()} != {_TEXT}:
            return "a trial command wrote to a file that it was not granted"
        if not (writable / "copy").exists():
            last_line = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            cause = last_line.rpartition("sandbox: ")[2][:200] or f"exit code {trial.returncode}"
            return f"a trial command could not run in the sandbox ({cause})"
    return None
