"""Finds the git folders of the person's checkout, and the files there that git or an agent CLI obeys."""

import asyncio
import os
import re
import shutil
from pathlib import Path

import msgspec

from graithd.sandbox.grants import covering_grant, sandbox_error
from graithd.sandbox.kernel.git_rules import GitFolder, submodules_in
from graithd.sandbox.obeyed_paths import git_dirs_in
from graithd.sandbox.system_paths import links_in
from graithd.workspaces.git.marked_checkouts import links_on_the_way, mark_checkout, with_marked_last
from graithd.workspaces.git.runner import GitError, GitRunner
from graithd.workspaces.workspace import Workspace
from protocol.paths import tilde

# These are the agent CLIs that run hooks or plugins from a folder of the project's, by their programs.
CLI_FOLDERS = {"claude": ".claude", "codex": ".codex", "gemini": ".gemini", "opencode": ".opencode"}

PLACEHOLDER = b"# graith made this file, which your git config includes, so that a sandboxed agent cannot.\n"

_CLI_FILES = ".mcp.json", "opencode.json", "opencode.jsonc"
_HOOK_MANAGER_FILES = ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml"
_INCLUDE_KEY = re.compile(r"include(if\..*)?\.path")
_COMMAND_KEY = re.compile(
    r"(alias|pager)\..*|.*\.(clean|smudge|process|textconv|driver|external|helper|program|cmd|\w*command)"
    r"|core\.(fsmonitor|editor|pager|askpass)|sequence\.editor|interactive\.difffilter"
    r"|core\.(excludes|attributes)file|commit\.template"  # graith copies these files into other sandboxes.
)


class CheckoutSurvey(msgspec.Struct):
    """What a sandbox that can write the person's checkout must know of it. All paths are real paths."""

    git: str  # The path of the git program.
    git_folders: list[GitFolder] = []
    obeyed: set[str] = set()  # These files and folders of the checkout must be read-only.
    links: set[str] = set()  # These symlinks of the checkout lead to something that is obeyed.
    hooks: set[str] = set()  # These are the hooks, and the folders of hooks, that lie outside the checkout.
    husky_folders: set[str] = set()  # Husky writes each of these again at every `npm install`.


async def survey_checkout(git: GitRunner, workspace: Workspace) -> CheckoutSurvey:
    """Survey an in-place session's checkout and its submodules.

    A mount needs something to be mounted on, so this makes the missing folders and included files that must
    be read-only.
    """
    assert workspace.repo
    program = shutil.which("git", path=with_marked_last(git.env.get("PATH", os.defpath))) or "git"
    surveyor = _Surveyor(git, os.path.realpath(workspace.path), os.path.realpath(workspace.repo.git_dir))
    if not await surveyor.add_repository(surveyor.tree):
        raise sandbox_error(
            f"{tilde(workspace.path)} is no longer a checkout of {tilde(workspace.repo.path)}"
        )
    for folder in {workspace.path, workspace.cwd}:
        surveyor.add_cli_settings(Path(folder).resolve())
    surveyor.found.obeyed.update(await asyncio.to_thread(git_dirs_in, [surveyor.tree]))
    return msgspec.structs.replace(surveyor.found, git=os.path.realpath(program))


class _Surveyor:
    def __init__(self, git: GitRunner, tree: str, git_dir: str) -> None:
        self.found = CheckoutSurvey("")
        self.tree = tree
        self._git_dir = git_dir
        # Nothing that is asked here runs a hook, and git must say where the hooks really are.
        self._git = git.with_hooks().with_config({"core.fsmonitor": "false", "protocol.allow": "never"})

    async def add_repository(self, checkout: str) -> bool:
        """Add the checkout or a submodule. Return False if its git folder is not the repository's."""
        asked = "--git-dir", "--git-common-dir", "--git-path", "hooks"
        own, common, hooks = (
            os.path.join(checkout, line)
            for line in (await self._git.run(checkout, "rev-parse", *asked)).split("\n")
        )
        own, common = os.path.realpath(own), os.path.realpath(common)
        if not all(covering_grant([self.tree, self._git_dir], folder) for folder in (own, common)):
            return False
        if checkout == self.tree:
            mark_checkout(own)
        submodules = sorted(submodules_in(await self._git.pipe(checkout, "ls-files", "--stage", "-z")))
        self.found.git_folders.append(GitFolder(own, checkout, submodules))
        if common != own:
            self.found.git_folders.append(GitFolder(common, ""))
        for path in os.path.join(checkout, ".git"), own, common:
            self._add(path)
        self._add_hooks(Path(checkout), Path(hooks))
        await self._add_config(checkout)
        for name in submodules:
            await self._add_submodule(os.path.join(checkout, name))
        return True

    def add_cli_settings(self, folder: Path) -> None:
        for program, name in CLI_FOLDERS.items():
            self._add(folder / name, make_folder=bool(shutil.which(program, path=self._git.env.get("PATH"))))
            for link in links_in(folder / name):
                self._add(link)
        for name in _CLI_FILES:
            self._add(folder / name)

    async def _add_submodule(self, path: str) -> None:
        try:
            if (
                os.path.realpath(path) == path
                and os.path.exists(f"{path}/.git")
                and await self.add_repository(path)
            ):
                return
        except GitError:
            pass
        self._add(path, make_folder=True)  # Git would obey a repository that was made in it.

    def _add_hooks(self, checkout: Path, folder: Path) -> None:
        self._add(folder, make_folder=True)
        for link in links_in(folder):
            self._add(link, named_by="one of your git hooks leads to")
        if folder.name == "_":  # Each hook of husky's runs the script of its name in the folder above.
            self._add(folder.parent)
            if covering_grant([self.tree], real := os.path.realpath(folder)) and os.path.isdir(real):
                self.found.husky_folders.add(real)
        if any(hook.suffix != ".sample" for hook in folder.glob("*")):
            for name in _HOOK_MANAGER_FILES:
                self._add(checkout / name)
        places = map(os.path.realpath, [folder, *links_in(folder)])
        self.found.hooks.update(path for path in places if not covering_grant([self.tree], path))

    async def _add_config(self, checkout: str) -> None:
        """Add the files that git's config includes, and the scripts that its commands name."""
        fields = (await self._git.run(checkout, "config", "--list", "--show-origin", "-z")).split("\0")
        for origin, entry in zip(fields[::2], fields[1::2], strict=False):
            key, _, value = entry.partition("\n")
            self._add(file := os.path.join(checkout, origin.removeprefix("file:")))
            if _INCLUDE_KEY.fullmatch(key):
                included = os.path.join(os.path.dirname(file), os.path.expanduser(value))
                if self._is_exposed(real := os.path.realpath(included)) and not os.path.exists(real):
                    os.makedirs(os.path.dirname(real), exist_ok=True)
                    with open(real, "xb") as placeholder:
                        placeholder.write(PLACEHOLDER)
                self._add(included)
            elif _COMMAND_KEY.fullmatch(key):
                for word in re.findall(r"[^\s'\"!;|&()<>=]+", value):
                    if os.path.isfile(script := os.path.join(checkout, os.path.expanduser(word))):
                        self._add(script)

    def _add(self, path: str | Path, make_folder: bool = False, named_by: str = "") -> None:
        """Add a path that is obeyed, and the symlinks on the way to it, as far as they are in the checkout.

        If it is missing, the agent could make it. With `make_folder` it is made, and with `named_by`, which
        says what names it, that is an error.
        """
        real = os.path.realpath(path)
        self.found.links.update(filter(self._is_exposed, links_on_the_way(str(path))))
        if not self._is_exposed(real):
            return
        if make_folder and not os.path.exists(real):
            os.makedirs(real)
        if os.path.exists(real):
            self.found.obeyed.add(real)
        elif named_by:
            cause = f"{named_by} {tilde(real)}, which is missing, so an agent in this checkout could write it"
            raise sandbox_error(cause, "create that file, even empty")

    def _is_exposed(self, path: str) -> bool:
        return bool(covering_grant([self.tree], path)) and not covering_grant(self.found.obeyed, path)
