"""What the person's settings and variables name is no way into their checkouts, nor out of a sandbox."""

import os

import pytest

from graithd.sandbox.project_files import without_private_files
from graithd.sandbox.system_paths import tool_paths
from graithd.sessions.builtin_outside import without_planted_folders
from graithd.state.command_needs import CommandNeeds
from graithd.state.sandbox_reach import SandboxReach
from graithd.workspaces.git.marked_checkouts import mark_checkout


def make(top, *names):
    for path in map(top.joinpath, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Return a home in whose checkout `app` a sandboxed agent has worked in place."""
    monkeypatch.setenv("HOME", str(home := tmp_path.resolve()))
    make(home, "app/.git/config", "app/.venv/bin/git", "private/bin/tax", "pyenv/bin/python3")
    mark_checkout(str(home / "app/.git"))
    return home


def test_the_process_outside_finds_no_program_of_an_agents(home):
    (home / "linked").symlink_to("app/.venv/bin")
    env = {"PATH": f"{home}/app/.venv/bin::bin:{home}/linked:{home}/open/bin:/usr/bin", "URL": "a:b"}
    env["LD_LIBRARY_PATH"] = f"{home}/app/lib"
    reach = SandboxReach([], [home / "open"])
    assert without_planted_folders(env, reach) == {"PATH": "/usr/bin", "URL": "a:b"}


def test_a_link_that_an_agent_has_left_opens_nothing(home):
    reach = SandboxReach([])
    for name in "private/bin/tax", "pyenv/bin/python3":
        (home / "app/.venv/bin" / os.path.basename(name)).symlink_to(home / name)
    found = [*tool_paths({"PATH": f"{home}/app/.venv/bin"}, "", reach.can_redirect)]
    assert home / "pyenv/bin" in found and home / "private/bin" not in found
    needs = CommandNeeds({}, reach, lambda path: False)
    needs.add_commands(home / "settings.json", f"{home}/app/.venv/bin/tax")
    needs.add_commands(home / "app/.mcp.json", f"{home}/private")
    assert not needs.paths


def test_a_project_is_granted_without_its_history_and_logins(tmp_path):
    make(tmp_path, ".git/config", ".env.local", "main.py", "docs/a/b", "apps/api/.env", "apps/api/a.py")
    for name, target in {"run": "main.py", "settings": ".env.local", "up": ".."}.items():
        (tmp_path / name).symlink_to(target)
    granted = {str(path.relative_to(tmp_path)) for path in without_private_files(tmp_path)}
    assert granted == {"main.py", "run", "docs", "apps/api/a.py"}


@pytest.mark.nono
def test_a_session_reads_what_is_named_and_nothing_private_beside_it(world, configure, box):
    home, repo = world.home, world.repo
    make(repo, ".env", "package.json", "hook.sh", "keys.sh")
    make(home, "server/.env", "server/package.json", "server/main.js", "server/data")
    make(home, "other/.git/config", "private/tax", "library/.env", "library/a.py")
    mark_checkout(str(home / "other/.git"))
    (home / "other/src").symlink_to(home / "private")
    world.env["PYTHONPATH"] = f"{home}/other/src:{home}/library"
    configure(f'[agents.box.env]\nHOOK = "{repo}/hook.sh"\nSERVER = "{home}/server/main.js"')
    readable = [repo / "hook.sh", home / "server/data", home / "library/a.py"]
    closed = [repo / name for name in (".env", "keys.sh", "package.json", ".git/config")]
    closed += [home / name for name in ("server/.env", "library/.env", "private/tax")]
    paths = " ".join(map(str, readable + closed))
    assert box().does(f"grep -ls -e text -e remote {paths} || true").split() == [*map(str, readable)]
