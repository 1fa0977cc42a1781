"""Decides what a sandbox may write in the person's git folder: what git needs, and nothing that git obeys.

A name that is not listed here cannot be written. That covers `hooks`, `info`, `commondir`, `config.worktree`,
`objects/info`, `modules` and `worktrees`, and whatever a later git adds beside them.
"""

import os
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

SEQUENCES = "/.graith-sandbox"  # This folder exists only inside a sandbox.
SEQUENCE_NAMES = "rebase-merge", "rebase-apply", "sequencer"
# These settings turn off what would write where the sandbox may not, or needs the person's keys.
SETTINGS = {
    "gc.auto": "0",
    **dict.fromkeys(("maintenance.auto", "fetch.writeCommitGraph", "rerere.enabled"), "false"),
    **dict.fromkeys(("core.fsmonitor", "commit.gpgSign", "tag.gpgSign"), "false"),
}
CHECK_TIMEOUT = 60

Kind = Literal[
    "plain",  # The sandbox may make, change and remove it.
    "draft",  # It becomes a checked or permanent file, so the sandbox may change only one that it has made.
    "checked",  # A draft may replace it, if `accepts` agrees.
    "permanent",  # A draft may become it, after which it cannot be changed or removed.
    "sequence",  # It is the state of a rebase or the like, which is kept where only the sandbox finds it.
]

_SHARED: dict[Kind, str] = {
    "checked": r"config|packed-refs|reftable/tables\.list",
    "draft": r"config\.lock|packed-refs\.(lock|new)|reftable/tables\.list\.lock"
    r"|objects/(\w\w/|pack/)?tmp_\w+|objects/pack/pack-\w+\.keep",
    "permanent": r"objects/[0-9a-f]{2}/[0-9a-f]+|objects/pack/pack-\w+\.(pack|idx|rev)",
    # A ref below `refs/replace` would give an object other content under the same id.
    "plain": r"(refs(?!/(?i:graith\b|replace(/|$)))|logs|lfs)(/.+)?|shallow(\.lock|_\w+)?|reftable/0x[\w.-]+"
    r"|objects/([0-9a-f]{2}|pack|pack/pack-\w+\.promisor)",
}
_OF_CHECKOUT: dict[Kind, str] = {
    "checked": r"HEAD|index",
    "draft": r"HEAD\.lock|index(\.lock)+|sharedindex_\w+",
    "permanent": r"sharedindex\.[0-9a-f]+",
    # A name such as ORIG_HEAD must have an underscore, since on some disks CONFIG is the config. MERGE_RR
    # names files that git reads and writes. The last name is that of `sed -i`, as the editor of a message.
    "plain": r"(?!MERGE_RR)[A-Z]+(_[A-Z]+)+(\.lock|\.patch)?|(index\.stash\.|next-index-)\d+(\.lock)*"
    r"|addp-hunk-edit\.diff|head-name|sed\w{6}",
    "sequence": "|".join(SEQUENCE_NAMES),
}
# With any other HEAD, git would not know its folder, and would look for one among the agent's files.
_HEAD = rb"(ref: refs/[^\0- ]+|[0-9a-f]{40}|[0-9a-f]{64})\n"
_ESCAPING_PATH = rb"(?i)[\t/](?:\.git|\.\.|)[/\0]"


class GitFolder(NamedTuple):
    """A git folder of the person's, in which a sandbox may write."""

    path: str
    checkout: str  # This is empty if the folder's own HEAD and index are those of another checkout.
    submodules: Sequence[
        str
    ] = ()  # These are the paths in the index at which the sandbox cannot plant a `.git`.


def kind_of(folder: GitFolder, name: str) -> Kind | None:
    """Return how a sandbox may change a path relative to a git folder, or None if it may not."""
    rules = [*_SHARED.items(), *(_OF_CHECKOUT.items() if folder.checkout else ())]
    return next((kind for kind, pattern in rules if re.fullmatch(pattern, name, re.ASCII)), None)


def is_folder(name: str) -> bool:
    return bool(re.fullmatch(r"(refs|logs|lfs)(/.+)?|objects/(\w\w|pack)", name))


def is_copied(name: str) -> bool:
    """Whether a draft must be copied to this name, so that the sandbox cannot change it after its check."""
    return name in ("HEAD", "index", "config", "packed-refs", "reftable/tables.list") or name.startswith(
        "sharedindex."
    )


def is_sandboxed_sequence(path: str) -> bool:
    """Whether a path is the link that stands for a sandbox's unfinished rebase, cherry-pick or `git am`."""
    return os.path.islink(path) and os.path.dirname(os.readlink(path)) == SEQUENCES


def accepts(git: str, folder: GitFolder, name: str, new: str) -> bool:
    """Whether the file `new` may replace the file `name` of a git folder. `git` is the program's path."""
    old = os.path.join(folder.path, name)
    if name == "HEAD":
        return bool(re.fullmatch(_HEAD, _read(new)))
    if name == "packed-refs":
        return _only_drops_refs(_read(old), _read(new))
    if name == "reftable/tables.list":  # Git later removes the files that it names.
        return bool(re.fullmatch(rb"(0x[\w.-]+\n)*", _read(new)))
    if name == "config":
        before, after = (_run(git, "/", "config", "--file", path, "--list", "-z") for path in (old, new))
        return _only_changes_tracking(before.split(b"\0"), after.split(b"\0"))
    if name == "index":
        entries = _index_entries(git, folder, new)
        added = submodules_in(entries) - {*folder.submodules}
        if added:  # The person may have added them since the launch.
            added -= submodules_in(_index_entries(git, folder, old))
        # Git runs itself in each submodule, and it checks out any path that it finds in the index.
        return not added and not re.search(_ESCAPING_PATH, entries)
    return True


def submodules_in(entries: bytes) -> set[str]:
    """Return the paths in the output of `git ls-files --stage -z` that are neither files nor symlinks."""
    others = re.findall(rb"\0(?!100644 |100755 |120000 )[^\t\0]+\t([^\0]*)", b"\0" + entries)
    return {*map(os.fsdecode, others)}


def _only_drops_refs(old: bytes, new: bytes) -> bool:
    """Whether new packed refs are the old ones without some, as after the deletion of a branch or a tag."""
    before, after = ({line for line in text.splitlines() if line[:1] not in b"#^"} for text in (old, new))
    return after <= before and not any(b" refs/graith/" in line for line in before - after)


def _only_changes_tracking(old: list[bytes], new: list[bytes]) -> bool:
    """Whether two lists of settings differ only as after `git switch`, `git push -u` or `git branch -m`."""

    def split(entries: list[bytes]) -> tuple[list[bytes], set[bytes]]:
        found = [(each, re.fullmatch(rb"(?s)branch\.[^\n]+\.([^.\n]+(\n.*)?)", each)) for each in entries]
        return [each for each, match in found if not match], {match[1] for _, match in found if match}

    (fixed, tracking), (new_fixed, new_tracking) = split(old), split(new)
    remotes = [match[1] for each in fixed if (match := re.match(rb"remote\.([^\n]+)\.url\n", each))]
    allowed = rb"(?s)(push)?remote\n(%b)|merge\nrefs/.+|rebase\n\w+|description\n.*"
    allowed %= b"|".join(map(re.escape, [b".", *remotes]))
    return fixed == new_fixed and all(re.fullmatch(allowed, each) for each in new_tracking - tracking)


def _index_entries(git: str, folder: GitFolder, index: str) -> bytes:
    options = f"--git-dir={folder.path}", "-c", "core.fsmonitor=false", "-c", "protocol.allow=never"
    return _run(git, folder.checkout, *options, "ls-files", "--stage", "-z", GIT_INDEX_FILE=index)


def _run(git: str, cwd: str, *args: str, **variables: str) -> bytes:
    """Return the output of git, whose reading of a file is the one that counts. Raise OSError if it fails."""
    import subprocess  # It is slow to import, and most launches never get here.

    env = {"PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1", **variables}
    try:
        return subprocess.check_output([git, *args], cwd=cwd, env=env, timeout=CHECK_TIMEOUT)
    except subprocess.SubprocessError as error:
        raise OSError(str(error)) from None


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""
