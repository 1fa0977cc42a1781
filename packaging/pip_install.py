"""Installs this checkout with pip, leaving out pyghostty and nono-py where they have no wheel, as on musl.

No environment marker can tell musl from glibc, or an old glibc or macOS from a new one.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
OPTIONAL = "pyghostty", "nono-py"


def requirements(extras: list[str]) -> list[str]:
    """Return the requirements of graith and of `extras`, with those like `graith[nats]` expanded."""
    found = [*PROJECT["dependencies"]]
    for requirement in (each for extra in extras for each in EXTRAS[extra]):
        own = re.fullmatch(r"graith\[(.+)]", requirement)
        found += requirements(own[1].split(",")) if own else [requirement]
    return list(dict.fromkeys(found))


def pip_install(
    python: Path, extras: list[str], editable: bool = False, constraint: str | None = None
) -> None:
    pip = [str(python), "-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]
    subprocess.run([*pip, "pip>=25"], check=True)  # Python 3.11's own takes minutes over these packages.
    if constraint:
        pip += ["--constraint", constraint]
    wanted = requirements(extras)
    subprocess.run([*pip, *(each for each in wanted if not each.startswith(OPTIONAL))], check=True)
    for requirement in (each for each in wanted if each.startswith(OPTIONAL)):
        tried = subprocess.run([*pip, "--only-binary", ":all:", requirement], capture_output=True, text=True)
        if tried.returncode and "No matching distribution" not in tried.stderr:
            sys.exit(tried.stderr)
        if tried.returncode:
            name = requirement.partition("=")[0]
            print(f"Found no wheel of {name} for this system. `gr doctor` says what is lost without it.")
    subprocess.run([*pip, "--no-deps", *(["--editable"] if editable else []), str(CHECKOUT)], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--editable", action="store_true")
    parser.add_argument("--extra", action="append", default=[], choices=EXTRAS)
    parser.add_argument("--constraint", help="a file of the exact versions to install")
    options = parser.parse_args()
    pip_install(Path(sys.executable), options.extra, options.editable, options.constraint)
