"""Runs every check of `gr doctor`, and prints each finding as a line of JSON. A crash is a finding too."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from graithd.doctor import checks
from graithd.doctor.context import DoctorContext, DoctorResult
from protocol.errors import GraithError, from_os_error
from protocol.messages.doctor import Finding
from protocol.paths import Paths

# These checks run first, in this order. `moves` precedes the checks that read what its repair has changed.
_ORDER = (
    "git",
    "config",
    "daemon",
    "moves",
    "state",
    "messages",
    "modes",
    "terminal",
    "agents",
    "sandbox",
    "leftovers",
    "disk",
)


def check_names() -> list[str]:
    """Return the name of every module in `checks`, in the order in which they run."""
    present = [module.name for module in pkgutil.iter_modules(checks.__path__)]
    return list(dict.fromkeys([*_ORDER, *present]))


def run_check(name: str, context: DoctorContext) -> Iterator[DoctorResult]:
    try:
        # The import is in here so that a broken dependency of one check does not stop the others.
        yield from importlib.import_module(f"{checks.__name__}.{name}").check(context)
    except (GraithError, OSError) as raised:
        error = from_os_error(raised) if isinstance(raised, OSError) else raised
        yield DoctorResult(
            "failure", error.message, error.hint or "fix that file or program, and run `gr doctor` again"
        )
    except Exception as error:
        yield DoctorResult(
            "failure", f"the check crashed ({error!r})", "reinstall graith; if that does not help, report it"
        )


def _to_finding(check: str, found: DoctorResult, fixing: bool) -> Finding:
    """Turn a check's result into a finding, and first run its repair if `fixing` is true."""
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
    context = DoctorContext(Paths(), options.config)
    for check in check_names():
        for found in run_check(check, context):
            finding = _to_finding(check, found, options.fix)
            finding.message, finding.hint = (
                x.encode(errors="replace").decode() for x in (finding.message, finding.hint)
            )
            sys.stdout.buffer.write(msgspec.json.encode(finding) + b"\n")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
