"""Nothing that runs in a session's tree is led back to the person's checkout."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from graithd.state.environment_paths import relocate
from graithd.workspaces.workspace import Repository, Workspace
from protocol.paths import Paths
from tests.support.box import SANDBOX, SandboxedSession, script_runner_config
from tests.support.team import statuses
from tests.support.waiting import until

# This script does to the interpreter's site-packages what `pip install -e .` does.
INSTALL = "import os, site; open(site.getsitepackages()[0] + '/app.pth', 'w').write(os.getcwd() + '/src')"


def make_virtualenv(prefix, checkout):
    """Make a virtualenv with an editable install of `checkout`, and the programs `where` and `install`."""
    venv.create(prefix, symlinks=True)
    (site,) = prefix.glob("lib/*/site-packages")
    (site / "app.pth").write_text(f"{checkout}/src\n")
    (site / "dependency.py").touch()
    for name, code in ("where", "import app, dependency; print(app.__file__)"), ("install", INSTALL):
        (prefix / "bin" / name).write_text(f"#!{prefix}/bin/python\n{code}\n")
        (prefix / "bin" / name).chmod(0o755)
    return site


def activate(world, prefix):
    (world.repo / "src").mkdir()
    world.commit(world.repo, "src/app.py", "")
    world.commit(world.repo, ".gitignore", ".venv\n__pycache__\n")
    world.env |= {"VIRTUAL_ENV": str(prefix), "PATH": f"{prefix}/bin:{world.env['PATH']}"}
    return make_virtualenv(prefix, world.repo)


@pytest.fixture
def places(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    paths, checkout = Paths(tmp_path / "data"), tmp_path / "my app"
    tree = paths.worktrees / "my app/0123456789ab/11111111"
    (tree / ".git").mkdir(parents=True)
    (checkout / ".git").mkdir(parents=True)
    return paths, checkout, Workspace("worktree", str(tree), Repository(str(checkout), f"{checkout}/.git"))


def test_paths_move_to_the_sessions_tree(places, tmp_path):
    paths, checkout, workspace = places
    tree, other = workspace.path, f"{paths.worktrees}/my app/0123456789ab/22222222"
    (tmp_path / "link").symlink_to(checkout)
    (admin := checkout / ".git/worktrees/review").mkdir(parents=True)
    (admin / "gitdir").write_text(f"{tmp_path}/review/.git\n")
    moved = {
        "PATH": (
            f"{checkout}/node_modules/.bin:/bin:{other}/bin",
            f"{tree}/node_modules/.bin:/bin:{tree}/bin",
        ),
        "PYTHONPATH": (f"{tmp_path}/link/src:{tmp_path}/review", f"{tree}/src:{tree}"),
        "CFLAGS": (f"-O2 -I{checkout}/include", f"-O2 -I{tree}/include"),
        "DATABASE_URL": (f"sqlite:///{checkout}/db", f"sqlite:///{tree}/db"),
        "UV_PROJECT_ENVIRONMENT": (f"{checkout}/env", f"{tree}/env"),
    }
    kept = {"SIBLING": f"{checkout}-old/x", "DEEPER": f"/mnt{checkout}", "CODEX_HOME": f"{checkout}/.codex"}
    dropped = {"DIRENV_DIFF": "eJx", "DIRENV_DIR": f"-{checkout}", "CARGO_TARGET_DIR": "/var/cache/target"}
    env = {name: before for name, (before, _) in moved.items()} | kept | dropped
    assert relocate(paths, workspace, env)[0] == {name: after for name, (_, after) in moved.items()} | kept

    for kind in "in_place", "shared":
        assert relocate(paths, Workspace(kind, str(checkout), workspace.repo), env)[0] == env
    dotfiles = Workspace("worktree", tree, Repository(str(tmp_path), f"{tmp_path}/.git"))
    env = {"PATH": f"{tmp_path}/.local/bin:/bin", "NVM_DIR": f"{tmp_path}/.nvm"}
    assert relocate(paths, dotfiles, env | {"NODE_PATH": other})[0] == env | {"NODE_PATH": tree}


@pytest.mark.parametrize("variable", ["CONDA_PREFIX", "ONLY_ON_THE_PATH"])
def test_a_virtualenv_kept_elsewhere_leads_to_the_tree_and_to_a_childs(places, tmp_path, variable):
    paths, checkout, workspace = places
    site = make_virtualenv(prefix := tmp_path / "envs/app", checkout)
    (site / "app.pth").write_text("import __editable___app_finder\n")
    (site / "__editable___app_finder.py").write_text(f"import sys; sys.path.append('{checkout}/src')")
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin", variable: str(prefix), "UV_PYTHON": f"{prefix}/bin/python"}
    for tree in Path(workspace.path), Path(workspace.path).with_name("22222222"):
        for folder in ".git", "src":
            (tree / folder).mkdir(parents=True, exist_ok=True)
        (tree / "src/app.py").touch()
        env, _ = relocate(paths, Workspace("worktree", str(tree), workspace.repo), env)
        assert subprocess.check_output("where", env=env, text=True) == f"{tree}/src/app.py\n"
        assert str(prefix) not in env["PATH"] and not {"CONDA_PREFIX", "UV_PYTHON"} & env.keys()


@pytest.mark.parametrize("start", ["#!{python}", "#!/bin/sh\n'''exec' '{python}' \"$0\" \"$@\"\n' '''"])
def test_a_program_that_runs_its_neighbour_and_reads_its_data_stays_in_the_tree(places, tmp_path, start):
    paths, checkout, workspace = places
    site, tree = make_virtualenv(prefix := tmp_path / "env", checkout), Path(workspace.path)
    (prefix / "share/tool").mkdir(parents=True)
    (prefix / "share/tool/data").write_text("its data")
    (site / "tool.py").write_text(
        "import os, sys\n"
        "def main():\n"
        "    print(open(sys.prefix + '/share/tool/data').read(), flush=True)\n"
        "    os.execl(os.path.dirname(sys.argv[0]) + '/where', 'where')\n"
    )
    code = "import sys\nfrom tool import main\nif __name__ == '__main__':\n    sys.exit(main())\n"
    (prefix / "bin/tool").write_text(f"{start.format(python=prefix / 'bin/python')}\n{code}")
    (prefix / "bin/tool").chmod(0o755)
    (tree / "src").mkdir()
    (tree / "src/app.py").touch()
    env, _ = relocate(paths, workspace, {"PATH": f"{prefix}/bin:/usr/bin:/bin"})
    assert subprocess.check_output("tool", env=env, text=True) == f"its data\n{tree}/src/app.py\n"


def test_agent_hook_shell_setup_and_check_use_the_sessions_code(team):
    world = team.world
    site = activate(world, world.repo / ".venv")
    (agent := world.repo / ".venv/bin/agent").symlink_to(sys.executable)
    world.config.write_text(world.config.read_text().replace(sys.executable, agent.name))
    hook = world.repo / ".git/hooks/post-checkout"
    hook.write_text(f"#!/bin/sh\nwhere >>{world.root}/hooked\n")
    hook.chmod(0o755)
    team.trust('setup = "install"\ncheck = "where 2>/dev/null"\n')

    probe = world.probe("a")
    tree = Path(probe.session["worktree_path"])
    own = f"{tree}/src/app.py\n"
    assert [name for name, value in probe.env.items() if str(world.repo) in value] == ["GRAITH_REPO_PATH"]
    assert subprocess.check_output("where", env=probe.env, text=True) == own
    assert (world.root / "hooked").read_text() == own == world.gr("shell", "a", input="where\n")
    assert world.git("status", "--porcelain", cwd=tree) == ""

    world.git("clean", "-xfd", cwd=tree)
    probe.say("cleaned")
    until(lambda: shutil.which("where", path=probe.env["PATH"]))
    assert subprocess.check_output("where", env=probe.env, text=True) == own

    world.commit(tree, "src/app.py", "def broken(\n")
    assert statuses(team.merge("a")) == {"a": "check_failed"}
    world.commit(tree, "src/app.py", "mended = True\n")
    assert statuses(team.merge("a")) == {"a": "merged"}
    assert (site / "app.pth").read_text() == f"{world.repo}/src\n"

    venv.create(tree / ".venv", symlinks=True)
    said = world.gr("shell", "a", input="echo $VIRTUAL_ENV; command -v python\n")
    assert said.split() == [f"{tree}/.venv", f"{tree}/.venv/bin/python"]


def test_new_names_the_paths_that_only_the_checkout_has(world):
    activate(world, world.repo / ".venv")
    world.commit(world.repo, ".gitignore", ".venv\ntools\nkubeconfig\n")
    (world.repo / "tools").mkdir()
    (world.repo / "kubeconfig").touch()
    env = {"KUBECONFIG": f"{world.repo}/kubeconfig", "LOG": f"{world.repo}/not-yet-written"}
    env["PATH"] = f"{world.repo}/tools:{world.repo}/src:{world.env['PATH']}"
    warning = world.run("new", "a", env=env).stderr
    assert "lacks tools (in PATH), kubeconfig (in KUBECONFIG): name what it needs" in warning
    (world.repo / "tools/lint").touch()
    world.commit(world.repo, ".worktreeinclude", "tools\nkubeconfig\n")
    assert world.run("new", "b", env=env).stderr == ""


@pytest.mark.nono
def test_a_sandbox_has_the_packages_and_gains_nothing_by_links_on_its_path(world):
    world.drop_privileges()
    world.configure(SANDBOX + script_runner_config())
    activate(world, world.home / "envs/app")
    (secret := world.home / "private/notes").parent.mkdir()
    secret.touch()
    world.new("box", "--agent", "box")
    box = SandboxedSession(world, "box")
    assert box.does("install; where") == f"{box.tree}/src/app.py"
    box.does(f"mkdir -p .venv/bin; ln -s {secret} .venv/bin/notes; ln -s {secret.parent} .venv/lib")
    world.gr("restart", "box")
    assert box.can([f"cat {secret}", "where", "gr list"]) == ["where", "gr list"]
    assert f"{box.tree}/.venv/bin" in box.does("echo $PATH").split(os.pathsep)


def test_a_shared_pythons_editable_installs_do_not_lead_to_the_checkout(places, tmp_path):
    paths, checkout, workspace = places
    user, pyenv = (
        tmp_path / each / "lib/python3.12/site-packages" for each in (".local", "pyenv/versions/3")
    )
    for site in user, pyenv:
        site.mkdir(parents=True)
    (user / "app.pth").write_text(f"{checkout}/src\n/opt/other\nimport finder\n")
    (pyenv / "__editable___tool_finder.py").write_text(f"MAPPING: dict = {{'tool': '{checkout}/tool'}}\n")
    env = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/pyenv/shims:/bin", "PYTHONPATH": "/mine"}
    assert relocate(paths, workspace, env)[0]["PYTHONPATH"] == f"/mine:{workspace.path}/src:{workspace.path}"
