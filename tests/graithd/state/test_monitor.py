"""The state machine in `Monitor`, with a real screen model, a simulated clock, and no daemon or agent."""

import asyncio
import io
from types import SimpleNamespace

import pytest

from graithd.agents.catalog import ADAPTERS
from graithd.state.agent_status import monitor as monitor_module
from graithd.state.agent_status.monitor import (
    DIALOG_GRACE,
    FIRST_TURN_TIMEOUT,
    SCREEN_READ_DELAY,
    TYPING_PAUSE,
    AgentTraits,
    Monitor,
)
from graithd.terminal.console import Console
from protocol.config.schema import DetectionRule, TerminalConfig
from protocol.messages.hooks import Hook, HookReply

pytestmark = pytest.mark.anyio

RULES = [
    DetectionRule(state="active", title="^busy"),
    DetectionRule(state="ready", title="^idle"),
    DetectionRule(state="approval", screen=r"^Run (?P<detail>.*)\?\Z"),
    DetectionRule(state="question", screen=r"^Choose one\Z"),
    DetectionRule(state="active", screen=r"^Working\Z"),
    DetectionRule(state="ready", screen="^> ‸", empty_prompt=True),
    DetectionRule(state="ready", screen="^> "),
]
WITH_RULES = AgentTraits(RULES)


class RecordingReporter:
    def __init__(self):
        self.statuses = []
        self.approvals = []

    def changed(self):
        pass

    def status_changed(self, status, finished, attached):
        self.statuses.append("finished" if finished else status)

    def asked(self, ask):
        self.approvals.append(("asked", ask.detail))

    def answered(self, ask, outcome):
        self.approvals.append((outcome, ask.detail))


class FakeAgent:
    """Plays an agent and its terminal to a monitor."""

    def __init__(self, folder, screen):
        self.now = 1000.0
        self.file = folder / "activity.json"
        self.pty = SimpleNamespace(foreground=1, input=io.BytesIO())
        self.console = SimpleNamespace(screen=screen, pty=self.pty, viewers=[], last_output_at=None)

    def start(self, traits=None, launch="first", prompted=False):
        """Make a new monitor, as each daemon does, from whatever the activity file holds."""
        self.reporter = RecordingReporter()
        self.monitor = Monitor(self.console, self.file, self.reporter)
        self.monitor.begin(launch, traits or AgentTraits(), prompted)
        return self.monitor

    async def wait(self, seconds):
        """Advance the clock, and run the timers that have become due."""
        self.now += seconds
        for _ in range(3):
            await asyncio.sleep(0)

    def write(self, text):
        self.monitor.on_output(text.encode())
        self.console.screen.feed(text.encode())
        self.console.last_output_at = self.now

    async def show(self, text):
        self.write(f"\x1b[2J\x1b[H{text}")
        await self.wait(SCREEN_READ_DELAY)

    def report(self, fields):
        self.write(f"\x1b]7501;{fields}\a")

    def hook(self, event, **fields):
        return self.monitor.on_hook(Hook(event=event, **fields))

    def ask(self, command="make", **fields):
        return self.hook("PermissionRequest", tool="Bash", detail=command, **fields)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def agent(tmp_path):
    console = Console(tmp_path, TerminalConfig(), lambda: None)
    agent = FakeAgent(tmp_path, console.recording.screen)
    with pytest.MonkeyPatch.context() as patch:
        clock = SimpleNamespace(time=lambda: agent.now, monotonic=lambda: agent.now)
        patch.setattr(monitor_module, "time", clock)
        patch.setattr(asyncio.get_running_loop(), "time", clock.monotonic)
        yield agent
    console.close()


# Transitions


async def test_a_turn_is_reported_once_at_each_change_and_its_time_is_counted(agent):
    monitor = agent.start()
    assert (monitor.status, monitor.tells_state) == ("unknown", False)
    agent.hook("UserPromptSubmit")
    agent.hook("PreToolUse", tool="Bash")
    await agent.wait(30)
    assert (monitor.is_busy, monitor.activity.seen.tool, monitor.worked) == (True, "Bash", 30)
    agent.hook("Stop")
    await agent.wait(30)
    assert (monitor.is_busy, monitor.activity.seen.tool, monitor.worked) == (False, "", 30)
    agent.hook("UserPromptSubmit")
    agent.hook("StopFailure")
    assert agent.reporter.statuses == ["active", "finished", "active", "error"]


async def test_a_prompt_at_the_start_is_not_a_finished_turn(agent):
    monitor = agent.start(WITH_RULES)
    await agent.show("> ")
    assert (agent.reporter.statuses, monitor.activity.unseen) == (["ready"], False)


@pytest.mark.parametrize("attached", [False, True])
async def test_a_result_is_unseen_only_if_nobody_was_attached(agent, attached):
    monitor = agent.start()
    agent.console.viewers = ["viewer"] if attached else []
    agent.hook("UserPromptSubmit")
    agent.hook("Stop")
    assert monitor.activity.unseen is not attached
    monitor.mark_seen()
    assert not monitor.activity.unseen


async def test_a_subagent_does_not_end_the_turn(agent):
    monitor = agent.start()
    agent.hook("UserPromptSubmit")
    agent.hook("Stop", subagent=True)
    assert monitor.status == "active"


async def test_each_signal_gives_way_to_a_more_trusted_one(agent):
    monitor, verdicts = agent.start(WITH_RULES), []
    await agent.show("> ")
    for send in (
        lambda: None,
        lambda: agent.write("\x1b]2;busy\a"),
        lambda: agent.hook("Stop"),
        lambda: agent.report("state=working"),
        agent.ask,
    ):
        send()
        verdicts.append((monitor.signals()[0].source, monitor.status))
    assert verdicts == [
        *(("screen", "ready"), ("title", "active"), ("hook", "ready")),
        *(("osc7501", "active"), ("approval", "approval")),
    ]


async def test_the_screen_corrects_a_missed_dialog_and_an_idle_title(agent):
    monitor = agent.start(WITH_RULES)
    agent.write("\x1b]2;idle\a")
    await agent.show("Working")
    assert monitor.status == "active"
    agent.hook("Stop")
    await agent.show("Choose one")
    assert (monitor.status, monitor.dialog_open, monitor.at_empty_prompt) == ("question", True, False)


async def test_a_query_for_status_reports_is_answered(agent):
    agent.start()
    agent.report("?")
    assert agent.pty.input.getvalue() == b"\x1b]7501;?\a"


async def test_the_end_of_a_launch_closes_approvals_and_keeps_the_time_worked(agent):
    monitor = agent.start()
    agent.hook("UserPromptSubmit")
    await agent.wait(5)
    reply = agent.ask().hook
    await agent.wait(60)
    monitor.end(unseen=True)
    assert (monitor.status, monitor.worked, monitor.activity.unseen) == ("unknown", 5, True)
    assert (monitor.approvals.open, reply.result()) == ([], HookReply())


# When it is safe to type


async def test_a_prompt_is_empty_only_on_the_screens_evidence(agent):
    monitor = agent.start(WITH_RULES)
    agent.hook("Stop")
    for screen, is_empty in ("> ", True), ("> half a", False), ("Something unknown", False):
        await agent.show(screen)
        assert (monitor.status, monitor.at_empty_prompt) == ("ready", is_empty)


async def test_a_dialog_counts_before_the_next_look_at_the_screen_is_due(agent):
    monitor = agent.start(WITH_RULES)
    await agent.show("> ")
    agent.write("\x1b[2J\x1b[HRun make?")
    assert not monitor.at_empty_prompt


async def test_without_rules_any_key_since_enter_is_a_draft(agent):
    monitor = agent.start()
    agent.hook("Stop")
    monitor.on_keys(b"a", by_person=True)
    await agent.wait(TYPING_PAUSE)
    assert monitor.has_draft and not monitor.at_empty_prompt
    monitor.on_keys(b"\r", by_person=True)
    assert not monitor.has_draft and not monitor.at_empty_prompt
    await agent.wait(TYPING_PAUSE)
    assert monitor.at_empty_prompt


async def test_a_shell_is_never_at_an_empty_prompt(agent):
    monitor = agent.start(AgentTraits(is_shell=True))
    agent.report("state=idle")
    assert (monitor.status, monitor.at_empty_prompt) == ("ready", False)


async def test_a_cli_that_starts_slowly_takes_input_once_its_screen_is_still(agent):
    monitor = agent.start(AgentTraits(RULES, gemini := ADAPTERS["gemini"]))
    await agent.show("> ")
    assert not monitor.takes_input and not monitor.at_empty_prompt
    await agent.wait(gemini.warm_up)
    assert monitor.takes_input and monitor.at_empty_prompt


# Approvals


async def test_a_hook_waits_until_it_is_answered(agent):
    monitor = agent.start()
    reply = (ask := agent.ask()).hook
    assert (monitor.status, reply.done()) == ("approval", False)
    monitor.approvals.release_hook(ask, HookReply("allow"))
    monitor.approvals.close([ask], "allowed")
    monitor.update()
    assert (monitor.status, reply.result().decision) == ("active", "allow")
    assert agent.reporter.approvals == [("asked", "make"), ("allowed", "make")]


async def test_a_call_that_ran_closes_its_own_approval_and_the_turns_end_closes_all(agent):
    monitor = agent.start()
    first, second = agent.ask("one").hook, agent.ask("two").hook
    agent.hook("PostToolUse", tool="Bash", detail="one")
    assert (first.result().decision, second.done(), monitor.status) == (None, False, "approval")
    agent.hook("Stop")
    assert (second.result().decision, monitor.status) == (None, "ready")
    assert agent.reporter.approvals[2:] == [("elsewhere", "one"), ("elsewhere", "two")]


async def test_an_agent_cannot_choose_or_repeat_an_approvals_id(agent):
    agent.start()
    first, repeated = agent.ask(id="b").id, agent.ask("other", id="b").id
    assert len({"b", first, repeated}) == 3
    agent.start()  # The hook asks the next daemon again, and the id that the user saw must still work.
    assert agent.ask(id="b").id == first
    agent.start(launch="another")
    assert agent.ask(id="b").id != first


async def test_a_question_is_not_listed_as_an_approval(agent):
    monitor = agent.start()
    assert agent.hook("PermissionRequest", tool="AskUserQuestion") is None
    assert (monitor.status, monitor.approvals.open) == ("question", [])


async def test_an_attach_releases_only_the_hooks_that_hide_their_dialog(agent):
    monitor = agent.start(AgentTraits(adapter=ADAPTERS["claude"]))
    shown, hidden = agent.ask("one").hook, agent.ask("two", subagent=True).hook
    monitor.approvals.reveal_hidden_dialogs()
    assert (shown.done(), hidden.done(), len(monitor.approvals.open)) == (False, True, 2)


async def test_a_dialog_with_no_hook_is_listed_after_a_grace_and_for_as_long_as_it_shows(agent):
    monitor = agent.start(WITH_RULES)
    await agent.show("> ")
    await agent.show("Run one?")
    assert (monitor.status, monitor.approvals.open, monitor.dialog_open) == ("active", [], True)
    await agent.wait(DIALOG_GRACE)
    assert monitor.status == "approval"
    await agent.show("Run two?")
    await agent.wait(DIALOG_GRACE)
    await agent.show("Working")
    assert monitor.status == "active"
    assert agent.reporter.approvals == [
        *(("asked", "one"), ("elsewhere", "one"), ("asked", "two"), ("elsewhere", "two"))
    ]


@pytest.mark.parametrize(("delay", "times_asked"), [(DIALOG_GRACE / 2, 1), (DIALOG_GRACE, 2)])
async def test_a_dialog_and_its_hook_make_one_approval(agent, delay, times_asked):
    monitor = agent.start(WITH_RULES)
    await agent.show("Run make?")
    await agent.wait(delay)
    ask = agent.ask()
    await agent.wait(DIALOG_GRACE)
    assert monitor.approvals.open == [ask]
    assert agent.reporter.approvals.count(("asked", "make")) == times_asked


# Stale signals


@pytest.mark.parametrize(("key", "status"), [(b"\x1b", "ready"), (b"\x03", "ready"), (b"a", "active")])
async def test_an_interrupt_outdates_the_last_hook(agent, key, status):
    monitor = agent.start(WITH_RULES)
    agent.hook("UserPromptSubmit")
    await agent.show("> ")
    monitor.on_keys(key, by_person=True)
    assert monitor.status == status


async def test_a_report_ends_with_the_program_that_a_shell_ran(agent):
    monitor = agent.start(AgentTraits(is_shell=True))
    agent.report("state=working")
    await agent.show("output")
    assert monitor.status == "active"
    agent.pty.foreground += 1
    await agent.show("$ ")
    assert monitor.status == "unknown"


async def test_ready_is_stale_after_a_prompt_until_the_turn_begins_or_time_runs_out(agent):
    monitor = agent.start()
    agent.hook("Stop")
    monitor.expect_turn(5)
    assert (monitor.status, monitor.signals()[0].source) == ("active", "input")
    await agent.wait(5)
    assert (monitor.status, monitor.expects_turn) == ("ready", False)
    monitor.expect_turn(5)
    agent.hook("UserPromptSubmit")
    agent.hook("Stop")
    assert (monitor.status, monitor.expects_turn) == ("ready", False)


async def test_an_agent_that_was_started_with_a_prompt_is_not_ready_at_first(agent):
    monitor = agent.start(AgentTraits(RULES, ADAPTERS["claude"]), prompted=True)
    await agent.show("> ")
    assert monitor.status == "active"
    await agent.wait(FIRST_TURN_TIMEOUT)
    assert monitor.status == "ready"


# A restart of the daemon


async def test_the_next_daemon_knows_the_status_and_the_draft(agent):
    before = agent.start()
    agent.hook("UserPromptSubmit")
    await agent.wait(7)
    agent.hook("Stop")
    before.on_keys(b"half", by_person=True)
    after = agent.start()
    after.update()
    assert (after.status, after.worked, after.activity.unseen, after.has_draft) == ("ready", 7, True, True)
    assert agent.reporter.statuses == []


async def test_the_next_daemon_believes_the_screen_over_a_hook_from_the_middle_of_a_turn(agent):
    agent.start(WITH_RULES)
    agent.hook("UserPromptSubmit")
    agent.console.screen.feed(b"> ")  # The turn ended while no daemon was there to get its hook.
    after = agent.start(WITH_RULES)
    await agent.wait(SCREEN_READ_DELAY)
    assert (after.status, agent.reporter.statuses) == ("ready", ["finished"])


async def test_a_new_launch_forgets_the_signals_and_keeps_the_totals(agent):
    agent.start()
    agent.hook("UserPromptSubmit")
    await agent.wait(7)
    agent.hook("Stop")
    after = agent.start(launch="second")
    assert (after.status, after.signals(), after.activity.unseen) == ("unknown", (None, []), False)
    assert after.worked == 7


@pytest.mark.parametrize(
    "content", [b"", b'{"seen": {"sta', b'{"since": "noon"}', b'{"seen": {"tool": "\xff"}}']
)
async def test_a_damaged_activity_file_is_started_afresh(agent, content):
    agent.file.write_bytes(content)
    assert agent.start().status == "unknown"
    agent.hook("Stop")
    assert agent.start().status == "ready"
