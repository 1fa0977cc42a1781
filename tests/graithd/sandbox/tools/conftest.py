import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.graithd.sandbox.tools.mirror import Mirror

WHEELS = Path(sys.prefix, "tool-wheels")


def missing(what):
    (pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip)(f"{what} is not installed")


@pytest.fixture
def write(world):
    def write(name, text, executable=False):
        """Write a file below the person's home, and return its path."""
        (path := world.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if executable else 0o600)
        return path

    return write


@pytest.fixture
def need(world):
    def need(*programs):
        """Put programs on the person's PATH, and return the path of the first."""
        found = [shutil.which(program) or missing(program) for program in programs]
        world.env["PATH"] += "".join(f":{os.path.dirname(path)}" for path in found)
        return Path(found[0])

    return need


@pytest.fixture
def mirror(world):
    mirror = Mirror(world.root / "mirror")
    for name in "http_proxy", "https_proxy":
        world.env |= {name: mirror.proxy, name.upper(): mirror.proxy}
    world.env |= dict.fromkeys(["no_proxy", "NO_PROXY"], "127.0.0.1")
    yield mirror
    mirror.close()


@pytest.fixture
def pypi(world, mirror, write):
    """Give the person a mirror of PyPI with the wheels that `make test-tools` downloads."""
    for path in [*WHEELS.glob("*.whl")] or missing(WHEELS):
        mirror.add_wheel("/pypi", path.name, path.read_bytes())
    certificate = write("certs/pip.pem", mirror.certificate)
    write("config/pip/pip.conf", f"[global]\nindex-url = {mirror.url}/pypi\ncert = {certificate}\n")
    write("config/uv/uv.toml", f'[[index]]\nurl = "{mirror.url}/pypi"\ndefault = true\n')
    world.env["SSL_CERT_FILE"] = str(write("certs/all.pem", mirror.certificate))
    world.env["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"


@pytest.fixture
def follow_advice(world, configure):
    def follow_advice(text):
        """Run the command at the end of a line of graith's advice, as the person would."""
        (line,) = (line for line in text.splitlines() if "gr config set" in line)
        argv = [*world.wrapper, "sh", "-c", line.rpartition(": ")[2]]
        subprocess.run(argv, env=world.env, cwd=world.repo, stdin=subprocess.DEVNULL, check=True)

    return follow_advice


@pytest.fixture
def account(world, level):
    """Give the person an account whose home is the world's, since ssh and Java look there and not at HOME."""
    if sys.platform != "linux":
        pytest.skip("only Linux can replace /etc/passwd for one process")
    (passwd := world.root / "passwd").write_text(f"tester:x:1000:1000::{world.home}:/bin/sh\n")
    forbid = "echo 0 >/proc/sys/user/max_user_namespaces" if level == "partial" else "true"
    script = f'mount --bind {passwd} /etc/passwd && {forbid} && exec setpriv --inh-caps=-all "$@"'
    user = "unshare", "--user", "--mount", "--map-user=1000", "--map-group=1000", "--keep-caps"
    world.wrapper = (*user, "sh", "-c", script, "sh")
