"""Someone who pushes from their sessions is told in one line how to go on doing so, and that line works."""

import getpass

import pytest

from tests.graithd.sandbox.tools.mirror import TOKEN, USER
from tests.support.box import SandboxedSession
from tests.support.sshd import Sshd

pytestmark = [pytest.mark.tools, pytest.mark.nono]


def check_push(world, follow_advice, remote, secret):
    told = world.run("new", "box", "--agent", "box", "--background").stderr
    box, push = SandboxedSession(world, "box"), "git push origin HEAD:refs/heads/work"
    code, output = box.run(push)
    assert code and told.partition("A sandbox")[2].splitlines()[0] in output
    assert not box.can([f"cat {secret}"])
    assert "gr config set" not in world.run("new", "next", "--agent", "box", "--background").stderr

    follow_advice(told)
    assert "graith:" not in box.does(push)
    assert world.git("rev-parse", "work", cwd=remote) == world.git("rev-parse", "HEAD")
    assert not box.can([f"cat {secret}"])
    return box


def test_over_ssh(world, level, account, follow_advice, need, write):
    need("ssh", "ssh-agent")
    world.git("clone", "--bare", ".", remote := world.root / "app.git")
    sshd = Sshd(world)
    try:
        for name in "user", "user.pub", "known_hosts":
            write(f".ssh/{name}", (sshd.folder / name).read_text())
        host = (sshd.folder / "config").read_text().replace(str(sshd.folder), "~/.ssh")
        port = host.partition("Port ")[2].split()[0]
        write(".ssh/config", "Include ~/.ssh/hosts/*\n")
        write(".ssh/hosts/far", host.replace("Host far", "Host 127.0.0.1").replace("IdentityAgent none", ""))
        world.git("remote", "add", "origin", f"ssh://{getpass.getuser()}@127.0.0.1:{port}{remote}")
        check_push(world, follow_advice, remote, world.home / ".ssh/user")
    finally:
        sshd.close()


@pytest.mark.parametrize("login", ["store", "gh", "url"])
def test_over_https(world, level, follow_advice, mirror, need, write, login):
    world.git("clone", "--bare", ".", remote := mirror.folder / "app.git")
    url = mirror.url_with_login if login == "url" else mirror.url
    world.git("remote", "add", "origin", f"{url}/git/app.git")
    world.git("config", "--global", "http.sslCAInfo", write("certs/git.pem", mirror.certificate))
    secret = world.repo / ".git/config" if login == "url" else world.home / ".git-credentials"
    if login == "store":
        write(".git-credentials", f"{mirror.url_with_login}\nhttps://a:another@elsewhere.example\n")
        world.git("config", "--global", "credential.helper", "store")
    elif login == "gh":
        secret = write("config/gh/hosts.yml", f'"{mirror.host}":\n  user: {USER}\n  oauth_token: {TOKEN}\n')
        write("config/gh/config.yml", 'version: "1"\n')
        for helper in "", f"!{need('gh')} auth git-credential":
            world.git("config", "--global", "--add", f"credential.{mirror.url}.helper", helper)
    box = check_push(world, follow_advice, remote, secret)
    assert not box.can(["echo url=https://elsewhere.example | GIT_TERMINAL_PROMPT=0 git credential fill"])
