"""Checks, without a network, that pyproject.toml, the lock file and the lowest-version tests agree."""

from importlib.metadata import distributions

import pytest
from packaging.utils import canonicalize_name

from tests.packaging.lowest import TESTS
from tests.packaging.requirements import CHECKOUT, LOCK, applies, declared, locked, lower_bound, parse

PLATFORMS = [("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64"), ("darwin", "x86_64")]
PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]


def locked_versions(**environment):
    return {pin.name: lower_bound(pin) for pin in locked() if applies(pin, **environment)}


def assert_locked(requirement, versions):
    assert requirement.name in versions, f"{requirement.name} is not in {LOCK.name}: run `make lock`"
    assert versions[requirement.name] in requirement.specifier, f"{requirement} is not met: run `make lock`"


@pytest.mark.parametrize(("system", "machine"), PLATFORMS)
def test_lock_meets_every_requirement(system, machine):
    for python in PYTHONS:
        environment = {"sys_platform": system, "platform_machine": machine}
        environment |= {"python_version": python, "python_full_version": f"{python}.0"}
        versions = locked_versions(**environment)
        for requirement in declared(dev=True):
            if applies(requirement, **environment):
                assert_locked(requirement, versions)


def test_lock_holds_what_the_requirements_need_in_turn():
    versions = locked_versions()
    installed = {(canonicalize_name(each.name), each.version): each for each in distributions()}
    pending, seen = [each for each in declared(dev=True) if applies(each)], set()
    while pending:
        assert_locked(requirement := pending.pop(), versions)
        package = installed.get((requirement.name, versions[requirement.name]))
        for extra in "", *requirement.extras:
            if package and (requirement.name, extra) not in seen:
                seen.add((requirement.name, extra))
                pending += [each for each in map(parse, package.requires or []) if applies(each, extra=extra)]


def test_lock_holds_exact_versions_and_no_address_or_path():
    assert "/" not in LOCK.read_text()
    assert {tuple(each.operator for each in pin.specifier) for pin in locked()} == {("==",)}


def test_every_dependency_has_a_lower_bound_and_a_test_that_runs_with_it():
    names = {each.name for each in declared()} - {
        "cryptography"
    }  # graith only caps it, and never imports it.
    assert {each.name for each in declared() if lower_bound(each)} == names
    assert {name for exercised in TESTS.values() for name in exercised.split()} == names


@pytest.mark.parametrize("test", TESTS)
def test_lowest_version_test_exists(test):
    path, _, name = test.partition("::")
    assert f"def {name or 'test_'}" in (CHECKOUT / "tests" / path).read_text()
