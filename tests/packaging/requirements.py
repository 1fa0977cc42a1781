"""Reads the requirements in pyproject.toml and in the lock file."""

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
