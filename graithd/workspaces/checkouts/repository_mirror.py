"""Keeps a sandboxed worktree's copies of the user's refs and git settings up to date.

What the agent was last given is recorded outside its reach. That tells the user's changes, which are passed
on, from the agent's own, which stay.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path

import msgspec

from graithd.workspaces.checkouts.transfer import (
    CONFINED_STEP,
    QUIET_PUSH,
    ContentTransfer,
    partial_clone_refspecs,
    receive_pack_option,
)
from graithd.workspaces.git import gitconfig
from graithd.workspaces.git.git_dir import GitDir, download_blobs, is_mid_operation, promisor_remotes
from graithd.workspaces.git.remotes import LOCAL_BRANCHES
from graithd.workspaces.git.runner import GitError, GitRunner
from graithd.workspaces.safe_folder import FileContent, SafeFolder
from graithd.workspaces.workspace import Workspace, update_file

_PATTERN_FILES = "info/exclude", "info/attributes"
_REFS_PER_PUSH = 500  # A command line has a limited length.
# In the agent's git folder, only a branch that the agent has moved may have a reflog.
_RECEIVING = {"core.logAllRefUpdates": "false", "receive.denyCurrentBranch": "refuse"}


class GivenState(msgspec.Struct):
    """What the agent was last given of the user's repository."""

    refs: dict[str, str] = {}
    settings: gitconfig.GitSettings = []
    patterns: dict[str, list[str]] = {}  # The lines of each of `_PATTERN_FILES`.
    stamp: str = ""  # While this stays the same, no ref needs to be passed on.

    @classmethod
    def read(cls, workspace: Workspace) -> "GivenState":
        if not (workspace.sandbox_git and cls._file(workspace).exists()):
            return cls()
        try:
            return msgspec.convert(json.loads(cls._file(workspace).read_bytes()), cls)
        except ValueError:  # A power cut can leave the file empty.
            return cls()

    def write(self, workspace: Workspace) -> None:
        # Unlike msgspec, `json` can encode a name that is not UTF-8.
        update_file(self._file(workspace), json.dumps(msgspec.structs.asdict(self)).encode())

    @staticmethod
    def _file(workspace: Workspace) -> Path:
        return workspace.sandbox_git_file.with_name("git-given.json")


class RepositoryMirror:
    def __init__(self, git: GitRunner, confined: GitRunner, workspace: Workspace) -> None:
        """`git` runs in the user's repository. `confined` runs in the sandbox, and may write there."""
        assert workspace.repo and workspace.sandbox_git
        self._workspace = workspace
        self._users = GitDir.of(git, workspace.repo)
        self._agents = GitDir(confined, Path(workspace.path), Path(workspace.sandbox_git))
        self._files = SafeFolder(workspace.sandbox_git)

    async def begin(self) -> None:
        """Record what a new git folder was given. No agent may have run in it yet."""
        refs = await GitDir.at(self._users.git, self._agents.path).refs()
        given = GivenState(_direct(refs), await self._users_settings(), self._users_patterns())
        given.write(self._workspace)

    async def update_refs(self, own_branches: list[str], retry: bool = False) -> None:
        """Make, move and delete the agent's refs as the user has theirs, unless the agent has moved them.

        `own_branches` are left out, since the user's copies of those follow the agent's. If nothing has
        changed since the last call, this only lists the user's refs, unless `retry` is set.
        """
        given, own = GivenState.read(self._workspace), [LOCAL_BRANCHES + name for name in own_branches]
        users = _direct(await self._users.refs())
        given.refs |= {name: users.pop(name) for name in own if name in users}
        is_busy = is_mid_operation(self._agents.path)
        # A branch that the agent has checked out is passed on once its HEAD has left that branch.
        state = users, own, self._files.read(b"HEAD"), is_busy
        stamp = hashlib.sha256(ascii(state).encode()).hexdigest()
        if retry or stamp != given.stamp:
            changed = [name for name in given.refs | users if users.get(name) != given.refs.get(name)]
            wanted = {
                name: users.get(name, "")
                for name in changed
                if name not in own and not (is_busy and name.startswith(LOCAL_BRANCHES))
            }
            given.stamp = stamp
            try:
                agreed = await self._pass_on(wanted, given.refs) if wanted else {}
            except GitError:
                given.write(self._workspace)  # The next change or launch tries again, and not every call.
                raise
            given.refs = {name: target for name, target in (given.refs | agreed).items() if target}
        given.write(self._workspace)

    async def update_settings(self) -> None:
        """Pass on the settings and patterns that the user has changed. The agent must not be running."""
        given = GivenState.read(self._workspace)
        settings, patterns = await self._users_settings(), self._users_patterns()
        if changed := {key for key, _ in set(settings) ^ set(given.settings)}:
            kept = [
                each for each in await agents_settings(self._users, self._files) if each[0] not in changed
            ]
            self._replace("config", gitconfig.render(kept + [x for x in settings if x[0] in changed]))
        for name, lines in patterns.items():
            if lines != (before := given.patterns.get(name, [])):
                present = os.fsdecode(self._files.read(name.encode()) or b"").splitlines()
                added = [line for line in present if line not in before and line not in lines]
                content = os.fsencode("".join(f"{line}\n" for line in lines + added))
                self._files.write(name.encode(), FileContent.of(content))
        msgspec.structs.replace(given, settings=settings, patterns=patterns).write(self._workspace)

    async def _pass_on(self, wanted: dict[str, str], given: dict[str, str]) -> dict[str, str]:
        """Give the agent those of the `wanted` refs that it may have, where "" stands for a deleted ref.

        Return the refs on which both sides then agree.
        """
        if await promisor_remotes(self._users):  # Each new remote branch or tag would need a download.
            wanted = {name: to for name, to in wanted.items() if name.startswith(LOCAL_BRANCHES) or not to}
        present = await self._agents.refs() if wanted else {}
        agreed = {name: target for name, target in wanted.items() if present.get(name, "") == target}
        refspecs = {}
        for name in sorted(wanted.keys() - agreed, key=wanted.__getitem__):  # Deletions come first.
            at, target = present.get(name, ""), wanted[name]
            if at in ("", given.get(name)):
                if target or not (name.startswith(LOCAL_BRANCHES) and self._has_reflog(name)):
                    refspecs[f"{target}:{name}"] = f"--force-with-lease={name}:{at}"
            elif target and name.startswith("refs/remotes/") and not at.startswith("ref: "):
                refspecs[f"{target}:{name}"] = (
                    "--no-force"  # The agent has fetched, so this only goes forward.
                )
        for start in range(0, len(refspecs), _REFS_PER_PUSH):
            batch = dict([*refspecs.items()][start : start + _REFS_PER_PUSH])
            with contextlib.suppress(GitError):  # Content that one branch lacks must not hold up the rest.
                await self._deliver_content([*batch], given)
            agreed |= {name: wanted[name] for name in await self._push(batch) if name in wanted}
        return agreed

    async def _deliver_content(self, refspecs: list[str], given: dict[str, str]) -> None:
        """Give the agent the LFS objects and submodule commits that the new commits of branches need."""
        pairs = (refspec.split(":") for refspec in refspecs)
        if tips := {name: tip for tip, name in pairs if tip and name.startswith(LOCAL_BRANCHES)}:
            known = filter(None, [self._workspace.base_commit, *map(given.get, tips)])
            revisions = ["--ignore-missing", *tips.values(), "--not", *known]
            await download_blobs(self._users, revisions, lambda _: None)
            await ContentTransfer(self._users.git, self._agents.git, self._workspace).deliver(*revisions)

    async def _push(self, refspecs: dict[str, str]) -> list[str]:
        """Push refspecs, each with its option, and return the refs that the agent's git has accepted."""
        receiver = receive_pack_option(self._agents.git.with_config(_RECEIVING), self._agents.path)
        options = "--no-quiet", "--porcelain", "--no-follow-tags", "--no-thin", receiver, *refspecs.values()
        command = *QUIET_PUSH, *options, os.sep, *refspecs, *await partial_clone_refspecs(self._users)
        report = await self._users.git.pipe(self._users.cwd, *command, step=CONFINED_STEP, ok_status=1)
        rows = (line.split("\t") for line in os.fsdecode(report).split("\n") if "\t" in line)
        return [refspec.partition(":")[2] for flag, refspec, *_ in rows if flag != "!"]

    def _has_reflog(self, ref: str) -> bool:
        return bool(self._files.mode(os.fsencode(f"logs/{ref}")))

    async def _users_settings(self) -> gitconfig.GitSettings:
        return await gitconfig.read_local(self._users.git, str(self._users.cwd), sandboxed=True)

    def _users_patterns(self) -> dict[str, list[str]]:
        files = self._users.copied_files()
        return {name: os.fsdecode(files.get(Path(name), b"")).splitlines() for name in _PATTERN_FILES}

    def _replace(self, name: str, content: bytes) -> None:
        """Replace a file at the top of the agent's git folder in one step, which follows no link."""
        self._files.write(f"{name}.new".encode(), FileContent.of(content))
        os.replace(self._agents.path / f"{name}.new", self._agents.path / name)


async def agents_settings(users: GitDir, git_dir: SafeFolder) -> gitconfig.GitSettings:
    """Return the settings in the agent's config. Git only parses the text, and follows no include in it."""
    command = "config", "--file", "-", "--no-includes", "--list", "-z"
    listing = os.fsdecode(await users.pipe(*command, input=git_dir.read(b"config") or b""))
    entries = (entry.partition("\n") for entry in listing.split("\0")[:-1])
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def _direct(refs: dict[str, str]) -> dict[str, str]:
    return {name: target for name, target in refs.items() if not target.startswith("ref: ")}
