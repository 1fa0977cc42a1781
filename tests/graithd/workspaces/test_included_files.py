"""The ignored files that a session and a trial get from the person's checkout."""

import os
import subprocess
import sys

from tests.support.team import statuses


def test_hooks_and_a_virtualenv_are_copied_and_never_lead_back(world, sandboxed, team):
    repo, hooks = world.repo, world.repo / ".husky/_"
    world.commit(repo, "app.py", "good = True\n")
    hooks.mkdir(parents=True)
    (hooks / ".gitignore").write_text("*\n")
    (hooks / "pre-commit").write_text("#!/bin/sh\ntouch hooked\n")
    (hooks / "pre-commit").chmod(0o755)
    world.git("config", "core.hooksPath", ".husky/_")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / "env"], env=world.env, check=True)
    (next(repo.glob("env/lib/*/site-packages")) / "app.pth").write_text(f"{repo}\n")
    (repo / "env/bin/tool").write_text(f"#!{repo}/env/bin/python -B\nimport app\n")
    (repo / "env/bin/tool").chmod(0o755)
    (repo / "linked").symlink_to(repo / "app.py")
    (repo / ".env").write_text("KEY=1\n")
    (world.home / "elsewhere").mkdir()
    (world.home / "elsewhere/pyvenv.cfg").touch()
    (repo / "outside").symlink_to(world.home / "elsewhere")
    for name in ".worktreeinclude", ".git/info/exclude":
        (repo / name).write_text(".env\nenv/\nlinked\nhooked\noutside\n")
    check = "test -f .env; test -x .husky/_/pre-commit; env/bin/tool 2>log || ! tail -1 log"
    team.trust(f"check = '{check}'")

    assert "outside was not copied" in world.run("new", "first").stderr
    team.start("a")
    tree = team.trees["a"]
    assert (os.readlink(tree / "linked"), os.path.lexists(tree / "outside")) == ("app.py", False)
    world.commit(tree, "app.py", "broken(\n")
    assert (tree / "hooked").exists()
    assert "SyntaxError" in team.merge("a")["a"]["output"]
    world.commit(tree, "app.py", "mended = True\n")
    assert statuses(team.merge("a")) == {"a": "merged"}
