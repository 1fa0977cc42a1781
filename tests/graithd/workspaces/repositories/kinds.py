"""Builds each kind of repository, with the same files plus whatever is particular to the kind."""

import subprocess
from pathlib import Path

COMMON = {"README": b"text\n", "src/app": b"app\n", "tests/test": b"test\n"}
BIG = bytes(range(256)) * 16


def write(world, tree, files, message="Write files"):
    for name, content in files.items():
        Path(tree, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tree, name).write_bytes(content)
    world.git("add", "--sparse", *files, cwd=tree)
    world.git("commit", "-qm", message, cwd=tree)
    return world.git("rev-parse", "HEAD", cwd=tree)


def files_of(tree):
    found = (path for path in Path(tree).rglob("*") if path.is_file())
    names = {path.relative_to(tree): path for path in found}
    return {str(name): path.read_bytes() for name, path in names.items() if ".git" not in name.parts}


def use_lfs(world, tree, name="big.bin", content=BIG):
    world.git("lfs", "install", "--skip-repo")
    files = {".gitattributes": b"*.bin filter=lfs -text\n", name: content}
    write(world, tree, files)
    return files


def add_submodule(world, parent, name, url=None):
    world.git("config", "--global", "protocol.file.allow", "always")
    world.git("submodule", "add", url or world.home / name, name, cwd=parent)
    world.git("commit", "-m", f"Add {name}", cwd=parent)


def make(world, kind):
    """Return the user's repository, its upstream, and the files that a complete checkout of it has."""
    upstream, repo, files = world.home / "upstream", world.home / kind, dict(COMMON)
    hash_name = "sha256" if kind == "sha256" else "sha1"
    world.git("init", "-b", "main", f"--object-format={hash_name}", upstream)
    world.git("config", "uploadpack.allowFilter", "true", cwd=upstream)
    write(world, upstream, {"README": b"old\n"})
    write(world, upstream, COMMON)
    if kind in ("lfs", "lfs-skipped"):
        files |= use_lfs(world, upstream)
    if kind in ("submodules", "uninitialised", "fork"):
        library = world.make_repo("library")
        world.make_repo("inner")
        files |= {f"library/{name}": content for name, content in use_lfs(world, library).items()}
        add_submodule(world, library, "inner", "../inner")
        add_submodule(world, upstream, "library", "../library")
        files |= {"library/README": b"text\n", "library/inner/README": b"text\n"}
        files[".gitmodules"] = (upstream / ".gitmodules").read_bytes()
        files["library/.gitmodules"] = (library / ".gitmodules").read_bytes()
    if kind == "git-crypt":
        _crypt(world, upstream, "init")
        files |= (secret := {".gitattributes": b"secret filter=git-crypt\n", "secret": b"plain\n"})
        write(world, upstream, secret)
    world.git("tag", "-a", "-m", "First", "v1", cwd=upstream)
    options = {
        "sparse": ["--sparse"],
        "shallow": ["--depth=1"],
        "blobless": ["--filter=blob:none", "--sparse"],
        "lfs-skipped": ["-c", "lfs.fetchexclude=*.bin"],
        "submodules": ["--recurse-submodules"],
        "autocrlf": ["-c", "core.autocrlf=true"],
        "fork": ["-o", "upstream"],
        "bare": ["--bare"],
        "borrowing": ["--reference", upstream],
    }
    world.git("clone", *options.get(kind, []), f"file://{upstream}", repo)
    if kind == "git-crypt":
        _crypt(world, repo, "unlock", upstream / ".git/git-crypt/keys/default")
    if kind == "nested":
        world.make_repo("nested/vendor")
    if kind == "autocrlf":
        files = {name: content.replace(b"\n", b"\r\n") for name, content in files.items()}
    return repo, upstream, files


def _crypt(world, tree, *args):
    subprocess.run(["git-crypt", *args], cwd=tree, env=world.env, check=True, capture_output=True)
