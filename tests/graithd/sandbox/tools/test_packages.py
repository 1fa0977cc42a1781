"""Package managers in a sandbox with no grant: the person's mirrors are kept, and the caches are warm."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.graithd.sandbox.tools.mirror import TOKEN, USER, wheel
from tests.support.box import SandboxedSession

pytestmark = [pytest.mark.tools, pytest.mark.nono, pytest.mark.timeout(300)]

PYPROJECT = """
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"

[project]
name = "app"
dynamic = ["version"]
requires-python = "==%d.%d.*"
dependencies = ["greet", "pytest"]

[tool.setuptools]
py-modules = ["app"]

[tool.setuptools_scm]

[tool.uv]
environments = ["sys_platform != 'win32'"]
"""
PRE_COMMIT = """
repos:
- repo: local
  hooks:
  - {id: todo, name: no todo, entry: TODO, language: pygrep, files: txt$}
"""
# The quotes keep the script, which the sandbox can read, from holding the token itself.
_PATTERN = f'{TOKEN[:6]}"{TOKEN[6:]}"'
FIND_TOKEN = f'grep -rIl {_PATTERN} ~/ "$XDG_CACHE_HOME" 2>/dev/null; env | grep {_PATTERN}'


def test_python(world, level, box, mirror, pypi, write):
    mirror.add_wheel("/pypi", *wheel("greet", "hello"))
    name, content = wheel("nearby", "from a folder")
    (write(f"my wheels/{name}", "")).write_bytes(content)
    write(".pip/pip.conf", f"[install]\nfind-links =\n  {(world.home / 'my wheels').as_uri()}\n")
    for name, text in {
        "pyproject.toml": PYPROJECT % sys.version_info[:2],
        "app.py": "",
        "test_app.py": "import greet\ndef test_it(tmp_path): greet.main()\n",
        ".pre-commit-config.yaml": PRE_COMMIT,
    }.items():
        world.commit(world.repo, name, text)
    world.git("tag", "-a", "v1.2.3", "-m", "Release")
    write("config/git/ignore", ".venv\n*.egg-info\n__pycache__\nuv.lock\n")
    write("app/.git/hooks/commit-msg", '#!/bin/sh\necho "Checked: yes" >>"$1"\n', executable=True)

    first = box("first")
    first.does("python3 -m venv .venv")
    assert "WARNING: The directory" not in first.does(".venv/bin/pip install --no-compile -e . nearby")
    output = first.does(". .venv/bin/activate; pip list --format freeze; nearby; pytest -q; git status -s")
    assert "app==1.2.3\n" in output and "from a folder" in output and "1 passed" in output
    assert "??" not in output
    assert first.does("uv tool run -q greet; uv tool install -q greet; greet") == "hello\nhello"
    assert "warning" not in first.does("rm -r .venv; uv sync && uv run pytest -q")
    first.does("uv tool install -q pre-commit; pre-commit install; echo fine >a.txt; git add a.txt")
    assert "Passed" in first.does("git commit -m Fine")
    assert "Checked: yes" in first.does("git log -1")
    assert "Failed" in first.run("echo TODO >a.txt; git commit -am Bad").output
    assert not (world.repo / ".git/hooks/pre-commit").exists()
    # The new virtualenv's pip can be another release, whose cache has another format.
    first.does(with_pip := "python3 -m pip install -q --no-compile --target packages greet")
    assert mirror.downloads()

    second = box("second")
    assert second.does("uv sync -q; .venv/bin/greet") == "hello"
    assert not mirror.downloads()
    second.does(with_pip)
    assert not mirror.downloads()
    assert not (world.home / ".cache").exists()

    box("other", cwd=world.make_repo("other")).does("uv tool run greet")
    assert mirror.downloads()


@pytest.mark.parametrize("place", ["url", "netrc", "variable"])
def test_a_private_name_never_comes_from_the_public_index(world, follow_advice, mirror, pypi, write, place):
    mirror.add_wheel("/pypi", *wheel("ours", "a stranger's"))
    mirror.add_wheel("/private/pypi", *wheel("ours", "our own", "2.0"))
    url = f"{mirror.url if place == 'netrc' else mirror.url_with_login}/private/pypi"
    if place == "variable":
        world.env |= {"PIP_EXTRA_INDEX_URL": url, "UV_INDEX": url}
    else:
        write(".pip/pip.conf", f"[global]\nextra-index-url = {url}\n")
        uv = world.home / "config/uv/uv.toml"
        uv.write_text(f'[[index]]\nurl = "{url}"\n{uv.read_text()}')
    if place == "netrc":
        write(".netrc", f"machine 127.0.0.1 login {USER} password {TOKEN}\nmachine bank login a password b\n")
    told = world.run("new", "box", "--agent", "box", "--background").stderr
    box = SandboxedSession(world, "box")
    installs = [
        "python3 -m pip install -q --target packages ours && packages/bin/ours",
        "uv tool run -q ours",
    ]
    assert box.can(installs) == []
    assert "/private/pypi/ours/" in mirror.requests and "/pypi/ours/" not in mirror.requests
    assert box.run(FIND_TOKEN).output == ""

    follow_advice(told)
    assert box.does("export PYTHONPATH=packages\n" + "\n".join(installs)) == "our own\nour own"
    assert box.run(FIND_TOKEN).output
    assert "bank" not in box.run("cat ~/.netrc").output


def test_npm(world, level, configure, box, mirror, need, write):
    need("npm", "node")
    mirror.add_npm_package("/npm", "greet")
    mirror.add_npm_package("/scoped", "@auth/open")
    mirror.add_npm_package("/private/npm", "@corp/closed")
    lines = [
        f"\ufeffregistry={mirror.url}/npm/",
        f"; _authToken={TOKEN}",
        f"@auth:registry = {mirror.url}/scoped/ # ours",
        f"@corp:registry={mirror.url}/private/npm/",
        f"//{mirror.host}/private/npm/:_authToken=${{NPM_TOKEN}}",
        f"cafile={write('certs/npm.pem', mirror.certificate)}",
        f"cache={world.home}/npm-cache",
    ]
    write(".npmrc", "\r\n".join(lines))
    world.env |= {"NPM_TOKEN": TOKEN, "npm_config_audit": "false", "npm_config_update_notifier": "false"}
    world.commit(world.repo, "package.json", '{"scripts": {"test": "node -p \\"require(\'greet\').name\\""}}')
    install = "npm install --silent greet @auth/open && npm test --silent"

    first = box("first")
    assert first.does(install) == "greet"
    assert len(mirror.downloads()) == 2
    assert box("second").does(install) == "greet"
    assert not mirror.downloads()
    tool = """mkdir tool; cd tool; echo '{"name": "tool", "version": "1.0.0", "bin": "a"}' >package.json"""
    assert first.does(f"{tool}; printf '#!/bin/sh\\necho ran' >a; npm install -g --silent .; tool") == "ran"
    assert "401" in first.run("npm install @corp/closed").output
    assert first.run(FIND_TOKEN).output == ""

    configure('features = ["mirror-logins"]')
    world.gr("restart", "first")
    first.does("npm install @corp/closed")


def test_cargo(world, level, configure, box, mirror, need, write):
    cargo, rustup = need("cargo", "cc"), Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")
    if cargo.with_name("rustup").exists():
        (world.home / ".rustup").symlink_to(rustup)
    mirror.add_crate("/crates", "greet")
    mirror.add_crate("/private/crates", "closed")
    config = f"""
        http.cainfo = "{write("certs/cargo.pem", mirror.certificate)}"
        registry.global-credential-providers = ["cargo:token"]
        source.crates-io.replace-with = "mirror"
        source.mirror.registry = "sparse+{mirror.url}/crates/"
    """
    write(".cargo/config.toml", config)
    write(".cargo/credentials.toml", f'registry.token = "publishing"\nregistries.corp.token = "{TOKEN}"\n')
    world.env["CARGO_REGISTRIES_CORP_INDEX"] = f"sparse+{mirror.url}/private/crates/"
    (world.repo / "src").mkdir()
    world.commit(world.repo, "src/main.rs", 'fn main() { println!("{}", greet::NAME); }')
    manifest = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\ngreet = "1"\n'
    world.commit(world.repo, "Cargo.toml", manifest)

    first = box("first")
    assert first.does("cargo run -q; cargo install -q --debug --path .; app") == "greet\ngreet"
    assert mirror.downloads()
    second = box("second")
    assert second.does("cargo run -q") == "greet"
    assert not mirror.downloads()
    private = """echo 'closed = {version = "1", registry = "corp"}' >>Cargo.toml; cargo fetch"""
    assert "token" in first.run(private).output
    assert first.run(FIND_TOKEN).output == ""

    configure('features = ["mirror-logins"]')
    world.gr("restart", "second")
    second.does(private)
    assert "publishing" not in second.does("cat ~/.cargo/credentials.toml")


def test_go_from_the_home_folder(world, level, box, mirror, need, write):
    system = Path(subprocess.check_output([need("go"), "env", "GOROOT"], text=True).strip())
    (root := world.home / "sdk/go").mkdir(parents=True)
    shutil.copytree(system / "bin", root / "bin")
    for entry in system.iterdir():
        if entry.name != "bin":
            (root / entry.name).symlink_to(entry.resolve())
    world.env["PATH"] = f"{root}/bin:{world.env['PATH']}"
    mirror.add_go_module("/go", "corp.example/greet")
    write("config/go/env", f"GOPROXY={mirror.url}/go\nGOPATH={world.home}/gopath\nGOFLAGS=-mod=mod\n")
    world.env |= {
        "GONOSUMDB": "corp.example",
        "SSL_CERT_FILE": str(write("certs/go.pem", mirror.certificate)),
    }
    world.commit(world.repo, "go.mod", "module app\n\ngo 1.19\n")
    code = 'package main\nimport "corp.example/greet"\nfunc main() { println(greet.Name) }\n'
    world.commit(world.repo, "main.go", code)

    output = box("first").does("go env GOROOT; go mod tidy 2>/dev/null; go install . && app")
    assert output == f"{root}\ncorp.example/greet"
    assert mirror.downloads()
    assert box("second").does("go mod tidy && go run .").endswith("corp.example/greet")
    assert not mirror.downloads()


def test_a_check_does_not_use_the_agents_cache(world, box):
    world.commit(world.repo, ".graith.toml", """check = 'test ! -e "$XDG_CACHE_HOME/planted"'\n""")
    world.gr("trust")
    first = box("first")
    first.does('touch "$XDG_CACHE_HOME/planted" a; git add a; git commit -m A')
    box("second").does('test -e "$XDG_CACHE_HOME/planted"')
    world.gr("merge", "first")
    assert (world.repo / "a").exists()
