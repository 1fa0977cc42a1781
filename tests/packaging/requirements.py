"""Reads the requirements in pyproject.toml and in the lock file.

Run as a module, it prints each lower bound as an exact version, for `make test-lowest`. Left to itself, the
resolver sometimes raises one of our dependencies so that it can take the newest of an indirect one.
"""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[2]
LOCK = CHECKOUT / "requirements-dev.txt"


def declared(dev=False):
    """Return the requirements of graith and its extras. Those of the dev extra are included with `dev`."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if dev or name != "dev"]
    found = [parse(line) for lines in (project["dependencies"], *extras) for line in lines]
    return [requirement for requirement in found if requirement.name != "graith"]


def locked():
    return [parse(line) for line in LOCK.read_text().splitlines() if not line.startswith("#")]


def parse(line):
    requirement = Requirement(line)
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def applies(requirement, **environment):
    """Whether the requirement's marker holds on this system, with the given marker variables replaced."""
    return not requirement.marker or requirement.marker.evaluate(environment)


def lower_bound(requirement):
    return next((each.version for each in requirement.specifier if each.operator in ("==", ">=")), None)


if __name__ == "__main__":
    for each in declared():
        # The oldest releases have no wheels for later Pythons, which therefore get newer ones.
        if applies(each) and (bound := lower_bound(each)):
            print(f"{each.name}=={bound}; python_version == '3.11'")
