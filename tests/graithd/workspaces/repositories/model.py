"""What each checkout and the base must hold, worked out in memory with neither git nor graith.

An edit replaces a file's whole content with bytes that occur nowhere else. So a file is never merged line by
line, and the only renames are exact ones.
"""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import NamedTuple

PLAIN, EXECUTABLE, LINK, GITLINK = "100644", "100755", "120000", "160000"
SUBMODULE = "library"
CHECKED = "tests/test"  # The check fails if this begins with BROKEN.
BROKEN = b"broken"


class ModelFile(NamedTuple):
    mode: str
    data: bytes


@dataclass(eq=False)
class Commit:
    files: dict
    parents: tuple = ()

    @cached_property
    def history(self):
        return frozenset({self}.union(*(parent.history for parent in self.parents)))


@dataclass(frozen=True)
class StorageRules:
    """How a kind of repository turns files into objects, and back."""

    autocrlf: bool
    lfs: bool
    sparse: bool

    def stored(self, file):
        return file._replace(data=file.data.replace(b"\r\n", b"\n")) if self._converts(file) else file

    def written(self, file):
        return file._replace(data=file.data.replace(b"\n", b"\r\n")) if self._converts(file) else file

    def in_cone(self, path):
        return not self.sparse or "/" not in path or path.startswith("src/")

    def in_lfs(self, path):
        return self.lfs and path.endswith(".bin")

    def object_id(self, path, file):
        if file.mode == GITLINK:
            return file.data.decode()
        if not self.in_lfs(path):
            return blob_id(file.data)
        pointer = f"oid sha256:{lfs_id(file.data)}\nsize {len(file.data)}\n"
        return blob_id(f"version https://git-lfs.github.com/spec/v1\n{pointer}".encode())

    def _converts(self, file):
        return self.autocrlf and file.mode in (PLAIN, EXECUTABLE) and b"\0" not in file.data


def blob_id(data):
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


def lfs_id(data):
    return hashlib.sha256(data).hexdigest()


def differing(one, other):
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}


def put(files, path, file):
    if file:
        files[path] = file
    else:
        files.pop(path, None)


def merge_files(old, ours, theirs):
    """Merge three versions of a tree, and return the files and the paths that conflict."""
    renames = [_renames(old, side) for side in (ours, theirs)]
    old, ours, theirs, merged, conflicts = dict(old), dict(ours), dict(theirs), {}, set()
    for source in renames[0].keys() | renames[1].keys():
        target, *others = {each[source] for each in renames if source in each}
        if others:
            conflicts |= {source, target, *others}
            continue
        if not all(
            source in files or source in each for files, each in zip((ours, theirs), renames, strict=True)
        ):
            conflicts.add(target)  # One side has renamed what the other has removed.
        for files in old, ours, theirs:
            if source in files:
                files[target] = files.pop(source)
    for path in ours.keys() | theirs.keys():
        versions = [files.get(path) for files in (old, ours, theirs)]
        choice = _choose(*versions)
        if not choice and all(versions):
            mode, data = (_choose(*parts) for parts in zip(*versions, strict=True))
            choice = mode and data and [ModelFile(*mode, *data)]
        if not choice:
            conflicts.add(path)
        put(merged, path, choice[0] if choice else ModelFile(PLAIN, repr(versions).encode()))
    return merged, conflicts


def _choose(old, ours, theirs):
    """Return a list of the one version that wins, or an empty list if both sides have changed it."""
    return [ours] if theirs in (old, ours) else [theirs] if ours == old else []


def _renames(old, new):
    added = {file.data: path for path, file in new.items() if path not in old}
    return {path: added[file.data] for path, file in old.items() if path not in new and file.data in added}


def merge_bases(one, other):
    common = one.history & other.history
    return sorted(common - {parent for commit in common for parent in commit.parents}, key=_age)


def merge_commits(ours, theirs):
    old = reduce(lambda a, b: Commit(merge_commits(a, b)[0], (a, b)), merge_bases(ours, theirs))
    return merge_files(old.files, ours.files, theirs.files)


def _age(commit):
    return len(commit.history)


@dataclass
class CheckoutModel:
    """The expected state of a session's checkout, or of the user's."""

    rules: StorageRules
    head: Commit
    index: dict = field(default_factory=dict)
    disk: dict = field(default_factory=dict)  # This includes the files that a sparse checkout may leave out.
    ignored: dict = field(default_factory=dict)
    nested: dict = field(default_factory=dict)  # The files in submodules and nested repositories.
    nested_clean: dict = field(default_factory=dict)  # What the submodules' commits have.
    nested_heads: dict = field(default_factory=dict)
    assumed: set = field(default_factory=set)  # The paths that are marked assume-unchanged.
    once_staged: set = field(default_factory=set)  # Ids of staged versions that `merge --commit` passed over.
    landed: tuple = ()  # The session's commit that was last merged, and what the base then became.

    @property
    def files(self):
        """The files that a commit of everything would have."""
        return {path: self.rules.stored(file) for path, file in self.disk.items()}

    @property
    def work(self):
        return Commit(self.files, (self.head,)) if self.files != self.head.files else self.head

    @property
    def uncommitted(self):
        return differing(self.head.files, self.index) | differing(self.index, self.files)

    @property
    def nested_edits(self):
        return differing(self.nested, self.nested_clean)

    def move_to(self, commit):
        """Fast-forward to a commit, writing only the files that differ between the two commits."""
        for path in differing(self.head.files, commit.files):
            file = commit.files.get(path)
            put(self.index, path, file)
            put(self.disk, path, file and self.rules.written(file))
        self.head = commit

    def effective_base(self, base):
        """Return the base as though a squash or a rebase of this session had been a merge."""
        if not self.landed or self.landed[1] in self.head.history:
            return base
        return Commit(base.files, (base, self.landed[0]))


class Prediction(NamedTuple):
    status: str
    cause: str = ""  # Words that the message must have.
    files: frozenset = frozenset()  # The paths that conflict.
    commit: Commit | None = None  # The result, which the check must have seen.
    final: Commit | None = None  # The session's last commit, which may be one that `--commit` makes.


def predict_merge(session, base, person, unpushed, method, commit):
    """Predict the result of `gr merge`.

    `person` is the user's checkout, and `unpushed` holds the submodule commits that its remote lacks.
    """
    if (session.uncommitted or session.nested_edits) and not commit:
        return Prediction("refused", "it has uncommitted work")
    if session.nested_edits:
        return Prediction("refused", "no commit can hold")
    final = session.work
    result, conflicts = _combine(method, base, session.effective_base(base), final)
    if conflicts:
        return Prediction("conflict", "it conflicts", frozenset(conflicts))
    if result is base:
        return Prediction("nothing", final=final)
    if result.files.get(SUBMODULE) in unpushed:
        return Prediction("refused", "a commit that is nowhere else")
    if result.files[CHECKED].data.startswith(BROKEN):
        return Prediction("check_failed", "check failed", commit=result)
    if person.uncommitted & differing(person.head.files, result.files):
        return Prediction("refused", "has uncommitted changes to", commit=result)
    return Prediction("merged", commit=result, final=final)


def _combine(method, base, effective_base, head):
    own = sorted(head.history - effective_base.history, key=_age)
    has_merges = any(len(commit.parents) > 1 for commit in own)
    if base in head.history and (method == "merge" or (method == "rebase" and not has_merges)):
        return head, set()
    files, conflicts = merge_commits(effective_base, head)
    if conflicts and (method != "rebase" or has_merges):
        return None, conflicts
    if method != "rebase":
        parents = (base, head) if method == "merge" else (base,)
        return base if files == base.files else Commit(files, parents), set()
    tip = base
    for commit in (each for each in own if len(each.parents) == 1):
        picked, conflicts = merge_files(commit.parents[0].files, tip.files, commit.files)
        if conflicts:
            return None, conflicts
        tip = tip if picked == tip.files else Commit(picked, (tip,))
    return tip, differing(files, tip.files) if has_merges else set()


def predict_sync(session, base):
    head, result = session.head, base
    if base in head.history:
        return Prediction("nothing")
    if head not in base.history:
        files, conflicts = merge_commits(head, session.effective_base(base))
        if conflicts:
            return Prediction("conflict", "it conflicts", frozenset(conflicts))
        result = Commit(files, (head, base))
    incoming = differing(head.files, result.files)
    if SUBMODULE in incoming and session.nested_edits:
        return Prediction("refused", "has uncommitted work here")
    if incoming & session.uncommitted:
        return Prediction("refused", "has uncommitted changes to")
    return Prediction("synced", commit=result)


def predict_pair(one, other, base):
    """Return the paths that conflict once the first session is merged, and those that only overlap.

    Each session must merge cleanly by itself.
    """
    first, second = (merge_commits(each.effective_base(base), each.work)[0] for each in (one, other))
    afterwards = Commit(first, (base, one.work))
    conflicts = merge_commits(other.effective_base(afterwards), other.work)[1]
    return conflicts, (differing(base.files, first) & differing(base.files, second)) - conflicts
