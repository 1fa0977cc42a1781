"""Installs graith in each supported way, outside the checkout, and runs it."""

import os
import shutil
import sys
import tarfile
import zipfile

import pytest

from protocol import __version__
from tests.support.installed import CHECKOUT, call, runs_sessions
from tests.support.waiting import alive
from tests.support.world import BIN

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]

PACKAGES = "gr/", "graithd/", "protocol/"
JUNK = "gr/__pycache__/a.pyc", ".venv/a", ".agents/a", ".mypy_cache/a", "dist/a", "notes.txt", ".env"


@pytest.fixture(scope="module")
def files():
    listed = call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).splitlines()
    return {name for name in listed if (CHECKOUT / name).exists()}


@pytest.fixture(scope="module")
def copy(tmp_path_factory, files):
    """Return a committed copy of the working tree, with the untracked junk that gathers in a checkout."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in *files, *JUNK:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
    for name in files:
        shutil.copy(CHECKOUT / name, copy / name)
    env = {"PATH": os.environ["PATH"], "HOME": str(copy)}
    git = "git", "-c", "user.name=Tester", "-c", "user.email=tester@example.com"
    for command in ["init"], ["add", "."], ["commit", "-m", "All"]:
        call(*git, *command, cwd=copy, env=env)
    for name in JUNK:
        (copy / name).touch()
    return copy


@pytest.fixture(scope="module")
def sources(tmp_path_factory, copy):
    """Return the wheel, the sdist and the git URL to install from. The wheel is built from the sdist."""
    built = tmp_path_factory.mktemp("built")
    call(BIN / "uv", "build", "--python", sys.executable, "--out-dir", built, copy)
    return {
        "wheel": built / f"graith-{__version__}-py3-none-any.whl",
        "sdist": built / f"graith-{__version__}.tar.gz",
        "git": f"git+{copy.as_uri()}",
    }


def test_wheel_holds_every_file_of_the_packages_and_the_licence(sources, files):
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        held = set(wheel.namelist())
    about = {name for name in held if name.startswith(f"graith-{__version__}.dist-info/")}
    assert held - about == {name for name in files if name.startswith(PACKAGES)}
    assert f"graith-{__version__}.dist-info/licenses/LICENSE" in about


def test_sdist_holds_the_source_and_no_junk(sources, files):
    with tarfile.open(sources["sdist"]) as sdist:
        held = {name.partition("/")[2] for name in sdist.getnames()}
    assert held - files == {"PKG-INFO"}
    assert {name for name in files - held if name.startswith((*PACKAGES, "packaging/", "tests/"))} == set()


def with_pip(source, folder):
    call(sys.executable, "-m", "venv", folder)
    call(folder / "bin/pip", "install", "--no-compile", source, cwd=folder)


def with_pipx(source, folder):
    places = {"PIPX_HOME": "pipx", "PIPX_BIN_DIR": "bin", "PIPX_MAN_DIR": "man"}
    env = os.environ | {name: str(folder / place) for name, place in places.items()}
    env["PIPX_DEFAULT_BACKEND"] = "pip"  # Otherwise pipx would find uv, and use that.
    options = "--python", sys.executable, "--pip-args=--no-compile"
    call(BIN / "pipx", "install", *options, source, env=env, cwd=folder)


def with_uv(source, folder):
    env = os.environ | {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    call(BIN / "uv", "tool", "install", "--python", sys.executable, source, env=env, cwd=folder)


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
@pytest.mark.parametrize("install", [with_pip, with_pipx, with_uv], ids=["pip", "pipx", "uv"])
def test_installs_and_runs_a_session(world, sources, install, source):
    (folder := world.root / "installed").mkdir()
    install(sources[source], folder)
    for program in "graith", "graithd":
        assert call(folder / "bin" / program, "--version", cwd=folder) == f"{program} {__version__}\n"
    world.use_installed(folder / "bin")
    runs_sessions(world)


def test_make_install_upgrades_under_running_agents_and_uninstalls(world, copy):
    prefix = world.root / "my prefix"
    make = "make", "-C", copy, f"PYTHON={sys.executable}", f"PREFIX={prefix}"
    call(*make, "install")
    world.use_installed(prefix / "bin")
    agent = world.new("old")["pid"]
    assert not [*prefix.rglob("site-packages/nats")]
    call(*make, "install", "EXTRAS=nats documents")
    assert [*prefix.rglob("site-packages/nats")] and [*prefix.rglob("site-packages/pypdf")]
    world.gr("daemon", "restart")
    assert (world.info("old")["pid"], alive(agent)) == (agent, True)
    runs_sessions(world)
    call(*make, "uninstall")
    assert [path for path in prefix.rglob("*") if not path.is_dir()] == []
