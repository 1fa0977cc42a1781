"""Gives a new checkout its submodules, and copies of the ignored files that `.worktreeinclude` names."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from graithd.cancelling import finish_in_thread
from graithd.workspaces.checkouts.checkout_writer import CheckoutWriter
from graithd.workspaces.checkouts.relink import link_checkout
from graithd.workspaces.git.git_dir import GitDir, without_store
from graithd.workspaces.git.marked_checkouts import held_open
from graithd.workspaces.git.runner import GitRunner, GitStep
from graithd.workspaces.git.submodules import read_submodules
from graithd.workspaces.workspace import Repository, Workspace, remove_tree
from protocol.errors import GraithError

INCLUDE_FILE = ".worktreeinclude"
NOT_IGNORED_WARNING = (
    f"some files of {INCLUDE_FILE} were left out, since the session's commit does not ignore them"
)
MAX_REWRITTEN_BYTES = 1 << 20
# Installers write the checkout's path into these files, which are launchers and records of editable installs.
_INSTALLED = (
    "bin/*",
    ".bin/*",
    "*.pth",
    "*.egg-link",
    "__editable__*.py",
    "_*_editable*.py",
    "direct_url.json",
)


async def populate_worktree(git: GitRunner, workspace: Workspace, report: Callable[[str], None]) -> list[str]:
    """Give a linked worktree its submodules and the files that `.worktreeinclude` names. Return warnings."""
    assert workspace.repo
    tree = Path(workspace.path)
    writer = CheckoutWriter(git, git, workspace.repo, tree, report)
    if (tree / ".gitmodules").is_file():
        await writer.add_submodules(workspace.admin_dir)
    return writer.warnings + await copy_included(git, git, workspace)


async def write_index_files(git: GitRunner, tree: Path, git_dir: Path, report: Callable[[str], None]) -> None:
    """Rebuild a lost checkout's files from its index, and those of each submodule that has a git folder."""
    await git.run(tree, "checkout-index", "--all", "--index", step=GitStep("Checking out", report))
    if not (git_dir / "modules").is_dir():
        return
    for module in await read_submodules(GitDir(git, tree, git_dir), None):
        folder, own = tree / module.path, git_dir / "modules" / module.name
        if folder.is_dir() and (own / "index").is_file():
            await git.run("/", "config", "--file", str(own / "config"), "core.worktree", str(folder))
            link_checkout(folder, own)
            await write_index_files(git, folder, own, report)


async def copy_included(git: GitRunner, tree_git: GitRunner, workspace: Workspace) -> list[str]:
    """Copy the files that `.worktreeinclude` names into a session's new checkout, and return warnings.

    The checkout must have its other files already. A copy that it does not ignore is removed again. Call this
    before any code of an agent's has run there, since that could have put symbolic links in the way.
    """
    assert workspace.repo
    tree = Path(workspace.path)
    names = [name for name in await included_files(git, workspace.repo) if not os.path.lexists(tree / name)]
    warnings = await _copy_all(workspace.repo, tree, names)
    # Git is asked afterwards, since the rule that ignores a file may be among the copies, as husky's is.
    copied = [name for name in names if os.path.lexists(tree / name) and not _is_behind_link(tree, name)]
    exposed = set(copied) - set(await _ignored(tree_git, tree, copied))
    for name in exposed:
        if name.endswith("/"):
            remove_tree(tree / name)
        else:
            (tree / name).unlink()
    return warnings + ([NOT_IGNORED_WARNING] if exposed else [])


async def check_out_populated(writer: CheckoutWriter, branch: str, commit: str) -> list[str]:
    """Fill a new clone or trial with `commit` and the files that `.worktreeinclude` names. Return warnings.

    If the checkout is sandboxed, git must run in it only inside the sandbox after this.
    """
    await writer.fill(commit)
    names = await included_files(writer.git, writer.repo)
    warnings = await _copy_all(writer.repo, writer.tree, names, strict=writer.is_trial)
    await writer.write(branch, commit)
    if names and await without_store(writer.tree_git).run(writer.tree, "clean", "-ffd"):
        warnings.append(NOT_IGNORED_WARNING)
    return writer.warnings + warnings


async def included_files(git: GitRunner, repo: Repository) -> list[str]:
    """Return the ignored paths of the user's checkout that a new checkout gets a copy of.

    These are the paths that `.worktreeinclude` names, and the hooks if they are inside the checkout. A nested
    repository is one path, which ends in a slash.
    """
    git, checkout, named = without_store(git), Path(repo.path), b""
    if repo.path == repo.git_dir:
        return []
    listing = "ls-files", "-z", "--others"
    if (checkout / INCLUDE_FILE).is_file():
        named += await git.pipe(checkout, *listing, "--ignored", f"--exclude-from={INCLUDE_FILE}")
    hooks = os.path.normpath(await git.with_hooks().query(checkout, "config", "core.hooksPath") or "/")
    if not hooks.startswith(("/", "~", "../")) and hooks not in (".", ".."):
        named += await git.pipe(checkout, *listing, "--", f":(literal){hooks}")
    return await _ignored(git, checkout, sorted(set(os.fsdecode(named).split("\0")) - {""}))


async def _ignored(git: GitRunner, tree: Path, names: list[str]) -> list[str]:
    if not names:
        return []
    # Without --no-index, a name inside a submodule would be an error.
    command, paths = ("check-ignore", "--no-index", "-z", "--stdin"), os.fsencode("\0".join([*names, ""]))
    return os.fsdecode(await git.pipe(tree, *command, input=paths, ok_status=1)).split("\0")[:-1]


async def _copy_all(repo: Repository, tree: Path, names: list[str], strict: bool = False) -> list[str]:
    """Copy the paths `names` from the user's checkout to `tree`, and return warnings.

    An I/O error is one of the warnings, unless `strict` is true, in which case it is raised.
    """

    def copy(name: str) -> str:
        try:
            return _copy(Path(repo.path), root, name)
        except OSError as error:
            cause = f"{name} was not copied ({error.strerror or error})"
            if strict:
                raise GraithError("io", cause, f"fix that, or take it out of {INCLUDE_FILE}") from None
            return cause

    root = tree.resolve()
    return await finish_in_thread(lambda: list(filter(None, map(copy, names))))


def _is_behind_link(tree: Path, name: str) -> bool:
    folder = (tree.resolve() / name).parent
    return Path(os.path.realpath(folder)) != folder


def _copy(checkout: Path, tree: Path, name: str) -> str:
    """Copy the path `name` from `checkout` to `tree`, unless it is there already. Return a warning, or "".

    Symbolic links, and the launchers that installers write, are changed to refer to `tree` and not
    `checkout`.
    """
    source, target = checkout / name, tree / name
    if os.path.lexists(target):
        return ""
    if _is_behind_link(tree, name):
        return f"{name} was not copied, since its folder is a symbolic link in the new checkout"
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        if (source / "pyvenv.cfg").exists() and not source.resolve().is_relative_to(checkout):
            return f"{name} was not copied, since it is a link to a virtualenv that your checkout uses"
        target.symlink_to(_link_text(checkout, source))
    elif source.is_dir():  # Git lists a nested repository as one entry.
        target.mkdir()
        problems = [_copy(checkout, tree, os.path.join(name, each)) for each in os.listdir(source)]
        return next(filter(None, problems), "")
    elif source.is_file():
        with held_open(source, checkout) as held:
            _copy_file(held, target, checkout, tree)
    return ""


def _link_text(checkout: Path, link: Path) -> str:
    """Return the target for the copy of a symbolic link.

    A link into the checkout leads to the same place in the copy. Any other link leads where it did before.
    """
    written = link.parent / os.readlink(link)
    for place in Path(os.path.realpath(written.parent), written.name), Path(os.path.realpath(written)):
        if Path(os.path.normpath(place)).is_relative_to(checkout):
            return os.path.relpath(place, link.parent)
    return os.path.normpath(written)


def _copy_file(source: Path, target: Path, checkout: Path, tree: Path) -> None:
    is_installed = any(map(target.relative_to(tree).match, _INSTALLED))
    content = source.read_bytes() if is_installed and source.stat().st_size <= MAX_REWRITTEN_BYTES else b""
    mention = re.compile(rb"(?<![\w.-])" + re.escape(os.fsencode(checkout)) + rb"(?![\w.-])")
    if b"\0" in content or not mention.search(content):
        shutil.copy2(source, target)
        return
    # The copy gets a new modification time, so Python does not use bytecode cached for the old text.
    target.write_bytes(mention.sub(lambda _: os.fsencode(tree), content))
    shutil.copymode(source, target)
