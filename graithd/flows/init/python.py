"""Proposes commands for Python projects that use uv, Poetry or pip."""

import re
import shlex
from typing import Any

import msgspec

from graithd.flows.init.committed_files import CommittedFiles, ProjectRecipe, at_any_depth, in_folder

MANIFESTS = ["pyproject.toml", "setup.py", "requirements*.txt"]
FILES_TO_READ = ["pyproject.toml", "*requirements*.txt"]

_INPUTS = at_any_depth(
    *("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "*constraints*.txt"),
    *("uv.lock", "uv.toml", "poetry.lock", "poetry.toml", ".python-version"),
)
# An editable install compiles these files, so a change to one calls for a new install.
_NATIVE = "*.c", "*.cc", "*.cpp", "*.h", "*.hpp", "*.pyx", "*.pxd", "*.rs"
_TESTS = at_any_depth("test_*.py", "*_test.py")
_REQUIREMENTS = re.compile(
    r"requirements([-_./](base|common|dev|development|local|tests?|testing))?\.txt|(dev|tests?)[-_]requirements\.txt"
)
_PYTEST = re.compile(r"""(^|['"])pytest\b""", re.M)
_PYTHON = ".venv/bin/python"


class _ProjectTable(msgspec.Struct, rename="kebab"):
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _ProjectTable | None = None
    build_system: dict[str, Any] | None = None
    dependency_groups: dict[str, list[Any]] = {}
    tool: dict[str, dict[str, Any]] = {}

    @property
    def test_extras(self) -> list[str]:
        return _test_groups(self.project.optional_dependencies if self.project else {})


def recipes(committed: CommittedFiles) -> list[ProjectRecipe]:
    found = (
        _recipe(committed, folder) for folder in committed.projects(MANIFESTS, ["uv.lock", "poetry.lock"])
    )
    return [recipe for recipe in found if recipe]


def _recipe(committed: CommittedFiles, folder: str) -> ProjectRecipe | None:
    pyproject = committed.toml(folder, "pyproject.toml", _Pyproject)
    requirements = list(filter(_REQUIREMENTS.fullmatch, committed.below(folder, "*.txt")))
    has_pytest = any(_PYTEST.search(committed.text(folder, name)) for name in requirements)
    is_package = bool(pyproject.project or pyproject.build_system) or committed.has(folder, "setup.py")
    declared = [pyproject.project, pyproject.dependency_groups, pyproject.tool.get("poetry")]
    declares_pytest = bool(_PYTEST.search(repr(declared)))
    if committed.has(folder, "manage.py") and not (has_pytest or declares_pytest):
        runner = "manage.py test" if committed.below(folder, *at_any_depth("test*.py")) else ""
    else:
        runner = "-m pytest" if committed.below(folder, *_TESTS) else ""
    # pytest also runs unittest's tests, and unlike unittest it fails if it finds none.
    wants_pytest, python = runner == "-m pytest" and not declares_pytest, _PYTHON
    if committed.has(folder, "uv.lock"):
        tool, setup = "uv", [_uv_sync(pyproject)]
        python = "uv run --no-sync --with pytest python" if wants_pytest else "uv run --no-sync python"
    elif committed.has(folder, "poetry.lock") or "poetry" in pyproject.tool:
        tool, setup = "Poetry", [_poetry_install(pyproject), *(_pip("pytest") if wants_pytest else [])]
    elif is_package or requirements or runner:
        tool, setup = "pip", _pip_setup(pyproject, requirements, is_package)
        setup += _pip("pytest") if wants_pytest and not has_pytest else []
    else:
        return None
    native = [pattern for pattern in _NATIVE if is_package and committed.below(folder, pattern)]
    generated = ["__pycache__/"] if runner else []
    backend = (pyproject.build_system or {}).get("build-backend", "setuptools")
    if is_package and "setuptools" in str(backend) and (tool == "pip" or pyproject.build_system):
        generated.append("*.egg-info/")
    if tool == "Poetry" and not committed.has(folder, "poetry.lock"):
        generated.append("poetry.lock")
    check = in_folder(folder, f"{python} {runner}") if runner else []
    return ProjectRecipe(
        f"Python ({tool})", folder, in_folder(folder, *setup), check, _INPUTS + native, generated
    )


def _test_groups(groups: dict[str, Any]) -> list[str]:
    """Return the names of the dependency groups that the tests are likely to need."""
    return [
        name for name, group in groups.items() if name in ("test", "tests") or _PYTEST.search(repr(group))
    ]


def _options(flag: str, values: list[str]) -> list[str]:
    return [arg for value in values for arg in (flag, value)]


def _uv_sync(pyproject: _Pyproject) -> str:
    argv = ["uv", "sync", "--locked", *_options("--group", _test_groups(pyproject.dependency_groups))]
    if "workspace" in pyproject.tool.get("uv", {}):
        argv.append("--all-packages")
    return shlex.join(argv + _options("--extra", pyproject.test_extras))


def _poetry_install(pyproject: _Pyproject) -> str:
    poetry = pyproject.tool.get("poetry", {})
    groups = _test_groups(dict(poetry.get("group", {})) | pyproject.dependency_groups)
    extras = pyproject.test_extras + _test_groups(poetry.get("extras", {}))
    argv = [
        "poetry",
        "install",
        "--no-interaction",
        *_options("--with", groups),
        *_options("--extras", extras),
    ]
    return f"POETRY_VIRTUALENVS_CREATE=true POETRY_VIRTUALENVS_IN_PROJECT=true {shlex.join(argv)}"


def _pip_setup(pyproject: _Pyproject, requirements: list[str], is_package: bool) -> list[str]:
    """Return the commands that make a virtualenv and install the project with pip.

    Each requirements file has its own command, since pip cannot mix requirements that have hashes with any
    others.
    """
    setup = ["python3 -m venv .venv", "echo '*' > .venv/.gitignore"]
    setup += [command for name in requirements for command in _pip("-r", name)]
    if is_package:
        setup += _pip("-e", f".[{','.join(pyproject.test_extras)}]" if pyproject.test_extras else ".")
    if groups := _test_groups(pyproject.dependency_groups):
        setup += _pip("pip>=25.1") + _pip(*_options("--group", groups))
    return setup


def _pip(*args: str) -> list[str]:
    return [shlex.join([_PYTHON, "-m", "pip", "install", "--quiet", *args])]
