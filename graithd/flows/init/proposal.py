"""Reads a checkout, and writes the text of the `.graith.toml` and `.worktreeinclude` to propose for it."""

import io
import os
import posixpath
import re
import textwrap

import tomli_w

from graithd.flows.init import node, python, rust_and_go
from graithd.flows.init.committed_files import CommittedFiles, ProjectRecipe
from graithd.workspaces.checkouts.populate import INCLUDE_FILE
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.repo_config import REPO_CONFIG_FILE
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError
from protocol.messages.work import Proposal, ProposedFile
from protocol.paths import tilde
from protocol.text import listed

_TOOLCHAINS = python.recipes, node.recipes, rust_and_go.rust_recipes, rust_and_go.go_recipes
_LOCAL_SETTINGS = re.compile(
    r"\.env(\.(local|dev|development|test|testing))*|\.dev\.vars|\.npmrc|local_settings\.py|\.?mise\.local\.toml"
)
_COMMENTS = {
    "setup": "Runs in each new worktree, before its agent starts.",
    "check": "Has to pass on the merged result, or `gr merge` refuses.",
    "setup_inputs": "A check runs `setup` again if one of these files has changed. A * crosses folders.",
}
_INCLUDES_COMMENT = (
    "# Ignored files that each new worktree gets a copy of. The syntax is that of .gitignore.\n"
)


async def propose(git: GitRunner, repo: Repository) -> Proposal:
    """Return a proposed `.graith.toml` and `.worktreeinclude`, leaving out any that the repository has.

    This writes nothing, and runs none of the project's code.
    """
    if repo.path == repo.git_dir:
        cause = f"{tilde(repo.path)} is a bare repository, with no checkout to work from"
        raise GraithError("invalid", cause, f"write {REPO_CONFIG_FILE} in that folder yourself")
    kept = [
        name for name in (REPO_CONFIG_FILE, INCLUDE_FILE) if os.path.lexists(os.path.join(repo.path, name))
    ]
    files, notes = [], [f"{name} exists already, and stays as it is" for name in kept]
    if REPO_CONFIG_FILE not in kept:
        recipes = await _find_recipes(git, repo.path)
        files.append(ProposedFile(os.path.join(repo.path, REPO_CONFIG_FILE), _config_text(recipes)))
        notes += await _warnings(git, repo.path, recipes)
    if INCLUDE_FILE not in kept:
        files.append(
            ProposedFile(os.path.join(repo.path, INCLUDE_FILE), await _includes_text(git, repo.path))
        )
    return Proposal(files, notes)


async def _find_recipes(git: GitRunner, checkout: str) -> list[ProjectRecipe]:
    if not await git.commit_of(checkout, "HEAD"):
        raise GraithError("no_commits", f"no commits in {tilde(checkout)} yet", "commit the project first")
    listing = (await git.pipe(checkout, "ls-tree", "-r", "-z", "HEAD")).decode(errors="replace")
    entries = (entry.partition("\t") for entry in listing.split("\0")[:-1])
    blobs = {path: fields.split()[2] for fields, _, path in entries if fields.startswith("100")}
    committed = CommittedFiles(set(blobs), {})
    wanted = committed.below("", *(f"*{pattern}" for pattern in python.FILES_TO_READ), *node.FILES_TO_READ)
    request = "".join(f"{blobs[path]}\n" for path in wanted).encode()
    answer = io.BytesIO(await git.pipe(checkout, "cat-file", "--batch=%(objectsize)", input=request))
    committed.contents = {path: answer.read(int(answer.readline()) + 1)[:-1] for path in wanted}
    if not (recipes := [recipe for toolchain in _TOOLCHAINS for recipe in toolchain(committed)]):
        cause = f"the last commit of {tilde(checkout)} has no Python, Node, Rust or Go project"
        raise GraithError(
            "not_found", cause, f"commit its manifest, or write `setup` and `check` in {REPO_CONFIG_FILE}"
        )
    return recipes


def _name(recipe: ProjectRecipe) -> str:
    return f"{recipe.label} in {recipe.folder!r}" if recipe.folder else recipe.label


def _config_text(recipes: list[ProjectRecipe]) -> str:
    inputs = list(dict.fromkeys(pattern for recipe in recipes for pattern in recipe.inputs))
    scripts = {
        "setup": [command for recipe in recipes for command in recipe.setup],
        "check": [command for recipe in recipes for command in recipe.check],
    }
    parts = [f"# For {', '.join(map(_name, recipes))}. After any change, run `gr trust`.\n"]
    for key, lines in scripts.items():
        if lines:
            parts.append(f"# {_COMMENTS[key]}\n{_script_entry(key, lines)}")
    if scripts["setup"]:
        patterns = ["*"] if "*" in inputs else inputs
        parts.append(f"# {_COMMENTS['setup_inputs']}\n{_patterns_entry('setup_inputs', patterns)}")
    return "\n".join(parts)


def _script_entry(key: str, commands: list[str]) -> str:
    script = commands[0] if len(commands) == 1 else "\n".join(commands) + "\n"
    return tomli_w.dumps({key: script}, multiline_strings=True)


def _patterns_entry(key: str, patterns: list[str]) -> str:
    """Return the TOML for `key = [patterns]`, with several patterns to a line.

    Lines are broken at spaces, so no pattern may contain a space.
    """
    opening, *items, closing = tomli_w.dumps({key: patterns}).splitlines()
    rows = textwrap.fill(" ".join(map(str.strip, items)), break_on_hyphens=False, width=96)
    return f"{opening}\n{textwrap.indent(rows, '    ')}\n{closing}\n"


async def _warnings(git: GitRunner, checkout: str, recipes: list[ProjectRecipe]) -> list[str]:
    notes = [f"{_name(each)} has no tests, so no check covers it" for each in recipes if not each.check]
    generated = {posixpath.join(each.folder, name) for each in recipes for name in each.generated}
    command, paths = ("check-ignore", "--no-index", "-z", "--stdin"), "\0".join(generated).encode()
    ignored = (await git.pipe(checkout, *command, input=paths, ok_status=1)).decode().split("\0")
    if exposed := sorted(generated - set(ignored)):
        notes.append(
            f"add {listed(exposed)} to .gitignore, or what is generated will count as a session's work"
        )
    return notes


async def _includes_text(git: GitRunner, checkout: str) -> str:
    """Return a `.worktreeinclude` that names the ignored local settings files, such as `.env`.

    Git lists an ignored folder as one name, so no file among the dependencies is chosen.
    """
    options = "--others", "--ignored", "--exclude-standard", "--directory", "-z"
    ignored = (await git.run(checkout, "ls-files", *options)).split("\0")
    chosen = (path for path in ignored if _LOCAL_SETTINGS.fullmatch(posixpath.basename(path)))
    escaped = (re.sub(r"[\\*?\[]", r"\\\g<0>", path) for path in chosen if path.isprintable())
    return _INCLUDES_COMMENT + "".join(f"/{path}\n" for path in escaped)
