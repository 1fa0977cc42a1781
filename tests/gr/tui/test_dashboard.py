"""The dashboard, through Textual's pilot, on a real daemon."""

import asyncio
import contextlib
import os
import re
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gr.client.local import LocalConnector
from gr.tables.ordering import PickerView, arrange
from gr.tui.app import ScreenApp
from gr.tui.dashboard import Dashboard
from gr.tui.fleet_model import FleetModel
from protocol.messages.sessions import Session
from tests.support.puppet import hook_output
from tests.support.world import script_agent

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class PilotScreen:
    def __init__(self, pilot):
        self.press = pilot.press
        self._app = pilot.app

    @property
    def strips(self):
        return self._app.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.strips)

    def line_of(self, text):
        return next((y for y, line in enumerate(self.text.splitlines()) if text in line), None)

    async def until(self, condition):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(20):
                while not condition():
                    await asyncio.sleep(0.02)
        assert condition(), self.text

    async def shows(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts))


@contextlib.asynccontextmanager
async def dashboard(world, size=(80, 24)):
    world.gr("daemon", "start")
    with mock.patch.dict(os.environ, world.env, clear=True), contextlib.chdir(world.repo):
        async with ScreenApp(Dashboard(FleetModel(LocalConnector(print)))).run_test(size=size) as pilot:
            yield PilotScreen(pilot)


async def test_a_refused_prompt_does_not_offer_a_flag_that_the_screen_lacks(world):
    world.probe().ask()
    assert "--force" in world.refused("type", "probe", "go")["hint"]
    async with dashboard(world, size=(120, 24)) as screen:
        await screen.shows("! approval")
        await screen.press("i", *"go", "enter")
        await screen.shows("probe has a dialog open: attach to it")
        assert "--force" not in screen.text


async def test_create_prompt_message_and_approve_without_leaving(world):
    probe = world.probe()
    async with dashboard(world) as screen:
        await screen.press("c", *"made", "enter")
        await screen.shows("> made", "Started made.")
        await screen.press("k", "i", *"go", "enter")
        await screen.shows("Prompted probe.")
        probe.hears(b"go\r")
        await screen.press("m", *"hello", "enter")
        await screen.shows("human → probe  hello")
        hook = probe.ask()
        await screen.shows("! approval", "Bash: make deploy")
        await screen.press("y")
        await screen.shows("y allow")
        await screen.press("y")
        await screen.shows("Allowed Bash for probe.")
        assert hook_output(hook)["decision"] == {"behavior": "allow"}


async def test_second_press_does_not_answer_the_next_approval(world):
    probe = world.probe()
    probe.ask("first")
    probe.ask("second")
    async with dashboard(world) as screen:
        await screen.press("y")
        await screen.shows("y allow")
        with mock.patch("gr.tui.approvals.ALLOW_DELAY", 600):
            await screen.press("y")
            await screen.shows("Allowed Bash")
            await screen.press("y", "q", "y", "y", "q")
            await screen.until(lambda: "asks for" not in screen.text)
    assert [approval["detail"] for approval in world.approvals()] == ["second"]


async def test_wide_dashboard_has_the_load_the_messages_and_a_coloured_preview(world):
    world.configure(script_agent("busy", r"printf '\033[31m[b]red'; sh -c 'while :; do :; done'; true"))
    world.new("busy", "--agent", "busy")
    world.gr("msg", "pub", "-t", "news", "[b]from before\x1b[2J")
    world.gr("daemon", "restart")
    async with dashboard(world, (200, 50)) as screen:
        await screen.shows("tester/graith/busy-", "MEM", "human → #news", "[b]from before␛[2J", "[b]red")
        (red,) = (part for part in screen.strips[screen.line_of("[b]red")] if "[b]red" in part.text)
        assert red.style.color.number == 1
        await screen.until(lambda: re.search(r"CPU [1-9]\d+%", screen.text))
        world.gr("type", "busy", "echoed")
        await screen.shows("echoed")
        await screen.until(lambda: re.search("·[▁▂]", screen.text))


async def test_cursor_stays_on_its_session_and_its_line(world):
    for n in range(16):
        world.new(f"s{n:02}", "--no-repo")
    async with dashboard(world) as screen:
        await screen.press("G", "k", "k", "k")
        await screen.shows("> s12")
        line = screen.line_of("> s12")
        world.new("above")
        await screen.shows("17 sessions")
        await screen.until(lambda: screen.line_of("> s12") == line)
        world.gr("delete", "s12")
        await screen.shows("> s13")


async def test_session_leaves_a_view_only_once_the_cursor_has_left_it(world):
    first, second = world.probe("first"), world.probe("second")
    for probe in second, first:
        probe.report("blocked")
        probe.reaches("question")
    async with dashboard(world) as screen:
        await screen.press("l", "g")
        await screen.shows("> second")
        second.report("working")
        await screen.shows("[Needs Attention 1]", "> second")
        await screen.press("k")
        await screen.until(lambda: "> first" in screen.text and "second" not in screen.text)


async def test_empty_screens_say_what_to_do(world):
    async with dashboard(world) as screen:
        await screen.shows("Press c to create one")
        await screen.press("enter", "x", "j", "r", "o")
        world.new("one")
        await screen.shows("> one")
        await screen.press("right")
        await screen.shows("Nothing needs you")
        await screen.press("left", "slash", *"xq")
        await screen.shows("Esc clears the filter")
        await screen.press("escape")
        await screen.shows("> one")


@st.composite
def fleets(draw):
    sessions, start = [], datetime(2026, 1, 1, tzinfo=UTC)
    for n in range(draw(st.integers(0, 12))):
        repo = draw(st.sampled_from([None, "/a/app", "/b/app", "/web"]))
        session = Session(
            id=str(n), name=str(n), agent="a", worktree_path="/", status="running", created_at=start
        )
        session.created_at += timedelta(minutes=n)
        session.state_since = start + timedelta(minutes=draw(st.integers(0, 99)))
        session.repo_path, session.repo_name = repo, repo and repo[-3:]
        session.parent_id = draw(st.sampled_from([None, "deleted", *(each.id for each in sessions)]))
        sessions.append(session)
    return draw(st.permutations(sessions))


@given(fleets())
def test_views_order_any_fleet(sessions):
    entries = arrange(PickerView.ALL, sessions)
    assert sorted(entry.session.id for entry in entries) == sorted(session.id for session in sessions)
    for at, (session, depth, _) in enumerate(entries):
        above = [entry.session.id for entry in entries[:at] if entry.depth == depth - 1]
        assert above[-1] == session.parent_id if depth else session.parent_id in (None, "deleted")
    headings = [entry.session.repo_path for entry in entries if entry.starts_group]
    assert len(headings) == len(set(headings)) == len({e.session.repo_path for e in entries if not e.depth})
    since = [entry.session.state_since for entry in arrange(PickerView.ATTENTION, sessions)]
    assert since == sorted(since)
    assert [int(entry.session.id) for entry in arrange(PickerView.ACTIVE, sessions)] == [
        *range(len(sessions))
    ][::-1]
