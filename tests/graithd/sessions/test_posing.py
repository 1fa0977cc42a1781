"""A session cannot pass for the person, by its name or by attaching."""

import json

import pytest

from graithd.sessions.rename import check_name
from protocol.errors import GraithError
from tests.support.puppet import Probe


def test_names_that_look_reserved_are_refused():
    for name in (
        *("human", "Human", "GRAITH", "human\u200b", "hu\u00adman", "human\u3164", "human\ufe0f", "(human)"),
        *("hum\u0430n", "ｈｕｍａｎ", "ʜᴜᴍᴀɴ", "𝐡𝐮𝐦𝐚𝐧", "hurnan", "gra1th", "humán", "\u04bb\u057dman"),
    ):
        with pytest.raises(GraithError):
            check_name(name)
    for name in "humans", "graith-docs", "graith-1", "woman", "привет", "修复登录页":
        check_name(name)


def test_a_stored_name_still_opens_and_only_the_persons_messages_are_marked(world):
    world.probe("old")
    world.gr("daemon", "stop")
    state = world.paths.state
    state.write_text(state.read_text().replace('"old"', json.dumps("Human")))
    world.gr("delete", "Human")
    world.gr("restore", "Human")
    session = world.info("Human")
    (world.root / "probes" / session["id"] / "launch").unlink()
    world.gr("restart", "Human")
    world.gr("msg", "pub", "-t", "t", "a", env=Probe(world, session).env)
    world.gr("msg", "pub", "-t", "t", "b")
    posts = world.lines("msg", "sub", "-t", "t")
    assert [(each["sender_name"], each["is_the_person"]) for each in posts] == [
        (session["id"], False),
        ("human", True),
    ]
    assert ["[person]" in line for line in world.gr("msg", "sub", "-t", "t").splitlines()] == [False, True]


def test_an_agents_attach_only_watches(world):
    parent, child = world.probe("parent"), world.probe("child")
    terminal = world.terminal("attach", "child", env=parent.env)
    child.say("visible")
    terminal.shows("visible")
    terminal.type("!env\r")
    terminal.press("d")
    terminal.wait()
    world.gr("type", "child", "x")
    child.hears(b"x\r")
