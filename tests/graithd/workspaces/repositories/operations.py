"""Runs graith's commands in one kind of repository, and compares each result with the model's prediction."""

import base64
import contextlib
import itertools
import json
import os
from collections import Counter
from pathlib import Path

import psutil

from tests.graithd.workspaces.repositories import kinds
from tests.graithd.workspaces.repositories.model import (
    BROKEN,
    CHECKED,
    GITLINK,
    PLAIN,
    SUBMODULE,
    CheckoutModel,
    Commit,
    ModelFile,
    StorageRules,
    blob_id,
    differing,
    lfs_id,
    merge_bases,
    merge_commits,
    predict_merge,
    predict_pair,
    predict_sync,
)
from tests.graithd.workspaces.repositories.trees import (
    SETUP_INPUT,
    RandomEditor,
    TrackedCheckout,
    assert_fsck_is_clean,
    assert_lfs_content,
    assert_same,
    git,
    read_archive,
    read_files,
)
from tests.support.agent_side import agents_git_dir
from tests.support.waiting import until

# The check prints the whole tree that it sees, which is the one way out of a sandbox.
PROJECT = f"""
setup = "cp {SETUP_INPUT} built"
check = '''
echo "<tree>"; tar --exclude=.git -czf - . | base64; echo "</tree>"
! grep -q ^{BROKEN.decode()} {CHECKED}
'''
"""


def shown(paths):
    """Return the paths, sorted, as they appear in JSON output."""
    return sorted(os.fsencode(path).decode(errors="replace") for path in paths)


class Operations:
    def __init__(self, world, kind, sandboxed, chance):
        self.world, self.kind, self.sandboxed, self.editor = world, kind, sandboxed, RandomEditor(chance)
        self.rules = StorageRules(kind == "autocrlf", kind == "lfs", kind in ("sparse", "blobless"))
        self.live, self.trashed, self.steps, self.done = [], [], [], Counter()
        self.unpushed, self.pins = set(), {}  # For each commit of the submodule, its files and its HEADs.
        self._names = (f"s{number}" for number in itertools.count(1))
        self._shared = set()  # The ids of content that may be in the person's repository.
        self._make_repository()

    def _make_repository(self):
        """Make the user's repository, with a remote one commit ahead, so that a session must fetch."""
        world, kind = self.world, self.kind
        world.repo, upstream, whole = kinds.make(world, kind)
        self.git_dir = world.repo if kind == "bare" else world.repo / ".git"
        files = {path: self.rules.stored(ModelFile(PLAIN, data)) for path, data in whole.items()}
        nested = {path: files.pop(path) for path in [*files] if path.startswith(f"{SUBMODULE}/")}
        if nested:
            homes = {SUBMODULE: SUBMODULE, f"{SUBMODULE}/inner": "inner"}
            heads = {path: world.git("rev-parse", "HEAD", cwd=world.home / to) for path, to in homes.items()}
            files[SUBMODULE] = ModelFile(GITLINK, heads[SUBMODULE].encode())
            self.pins[files[SUBMODULE]] = nested, heads
        if self.rules.sparse:
            world.git("sparse-checkout", "set", "src")
        if kind == "fork":
            world.git("clone", "--bare", upstream, world.home / "own.git")
            world.git("remote", "add", "--fetch", "origin", world.home / "own.git")
        more = {".gitignore": b"/built\n/.graith.toml\n", SETUP_INPUT: self.editor.content()}
        more |= {f"src/file-{number}": self.editor.content() for number in range(6)}
        kinds.write(world, upstream, more)
        cloned = Commit(files)
        self.base = Commit(files | {path: ModelFile(PLAIN, data) for path, data in more.items()}, (cloned,))
        if kind == "bare":
            world.git("fetch", "origin", "main:main")
        model = self._checkout_of(self.base if kind == "bare" else cloned, submodules=kind == "submodules")
        self.person = TrackedCheckout(world, "the person", world.repo, model)
        if kind == "nested":
            model.ignored["vendor/README"] = ModelFile(PLAIN, b"text\n")
        self.person.write(".graith.toml", ModelFile(PLAIN, PROJECT.encode()), model.ignored)
        world.gr("trust")

    def _checkout_of(self, commit, submodules=True):
        model = CheckoutModel(self.rules, Commit({}))
        model.move_to(commit)
        if submodules:
            self._check_out_submodule(model)
        return model

    def _check_out_submodule(self, model):
        if pin := model.head.files.get(SUBMODULE):
            files, heads = self.pins[pin]
            model.nested, model.nested_clean, model.nested_heads = dict(files), dict(files), dict(heads)

    @contextlib.contextmanager
    def step(self, text, *touched):
        """Run a step, and then compare every checkout with its model. `touched` sessions also get an fsck."""
        self.steps.append(text)
        yield
        if self.kind == "bare":
            self.person.verify_commit("main", self.person.model.head)
        else:
            self.person.verify()
        for tree in self.live:
            tree.verify()
            if tree in touched:
                tree.verify_objects()
        assert not [tree.name for tree in self.trashed if tree.path.exists()]
        assert_fsck_is_clean(self.world, self.world.repo)
        assert_lfs_content(self.rules, self.git_dir, (each.files for each in self.person.model.head.history))
        self._verify_no_uncommitted_content()

    def _verify_no_uncommitted_content(self):
        """Assert that the user's repository has no uncommitted content, other than what a worktree staged."""
        for tree in self.person, *self.live:
            self._share(tree.model.head.files, tree.model.index, tree.model.nested_clean)
        stored = self._stored_ids()
        leaked = [path for path, file in self.editor.written if self._ids(file) & stored - self._shared]
        assert not leaked, f"uncommitted content of {leaked} is in the person's repository"

    def _stored_ids(self):
        stored, listing = set(), ("cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
        for folder in self.git_dir, *(path.parent for path in self.git_dir.glob("modules/**/config")):
            stored.update(git(self.world, folder, "--git-dir=.", *listing).split())
            stored.update(path.name for path in folder.glob("lfs/objects/*/*/*"))
        return stored

    def _ids(self, file):
        as_pointer = StorageRules(autocrlf=False, lfs=True, sparse=False).object_id(".bin", file)
        return {blob_id(file.data), blob_id(self.rules.stored(file).data), lfs_id(file.data), as_pointer}

    def _share(self, *trees):
        self._shared.update(*(self._ids(file) for files in trees for file in files.values()))

    def _add(self, text, model, *command):
        name = next(self._names)
        tree = TrackedCheckout(self.world, name, None, model)
        with self.step(f"{text} {name}", tree):
            session = self.world.json(*command, name)
            assert session["setup"] == "passed"
            tree.path, tree.id = Path(session["worktree_path"]), session["id"]
            assert agents_git_dir(self.world, tree.path).is_dir() == self.sandboxed
            model.ignored = {"built": model.disk[SETUP_INPUT]}
            self.live.append(tree)
        self.done[command[0]] += 1
        return tree

    def new(self):
        return self._add("new", self._checkout_of(self.base), "new", "--agent", "quiet")

    def fork(self, source):
        return self._add(f"fork {source.name}", source.copy_of_model(), "fork", source.name)

    @contextlib.contextmanager
    def editing(self, tree, text):
        with self.step(f"{tree.name}: {text}", tree):
            before = self._stored_ids() if self.rules.lfs else set()
            if tree is self.person and tree.model.head is not self.base:
                tree.git("merge", "--ff-only", "@{upstream}")
                tree.model.move_to(self.base)
            yield
            if self.rules.lfs and (tree is self.person or not self.sandboxed):
                # Git LFS keeps every file that the editor's own git commands have compared with the index.
                self._shared |= {each for each in self._stored_ids() - before if len(each) == 64}
            if tree is self.person:
                self.base = tree.model.head

    def edit(self, tree, edits):
        with self.editing(tree, "edit"):
            self.editor.add_note(tree)
            for edit in edits:
                self.steps[-1] += f"\n      {edit} {self.editor.apply(tree, edit)!a:.100}"
                self.done[f"edit {edit}"] += 1
                self._share(tree.model.index)

    def write(self, tree, path, start=b""):
        with self.editing(tree, f"write {path} {start.decode()}"):
            self.editor.add_note(tree)
            self.editor.write(tree, path, start + self.editor.content())

    def commit(self, tree):
        with self.editing(tree, "commit"):
            tree.commit()

    def settle_nested_edits(self, tree):
        """Commit, undo or absorb the edits in nested repositories, so that the session can be merged.

        The submodule gets only one new commit in all, since git's merge of two depends on where they are
        stored.
        """
        with self.editing(tree, "settle the nested edits"):
            if self.kind == "nested":
                tree.absorb_nested_repositories()
            elif len(self.pins) > 1:
                tree.undo_nested_edits()
            else:
                tree.undo_nested_edits(f"{SUBMODULE}/inner/")
                self.unpushed.add(pin := tree.commit_in_submodule())
                self.pins[pin] = dict(tree.model.nested), dict(tree.model.nested_heads)

    def push_submodule(self, tree):
        with self.editing(tree, "push the submodule"):
            tree.git("lfs", "push", "origin", "HEAD", inside=SUBMODULE)
            tree.git("push", "origin", "HEAD:refs/heads/topic", inside=SUBMODULE)
            self.unpushed.clear()

    def diff(self, tree):
        with self.step(f"diff {tree.name}"):
            model, diff = tree.model, self.world.json("diff", tree.name)
            starts = merge_bases(model.effective_base(self.base), model.head)
            expected = [differing(start.files, model.files) | model.nested_edits for start in starts]
            assert sorted(each["path"] for each in diff["files"]) in [*map(shown, expected)]
            for path, file in (model.files | model.nested).items():
                is_binary = b"\0" in file.data + starts[0].files.get(path, file).data or path.endswith(".bin")
                if path in expected[0] and len(starts) == 1 and not is_binary and file.mode != GITLINK:
                    is_old = file.data in (each.data for each in starts[0].files.values())
                    lines = (b"+" + line for line in file.data.splitlines(keepends=True))
                    assert is_old or b"".join(lines).decode() in diff["patch"], path
        self.done["diff"] += bool(diff["files"])

    def conflicts_with_base(self, tree):
        return merge_commits(tree.model.effective_base(self.base), tree.model.work)[1]

    def conflicts(self):
        with self.step("conflicts"):
            done = self.world.run("--json", "conflicts")
            assert (done.returncode, done.stderr) == (0, "")
            found = {
                (sort, *sorted(each["sessions"])): sorted(each["files"])
                for sort in ("conflicts", "overlaps")
                for each in json.loads(done.stdout)[sort]
            }
            expected = {("conflicts", tree.name): self.conflicts_with_base(tree) for tree in self.live}
            for one, other in itertools.combinations(sorted(self.live, key=lambda tree: tree.name), 2):
                keys = [(sort, one.name, other.name) for sort in ("conflicts", "overlaps")]
                if expected["conflicts", one.name] or expected["conflicts", other.name]:
                    # A session that conflicts with the base cannot be merged first, so the pair has no right
                    # answer.
                    found = {key: files for key, files in found.items() if key not in keys}
                else:
                    expected |= zip(keys, predict_pair(one.model, other.model, self.base), strict=True)
            assert_same(
                "the conflicts", found, {key: shown(files) for key, files in expected.items() if files}
            )
        self.done["conflicts"] += any(key[0] == "conflicts" and len(key) == 3 for key in found)

    def _answer(self, outcome, *command):
        """Run a merge or a sync, and compare what it says with `outcome`."""
        done = self.world.run("--json", *command)
        answer = json.loads(done.stdout)
        answer = answer["results"][0] if "results" in answer else answer
        if "error" in answer:
            answer = answer["error"] | {"status": "refused", "files": []}
        assert (answer["status"], sorted(answer["files"])) == (outcome.status, shown(outcome.files)), answer
        assert outcome.cause in answer["message"] and done.returncode == bool(outcome.cause), answer
        return answer

    def sync(self, tree):
        model, outcome = tree.model, predict_sync(tree.model, self.base)
        with self.step(f"sync {tree.name}: {outcome.status} {outcome.cause}", tree):
            self._answer(outcome, "sync", tree.name)
            if outcome.commit:
                has_moved = SUBMODULE in differing(model.head.files, outcome.commit.files)
                model.move_to(outcome.commit)
                if has_moved:
                    self._check_out_submodule(model)
        self.done[f"sync {outcome.status}"] += 1

    def predict_merge(self, tree, method, commit):
        return predict_merge(tree.model, self.base, self.person.model, self.unpushed, method, commit)

    def merge(self, tree, method, commit, delete):
        flags, outcome = merge_flags(method, commit, delete), self.predict_merge(tree, method, commit)
        with self.step(f"merge {tree.name} {' '.join(flags)}: {outcome.status} {outcome.cause}", tree):
            answer = self._answer(outcome, "merge", tree.name, *flags)
            if outcome.commit:
                self._verify_trial(tree, outcome.commit)
            is_squash = outcome.status == "merged" and method == "squash"
            if (
                is_squash
                and outcome.final.parents == (self.base,)
                and self._is_own_commit(tree, answer["commit"])
            ):
                outcome = outcome._replace(commit=outcome.final)
            if outcome.final:
                self._land(tree, outcome)
            assert answer["deleted"] == bool(delete and outcome.final)
            if answer["deleted"]:
                self.live.remove(tree)
                self.trashed.append(tree)
        self.done[
            " ".join(["merge", *flags] if outcome.status == "merged" else ["merge", outcome.status])
        ] += 1
        return outcome

    def _is_own_commit(self, tree, commit):
        """Whether a squash is the session's own commit, as it is if both were made in the same second."""
        session = self.world.sessions().get(tree.name) or next(
            each for each in self.world.json("list", "--deleted")["sessions"] if each["id"] == tree.id
        )
        return session["check"]["commit"] == commit

    def _verify_trial(self, tree, commit):
        log = (self.world.paths.output / tree.id / "check.log").read_text()
        found = read_archive(base64.b64decode(log.partition("<tree>")[2].partition("</tree>")[0]))
        whole = self._checkout_of(commit)
        expected = {path: file for path, file in whole.disk.items() if file.mode != GITLINK}
        assert_same("what the check saw", found, expected | whole.nested | {"built": expected[SETUP_INPUT]})

    def _land(self, tree, outcome):
        model, person = tree.model, self.person.model
        passed_over = differing(model.index, model.head.files) & differing(model.index, outcome.final.files)
        model.once_staged |= {
            self.rules.object_id(p, model.index[p]) for p in passed_over & model.index.keys()
        }
        model.head, model.index = outcome.final, dict(outcome.final.files)
        self._share(model.index)
        if outcome.commit:
            has_moved = SUBMODULE in differing(person.head.files, outcome.commit.files)
            person.move_to(outcome.commit)
            self.base = outcome.commit
            if has_moved and person.nested:  # As after any merge, the person brings their submodule along.
                self.person.git("submodule", "update", "--recursive")
                self._check_out_submodule(person)
        model.landed = model.head, self.base

    def delete(self, tree):
        with self.step(f"delete {tree.name}"):
            self.world.gr("delete", tree.name)
            self.live.remove(tree)
            self.trashed.append(tree)
        self.done["delete"] += 1

    def restore(self, tree):
        with self.step(f"restore {tree.name}", tree):
            done = self.world.run("restore", tree.name)
            assert (done.returncode, done.stderr) == (0, "")
            self.trashed.remove(tree)
            self.live.append(tree)
        self.done["restore"] += 1

    def purge(self, tree):
        with self.step(f"purge {tree.name}", *self.live):
            self.world.gr("purge", tree.name)
            self.trashed.remove(tree)
        self.done["purge"] += 1

    def gc(self):
        with self.step("git gc --prune=now", *self.live):
            # Git does not support this while another git writes, so the daemon must be at rest.
            self.world.gr("conflicts")
            until(self._no_git_runs)
            for tree in self.person, *(self.live if self.sandboxed else ()):
                tree.git("gc", "--quiet", "--prune=now")
        self.done["gc"] += 1

    def _no_git_runs(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return not any(process.name().startswith("git") for process in self.world.processes())

    def verify_nothing_is_left(self):
        paths, refs = self.world.paths, self.person.git("for-each-ref", "--format=%(refname)").split()
        assert [ref for ref in refs if not ref.startswith(("refs/remotes/", "refs/tags/"))] == [
            "refs/heads/main"
        ]
        assert not [*self.git_dir.glob("graith/objects/*")]
        assert len(self.person.git("worktree", "list").splitlines()) == 1
        for folder in paths.worktrees, paths.trash, paths.trials, paths.sandboxes:
            assert not read_files(folder), folder


def merge_flags(method, commit, delete):
    wanted = {f"--{method}": method != "merge", "--commit": commit, "--delete": delete}
    return [flag for flag, is_wanted in wanted.items() if is_wanted]
