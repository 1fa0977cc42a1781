"""Runs the checks. One that breaks is itself a finding, and the others go on."""

import argparse
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from graithd.doctor.checks import CheckContext, CheckResult
from protocol.errors import GraithError, from_os_error
from protocol.messages.doctor import Finding
from protocol.paths import Paths

# By name, so that a broken dependency of one check spares the rest.
CHECKS = {
    "git": "programs.git",
    "config": "files.config",
    "daemon": "processes.daemon",
    "moves": "moves.moves",
    "state": "files.state",
    "messages": "messages.link",
    "modes": "files.modes",
    "terminal": "programs.screen_model",
    "agents": "programs.agents",
    "sandbox": "sandbox.sandbox",
    "leftovers": "leftovers.leftovers",
    "disk": "files.disk",
}


def _run(function: str, context: CheckContext) -> Iterator[CheckResult]:
    module, _, name = function.partition(".")
    try:
        yield from getattr(importlib.import_module(f"graithd.doctor.{module}"), name)(context)
    except (GraithError, OSError) as raised:
        error = from_os_error(raised) if isinstance(raised, OSError) else raised
        yield CheckResult(
            "failure", error.message, error.hint or "see to that file or program, and run `gr doctor` again"
        )
    except Exception as error:
        yield CheckResult(
            "failure", f"the check broke ({error!r})", "reinstall graith; if that does not help, report it"
        )


def _to_finding(check: str, found: CheckResult, fixing: bool) -> Finding:
    finding = Finding(check, found.level, found.message, found.hint, fixable=bool(found.fix))
    if fixing and found.fix:
        try:
            found.fix()
            finding.level, finding.fixed = "ok", True
        except (GraithError, OSError) as error:
            finding.message, finding.fixable = f"{found.message}, and the fix failed: {error}", False
    return finding


def main() -> None:
    parser = argparse.ArgumentParser("graithd.doctor")
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--fix", action="store_true")
    options = parser.parse_args()
    context = CheckContext(Paths(), options.config)
    for check, function in CHECKS.items():
        for found in _run(function, context):
            finding = _to_finding(check, found, options.fix)
            finding.message, finding.hint = (
                x.encode(errors="replace").decode() for x in (finding.message, finding.hint)
            )
            sys.stdout.buffer.write(msgspec.json.encode(finding) + b"\n")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
