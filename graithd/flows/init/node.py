"""Proposes commands for JavaScript projects that use npm, pnpm, Yarn or Bun."""

import re
from typing import Any

import msgspec

from graithd.flows.init.committed_files import (
    CommittedFiles,
    ProjectRecipe,
    at_any_depth,
    in_folder,
    is_below,
)

FILES_TO_READ = ["package.json", "*/package.json"]

_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_SETTINGS = {
    "npm": [],
    "pnpm": ["pnpm-workspace.yaml", ".pnpmfile.cjs"],
    "yarn": [".yarnrc", ".yarnrc.yml", ".yarn/*"],
    "bun": ["bunfig.toml"],
}
_INSTALL_SCRIPTS = "preinstall", "install", "postinstall", "prepare"
# These install scripts depend on no project files other than those in `setup_inputs`.
_BUILDS_NOTHING = re.compile(r"(npx )?(husky|simple-git-hooks|lefthook|patch-package|only-allow)( [\w.-]+)*|")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_DOES_NOTHING = re.compile(r"\s*((echo|printf|exit|true|false)\b.*|:)?\s*")
_BUN_TESTS = [f"*{mark}.{ending}" for mark in (".test", ".spec") for ending in ("js", "jsx", "ts", "tsx")]


class _PackageJson(msgspec.Struct, rename="camel"):
    scripts: dict[str, Any] = {}  # People write comments among the scripts, as lists.
    package_manager: str = ""
    workspaces: Any = None

    @property
    def has_tests(self) -> bool:
        """Whether the `test` script does anything. The script that `npm init` writes only prints an error."""
        commands = re.split(r"&&|\|\||;", _QUOTED.sub("", str(self.scripts.get("test", ""))))
        return not all(map(_DOES_NOTHING.fullmatch, commands))

    @property
    def builds_at_install(self) -> bool:
        return not all(
            _BUILDS_NOTHING.fullmatch(str(self.scripts.get(name, ""))) for name in _INSTALL_SCRIPTS
        )


def recipes(committed: CommittedFiles) -> list[ProjectRecipe]:
    projects = committed.projects(["package.json"], [*_LOCKS])
    return [_recipe(committed, folder, projects) for folder in projects]


def _recipe(committed: CommittedFiles, folder: str, projects: list[str]) -> ProjectRecipe:
    package = committed.json(folder, "package.json", _PackageJson)
    named, _, version = package.package_manager.partition("@")
    locked = [tool for name, tool in _LOCKS.items() if committed.has(folder, name)]
    tool = named if named in _SETTINGS else [*locked, "npm"][0]
    packages = {folder: package}
    if package.workspaces or committed.has(folder, "pnpm-workspace.yaml"):
        members = (each for each in committed.folders_with("package.json") if is_below(each, folder))
        packages |= {
            each: committed.json(each, "package.json", _PackageJson)
            for each in members
            if each not in projects
        }
    # Without CI, some test runners go on to watch for changes.
    tested = [folder] if package.has_tests else [each for each in packages if packages[each].has_tests]
    check = [command for each in tested for command in in_folder(each, f"CI=true {tool} run test")]
    if not check and tool == "bun" and committed.below(folder, *_BUN_TESTS):
        check = in_folder(folder, "bun test")
    is_berry = committed.has(folder, ".yarnrc.yml") or (named == "yarn" and not version.startswith("1."))
    locks = [name for name in _LOCKS if _LOCKS[name] == tool]
    inputs = at_any_depth(
        "package.json", *locks, ".npmrc", ".nvmrc", ".node-version", "*.patch", *_SETTINGS[tool]
    )
    if any(each.builds_at_install for each in packages.values()):
        inputs = ["*"]
    setup = in_folder(folder, _install(tool, tool in locked, is_berry))
    generated = [] if tool == "yarn" and is_berry else ["node_modules/"]
    return ProjectRecipe(f"Node ({tool})", folder, setup, check, inputs, generated)


def _install(tool: str, is_locked: bool, is_berry: bool) -> str:
    """Return an install command that neither changes nor creates a lock file, where the tool allows that.

    A changed lock file would count as the session's work.
    """
    if tool == "npm":
        return "npm ci" if is_locked else "npm install --no-package-lock"
    if tool == "yarn" and is_berry:
        return "yarn install --immutable" if is_locked else "yarn install"
    if is_locked:
        return f"{tool} install --frozen-lockfile"
    return "bun install --no-save" if tool == "bun" else f"{tool} install --no-lockfile"
