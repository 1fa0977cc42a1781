"""Makes random edits in real checkouts, and compares those checkouts with their models."""

import contextlib
import copy
import io
import os
import shutil
import stat
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

from tests.graithd.workspaces.repositories.model import (
    CHECKED,
    EXECUTABLE,
    GITLINK,
    LINK,
    PLAIN,
    SUBMODULE,
    CheckoutModel,
    Commit,
    ModelFile,
    differing,
    lfs_id,
    put,
)
from tests.support.agent_side import agents_git_dir, as_agent
from tests.support.waiting import until

SETUP_INPUT = "dependencies"
ODD_NAMES = (
    "two words",
    "new\nline",
    "quote\"s'",
    "-dash",
    "naïve ☃",
    "byte\udcff",
    "[glob]*",
    ":(top)",
    "a\\b\t",
)
EDITS = "text", "crlf", "binary", "staged", "delete", "rename", "mode", "link", "odd name", "assumed", "setup"


def git(world, folder, *args):
    """Run git and return its output. Unlike `World.git`, this handles any file name."""
    command = [*as_agent(world, folder), "git", "--literal-pathspecs", *map(str, args)]
    done = subprocess.run(command, cwd=folder, env=world.env, capture_output=True)
    assert done.returncode == 0, f"{command} in {folder}: {done.stdout + done.stderr}"
    return os.fsdecode(done.stdout)


def read_files(top):
    files = {}
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in names if name != ".git"):
            if path.is_symlink():
                file = ModelFile(LINK, os.fsencode(path.readlink()))
            else:
                file = _regular_file(path.stat().st_mode, path.read_bytes())
            files[str(path.relative_to(top))] = file
    return files


def read_archive(archive):
    """Return the files of a tar archive, in the same form as `read_files`."""
    files = {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in (each for each in tar if not each.isdir()):
            if member.issym():
                file = ModelFile(LINK, member.linkname.encode())
            else:
                file = _regular_file(member.mode, tar.extractfile(member).read())
            files[member.name.removeprefix("./")] = file
    return files


def _regular_file(permissions, data):
    return ModelFile(EXECUTABLE if permissions & stat.S_IXUSR else PLAIN, data)


def assert_same(what, found, expected):
    wrong = [
        f"{path!a} is {found.get(path)!a:.120}, and should be {expected.get(path)!a:.120}"
        for path in sorted(differing(found, expected))
    ]
    assert not wrong, "\n".join([f"In {what}:", *wrong])


def assert_fsck_is_clean(world, folder):
    def fsck():
        command = *as_agent(world, folder), "git", "fsck", "--full", "--no-dangling", "--no-progress"
        done = subprocess.run(command, cwd=folder, env=world.env, capture_output=True)
        return done.stdout + done.stderr or done.returncode

    # An object that the daemon fetches while fsck runs is reported as missing, that one time.
    until(lambda: not fsck(), 5, lambda: f"git fsck in {folder}: {fsck()}")


def assert_lfs_content(rules, git_dir, trees):
    for path, file in {item for files in trees for item in files.items() if rules.in_lfs(item[0])}:
        name = lfs_id(file.data)
        stored = git_dir / "lfs/objects" / name[:2] / name[2:4] / name
        assert stored.exists() and stored.read_bytes() == file.data, (
            f"{git_dir} lacks the content of {path!a}"
        )


@dataclass
class TrackedCheckout:
    """A real checkout and its model. Each method changes both alike."""

    world: object
    name: str
    path: Path
    model: CheckoutModel
    id: str = ""

    def git(self, *args, inside=""):
        return git(self.world, self.path / inside, *args)

    def copy_of_model(self):
        model = CheckoutModel(**{name: copy.copy(value) for name, value in vars(self.model).items()})
        model.head, model.once_staged = self.model.head, set()
        return model

    def write(self, path, file, into=None):
        """Write a file, or remove it if `file` is None. `into` is the model's table for it, if not `disk`."""
        put(self.model.disk if into is None else into, path, file)
        target = self.path / path
        target.unlink(missing_ok=True)
        if not file:
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if file.mode == LINK:
            target.symlink_to(os.fsdecode(file.data))
        else:
            target.write_bytes(file.data)
            target.chmod(int(file.mode[3:], 8))

    def stage(self, *paths):
        model, files = self.model, self.model.files
        if assumed := model.assumed & {*paths} & model.index.keys():
            self.git("update-index", "--no-assume-unchanged", "--", *assumed)
        if changed := sorted(differing(model.index, files) & {*paths}):
            self.git("add", "--sparse", "--", *changed)
        for path in changed:
            put(model.index, path, files.get(path))

    def commit(self):
        model = self.model
        self.stage(*model.uncommitted)
        if model.index != model.head.files:
            self.git("commit", "-m", f"Work of {self.name}")
            model.head = Commit(dict(model.index), (model.head,))

    def commit_in_submodule(self):
        self.git("add", "--all", inside=SUBMODULE)
        self.git("commit", "-m", f"Work of {self.name}", inside=SUBMODULE)
        model, head = self.model, self.git("rev-parse", "HEAD", inside=SUBMODULE).strip()
        model.nested_heads[SUBMODULE], model.nested_clean = head, dict(model.nested)
        model.disk[SUBMODULE] = ModelFile(GITLINK, head.encode())
        return model.disk[SUBMODULE]

    def undo_nested_edits(self, prefix=""):
        for path in self.model.nested_edits:
            if path.startswith(prefix):
                self.write(path, self.model.nested_clean.get(path), self.model.nested)

    def absorb_nested_repositories(self):
        """Remove the `.git` of each nested repository, so that its files become the session's own."""
        model = self.model
        for folder in model.nested_heads:
            shutil.rmtree(self.path / folder / ".git")
        model.disk, model.nested, model.nested_heads = model.disk | model.nested, {}, {}

    def verify(self):
        """Assert that the files, the index, HEAD and the nested repositories' HEADs match the model."""
        model, rules, index, skipped = self.model, self.model.rules, {}, set()
        for entry in self.git("ls-files", "--stage", "-t", "-z").split("\0")[:-1]:
            fields, _, path = entry.partition("\t")
            flag, mode, name, stage = fields.split()
            index[path] = (mode, name) if stage == "0" else "unmerged"
            if flag == "S":
                skipped.add(path)
        assert_same(f"the index of {self.name}", index, self._entries(model.index))
        self.verify_commit("HEAD", model.head)
        found, files = read_files(self.path), model.files
        # It is up to git when a file outside the cone goes, once the index has it.
        left_out = {
            path
            for path in skipped - found.keys()
            if not rules.in_cone(path) and files.get(path) == model.index[path]
        }
        expected = {p: file for p, file in model.disk.items() if file.mode != GITLINK and p not in left_out}
        assert_same(f"the files of {self.name}", found, expected | model.ignored | model.nested)
        heads = {each: self.git("rev-parse", "HEAD", inside=each).strip() for each in model.nested_heads}
        assert_same(f"the repositories in {self.name}", heads, model.nested_heads)

    def verify_commit(self, revision, commit):
        listing = (entry.partition("\t") for entry in self.git("ls-tree", "-rz", revision).split("\0")[:-1])
        found = {path: tuple(fields.split()[::2]) for fields, _, path in listing}
        assert_same(f"{revision} of {self.name}", found, self._entries(commit.files))

    def verify_objects(self):
        model = self.model
        for folder in "", *model.nested_heads:
            assert_fsck_is_clean(self.world, self.path / folder)
        for name in model.once_staged:
            self.git("cat-file", "-e", name)
        if model.rules.lfs:
            git_dir = agents_git_dir(self.world, self.path)
            if not git_dir.is_dir():
                git_dir = self.path / self.git("rev-parse", "--git-common-dir").strip()
            assert_lfs_content(model.rules, git_dir, [model.head.files, model.index])

    def _entries(self, files):
        return {path: (file.mode, self.model.rules.object_id(path, file)) for path, file in files.items()}


class RandomEditor:
    """Makes random edits, and remembers every content that it has written."""

    def __init__(self, chance):
        self.written = []  # Each entry is a path and the file that was written there.
        self._chance = chance

    def content(self, style="text"):
        lines = [self._chance.randbytes(12).hex().encode() for _ in range(3)]
        # Within one second, git can tell two versions of a file apart only by their sizes.
        lines[0] = (lines[0] * 1000)[: 24 + len(self.written)]
        if style == "binary":
            return b"\0\r\n" + self._chance.randbytes(200 + len(self.written))
        return b"".join(line + (b"\r\n" if style == "crlf" else b"\n") for line in lines)

    def write(self, tree, path, data, into=None):
        old = (tree.model.disk if into is None else into).get(path)
        self.written.append((path, file := ModelFile(old.mode if old else PLAIN, data)))
        tree.write(path, file, into)
        return path

    def add_note(self, tree):
        """Write a file that no later edit touches, so that no merge is wholly undone, as by a revert."""
        self.write(tree, self._new_name("src/note"), self.content())

    def apply(self, tree, edit):
        """Make one kind of edit, and return the paths that it changed."""
        model, chance = tree.model, self._chance
        match edit:
            case "text" | "crlf" | "binary":
                return [self.write(tree, self._old_or_new(tree), self.content(edit))]
            case "staged":
                tree.stage(path := self.write(tree, self._old_or_new(tree), self.content()))
                return [self.write(tree, path, self.content())]
            case "delete" | "rename":
                paths = [self._existing(tree, chance.choice(["", ".bin"]) if model.rules.lfs else "")]
                if edit == "rename":
                    paths.append(self._new_name("src/file") + Path(paths[0]).suffix)
                    tree.write(paths[1], model.disk[paths[0]])
                tree.write(paths[0], None)
                if chance.random() < 0.5:
                    tree.stage(*paths)
                return paths
            case "mode":
                file = model.disk[path := self._existing(tree)]
                tree.write(path, file._replace(mode=PLAIN if file.mode == EXECUTABLE else EXECUTABLE))
                return [path]
            case "link":
                path = chance.choice(["link", self._new_name("src/link")])
                self.written.append((path, file := ModelFile(LINK, self.content()[:24])))
                tree.write(path, file)
                return [path]
            case "odd name":
                names = [self._new_name(chance.choice(["", "src/"]) + each) for each in ODD_NAMES]
                return [self.write(tree, name, self.content()) for name in names]
            case "assumed":
                tree.stage(path := self._existing(tree))
                tree.git("update-index", "--assume-unchanged", "--", path)
                model.assumed.add(path)
                return [self.write(tree, path, self.content())]
            case "setup":
                return [self.write(tree, SETUP_INPUT, self.content())]
            case "outside the cone":
                paths = CHECKED, self._new_name("outside") + "/new"
                return [self.write(tree, path, self.content()) for path in paths]
            case "lfs":
                paths = self._existing(tree, ".bin"), self._new_name("src/file") + ".bin"
                return [self.write(tree, path, self.content("binary")) for path in paths]
            case "submodule":
                paths = [f"{SUBMODULE}/{name}" for name in ("README", "big.bin", "new", "inner/README")]
                return [self.write(tree, path, self.content(), model.nested) for path in paths]
            case "nested":
                tree.git("init", folder := self._new_name("vendor"))
                self.write(tree, f"{folder}/committed", self.content(), model.nested)
                tree.git("add", "committed", inside=folder)
                tree.git("commit", "-m", "Begin", inside=folder)
                model.nested_heads[folder] = tree.git("rev-parse", "HEAD", inside=folder).strip()
                return [self.write(tree, f"{folder}/untracked", self.content(), model.nested)]
        raise ValueError(edit)

    def _new_name(self, start):
        return f"{start}-{self._chance.randbytes(3).hex()}"

    def _old_or_new(self, tree):
        return self._existing(tree) if self._chance.random() < 0.4 else self._new_name("src/file")

    def _existing(self, tree, suffix=""):
        """Return a file that may be changed in any way, and write one first if there is none."""
        files = (
            path for path in tree.model.disk if path.startswith("src/file") or path in ("README", "big.bin")
        )
        with contextlib.suppress(IndexError):
            return self._chance.choice(sorted(path for path in files if Path(path).suffix == suffix))
        return self.write(tree, self._new_name("src/file") + suffix, self.content())
