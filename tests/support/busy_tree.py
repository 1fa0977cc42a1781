"""Builds a checkout with every kind of unfinished work, and describes it for comparison with a copy."""

import os
import subprocess
from pathlib import Path

from tests.support.agent_side import as_agent

PREPARE = """
git config --global protocol.file.allow always; git config --global core.autocrlf true
git lfs install --skip-repo
git init -qb main ../deep; echo deep > ../deep/file; git -C ../deep add .; git -C ../deep commit -qm deep
git clone -q ../deep ../lib; cd ../lib; git submodule -q add ../deep deep; git commit -qm lib; cd ../app
git submodule -q add ../lib lib; git submodule -q update --init --recursive
git lfs track '*.bin'; echo ignored > .gitignore; echo ignored > .worktreeinclude; echo theirs > ignored
mkdir kept left-out
for name in kept/a left-out/a deleted assumed skipped staged to-folder base.bin changed.bin
do echo $name > $name; done
git add -A; git commit -qm 'Some of everything'
"""
WORK = """
git sparse-checkout set --cone kept; mkdir outside; echo new > outside/new
echo committed content > committed.bin; git add committed.bin; git commit -qm 'An LFS file'
echo uncommitted content > changed.bin; echo uncommitted content > untracked.bin
printf '#!/bin/sh\\necho uncommitted\\n' > script; chmod 750 script; ln -s /nowhere link; echo mine > ignored
printf odd > "$(printf 'odd\\377\\nname')"; rm deleted to-folder; mkdir to-folder; echo in > to-folder/in
echo first > staged; git add staged; echo second > staged; echo later > intended; git add -N intended
git update-index --assume-unchanged assumed; echo hidden edit > assumed; chmod +x kept/a
git update-index --skip-worktree skipped; echo hidden edit > skipped
cd lib; git commit -q --allow-empty -m Unpushed; git tag mine
echo edit > file; git stash -q; echo again > file
cd deep; git checkout -qb topic; git commit -q --allow-empty -m Deeper; echo new > new; git add new; cd ../..
git init -qb main nested; echo a > nested/a; git -C nested add a; git -C nested commit -qm a
echo b > nested/b
git init -q empty; echo c > empty/c
"""
REPOSITORIES = ".", "lib", "lib/deep", "nested", "empty"


def shell(world, script, cwd):
    command = [*as_agent(world, cwd), "sh", "-ec", script]
    done = subprocess.run(command, cwd=cwd, env=world.env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def describe(world, tree):
    """Return each file's mode and bytes, and git's view of each repository in the checkout."""
    found = {}
    for path in Path(tree).rglob("*"):
        name = path.relative_to(tree)
        if {".git", "ignored"}.isdisjoint(name.parts) and not path.is_dir():
            found[name] = path.lstat().st_mode, os.readlink(path) if path.is_symlink() else path.read_bytes()
    status = f"git -c lfs.storage={world.root}/seen --no-optional-locks status --porcelain=v2"
    script = f"{status}; git ls-files -sv; git rev-parse -q --verify HEAD || :; git fsck --no-dangling"
    for name in REPOSITORIES:
        refs = "git sparse-checkout list" if name == "." else "git for-each-ref; git stash list; git branch"
        found[name] = shell(world, f"{script}; {refs} | grep -v detached || :", Path(tree, name))
    return found


def holds_uncommitted_work(world, repo):
    objects = shell(world, "git cat-file --batch-all-objects --batch", repo)
    stored = b"".join(path.read_bytes() for path in repo.glob(".git/lfs/objects/*/*/*"))
    return b"uncommitted" in objects + stored
