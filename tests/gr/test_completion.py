"""Tab, in real shells. zsh and fish are tested with tmux, since CI installs them together."""

import shutil

import pytest

AWKWARD = "x $(touch ran) it's"
SETUP = {
    "bash": (["bash", "--norc"], "source <(gr completion bash)"),
    "zsh": (["zsh", "-f"], "gr completion zsh > ~/_gr; fpath+=~; autoload compinit; compinit -u"),
    "fish": (["fish", "--no-config"], "gr completion fish | source"),
}


def offered(world, line, shell="bash"):
    env = {"_GR_COMPLETE": f"{shell}_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    return [each.removeprefix("plain,") for each in world.gr(env=env).splitlines() if each]


@pytest.mark.cold("gr")
def test_sessions_agents_and_topics_are_offered_and_no_daemon_is_started(world):
    assert offered(world, "gr attach ") == offered(world, "gr msg sub -t ") == []
    assert offered(world, "gr new a --agent p") == ["probe"]
    assert offered(world, "gr config get status.") == ["status.ttl"]
    assert not world.paths.data.exists()
    for name in "one", "other", "old", AWKWARD:
        world.new(name, "--no-repo")
    world.gr("delete", "old")
    world.gr("msg", "pub", "-t", "news", "x")
    world.gr("msg", "send", "one", "x")
    assert offered(world, "gr msg sub --topic ") == ["news"]
    assert offered(world, "gr --json m send o") == ["one", "other"]
    assert offered(world, "gr msg send one ") == []
    assert offered(world, "gr stop x", "powershell")[1] == "'x $(touch ran) it''s'"
    world.gr("daemon", "stop")
    assert (offered(world, "gr restart o"), offered(world, "gr restore ")) == (["one", "other"], ["old"])
    assert not world.daemon()["running"]


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(each, marks=pytest.mark.tmux) for each in ("zsh", "fish"))]
)
def test_a_completed_name_reaches_gr_as_it_is(world, shell):
    id = world.new(AWKWARD, "--no-repo")["id"]
    argv, setup = SETUP[shell]
    terminal = world.terminal(argv=[shutil.which(argv[0]), *argv[1:]], cols=200)
    terminal.type(f"{setup}; echo set''up\r")
    terminal.shows("setup")
    terminal.type("gr inf\tx\t\r")
    terminal.shows(id)
    assert not (world.repo / "ran").exists()
