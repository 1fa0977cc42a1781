"""Works out one agent's status from signals: what its hooks, terminal title and screen each indicate."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, cast

from graithd.agents import activity
from graithd.agents.activity import AT_PROMPT, DIALOGS, AgentStatus
from graithd.agents.adapter import Adapter
from graithd.agents.rules import ScreenMatch, ScreenView, match_screen, match_title
from graithd.state.agent_status.activity_file import ActivityFile, LaunchActivity
from graithd.state.agent_status.approvals import OpenApprovals, PendingApproval
from graithd.state.agent_status.events import StatusReporter
from graithd.terminal.console import Console
from graithd.terminal.keystrokes import KeyEffect, classify_keys
from graithd.terminal.rows import split_row
from graithd.timer import Timer
from protocol.config.schema import DetectionRule
from protocol.messages.agents import Signal
from protocol.messages.hooks import Hook

SCREEN_READ_DELAY = 0.1
DIALOG_GRACE = 1.0  # A dialog's hook has this long to arrive, and an answered dialog to disappear.
TYPING_PAUSE = 2.0
FIRST_TURN_TIMEOUT = 15.0

_STATUS_SEQUENCE = re.compile(rb"\x1b\](7501|0|2);([^\x07\x1b]{0,4096})(\x07|\x1b\\)")
# These tools ask as if for a permission, but a plain yes does not answer them.
_QUESTION_TOOLS = "AskUserQuestion", "ExitPlanMode"


class AgentTraits(NamedTuple):
    """What a monitor needs to know of an agent's config and adapter."""

    rules: list[DetectionRule] = []
    adapter: Adapter | None = None
    is_shell: bool = False
    # This returns the tool, detail and change that a dialog is about, for an agent with no hook to say.
    pending_call: Callable[[], tuple[str, str, str] | None] = lambda: None


class Monitor:
    """Tracks one agent's status and approvals from its hooks, OSC 7501 reports, title, screen and input."""

    def __init__(self, console: Console, file: Path, reporter: StatusReporter) -> None:
        self.approvals = OpenApprovals(reporter.asked, reporter.answered)
        self.traits = AgentTraits()
        self.match: ScreenMatch | None = None  # This is the result of the last read of the screen.
        self._person_typed_at = -TYPING_PAUSE
        self._file = ActivityFile(file)
        self.activity = self._file.memory
        self._console = console
        self._reporter = reporter
        self._turn_expected_within: float | None = (
            None  # If this is set, a turn should begin within that many seconds of the agent looking ready.
        )
        self._screen_timer, self._grace_timer, self._expect_timer = Timer(), Timer(), Timer()

    @property
    def status(self) -> AgentStatus:
        return self.activity.seen.status

    @property
    def is_busy(self) -> bool:
        """Whether the agent is in a turn, including a turn that waits for an answer."""
        return self.status in ("active", *DIALOGS)

    @property
    def worked(self) -> float:
        """The seconds that the agent has spent working, over all its turns."""
        return self.activity.worked + (time.time() - self.activity.since if self.status == "active" else 0)

    @property
    def tells_state(self) -> bool:
        """Whether graith can know the agent's status.

        That takes rules for reading the agent's screen or title, or a hook or an OSC 7501 report from it.
        """
        return bool(self.traits.rules or self._reported_signals())

    @property
    def expects_turn(self) -> bool:
        """Whether a prompt was submitted and the agent has not yet been seen to start on it."""
        return self._turn_expected_within is not None

    @property
    def takes_input(self) -> bool:
        """Whether the agent has finished starting, judging by a known screen or by a turn in progress.

        This reads the screen afresh, and so may update the status.
        """
        self.read_screen()
        verdict = activity.deciding_signal(self._reported_signals())
        return bool((self.match and self._is_warmed_up) or (verdict and verdict.status not in AT_PROMPT))

    @property
    def _is_warmed_up(self) -> bool:
        """Whether the agent has begun a turn, or has printed nothing for its adapter's `warm_up` seconds."""
        adapter, still_for = self.traits.adapter, time.time() - (self._console.last_output_at or 0)
        return bool(self.activity.seen.first_turn_at or not adapter or still_for >= adapter.warm_up)

    @property
    def dialog_open(self) -> bool:
        """Whether the agent shows a dialog or waits for an approval.

        This reads the screen afresh and updates the status, since a key pressed now could answer the dialog.
        """
        self.read_screen()
        verdict = activity.deciding_signal(self._reported_signals())
        return bool(self.approvals.open or (verdict and verdict.status in DIALOGS))

    @property
    def has_draft(self) -> bool:
        """Whether the agent's input box may hold text that has not been submitted.

        If a detection rule can recognise the empty box, the last read of the screen decides. Otherwise the
        answer is whether any text has been typed since the last Enter.
        """
        if any(rule.empty_prompt for rule in self.traits.rules):
            return not (self.match and self.match.rule.empty_prompt)
        return self.activity.seen.typed

    @property
    def at_empty_prompt(self) -> bool:
        """Whether the agent is known to wait at an empty prompt, so that graith can safely type there.

        This takes positive evidence, since a screen that no rule knows may be a dialog.
        """
        if self.dialog_open or self.status not in AT_PROMPT or self.traits.is_shell or not self._is_warmed_up:
            return False
        knows_prompt = any(rule.state == "ready" and not rule.title for rule in self.traits.rules)
        if knows_prompt and not (self.match and self.match.rule.state == "ready"):
            return False
        return not self.has_draft and time.monotonic() - self._person_typed_at >= TYPING_PAUSE

    def signals(self) -> tuple[Signal | None, list[Signal]]:
        """Return the `Signal` that decides the agent's status, and all signals, the most trusted first.

        A signal is what one source, such as a hook or the screen, indicates about the status.
        """
        signals = self._reported_signals()
        if self.approvals.open and self.approvals.open[0].dialog is None:
            signals["approval"] = Signal(
                "approval", "approval", f"a hook asked for {self.approvals.open[0].tool}"
            )
        verdict = activity.deciding_signal(signals)
        if self._turn_expected_within and verdict and verdict.status in AT_PROMPT:
            verdict = Signal("input", "active", "a prompt has just been submitted")
        return verdict, [signals[source] for source in activity.TRUST_ORDER if source in signals]

    def begin(self, launch: str, traits: AgentTraits, prompted: bool) -> None:
        """Start watching an agent's process: a new one, or one that the previous daemon was watching.

        `launch` is the id of that start of the agent. `prompted` says that the agent was started with a
        prompt, so that a turn is expected.
        """
        self.traits = traits
        self._turn_expected_within = FIRST_TURN_TIMEOUT if prompted and traits.adapter else None
        self._console.watcher = self
        if self.activity.seen.launch != launch:
            self.activity.seen, self.activity.since, self.activity.unseen = (
                LaunchActivity(launch),
                time.time(),
                False,
            )
        elif self.status not in (*AT_PROMPT, "unknown"):
            # The hook that ended the turn may have found no daemon.
            self.activity.seen.signals.pop("hook", None)
            self._screen_timer.start(SCREEN_READ_DELAY, self.read_screen)
        self.save()

    def end(self, unseen: bool) -> None:
        """Stop watching an agent that has exited, close its approvals, and reset its status.

        With `unseen`, the session is flagged as having a result that the person has not looked at.
        """
        self.activity.unseen |= unseen
        for timer in self._screen_timer, self._grace_timer, self._expect_timer:
            timer.cancel()
        self._console.watcher = self.match = self._turn_expected_within = None
        self.approvals.close(self.approvals.open)
        self.activity.worked = self.worked
        self.activity.seen, self.activity.since = LaunchActivity(), time.time()
        self.save()

    def save(self) -> None:
        self._file.save()

    def mark_seen(self) -> None:
        self.activity.unseen = False
        self.save()

    def expect_turn(self, within: float) -> None:
        """Count the agent as active for up to `within` seconds, because a prompt was just submitted.

        Until the agent shows that it has the prompt, its "ready" is about the turn before.
        """
        self._turn_expected_within = within
        self._expect_timer.cancel()
        self.update()

    def on_output(self, data: bytes) -> None:
        """Read window titles and OSC 7501 status reports from the agent's output.

        This also schedules a read of the screen. `data` holds only whole escape sequences, and has not
        reached the screen model yet.
        """
        if b"\x1b]" in data:
            self._read_sequences(data)
        if self.traits.rules or self.activity.seen.foreground:
            self._screen_timer.start(SCREEN_READ_DELAY, self.read_screen)

    def on_keys(self, data: bytes, by_person: bool) -> None:
        """Note from the keys sent to the agent whether it now has a draft, or has been interrupted.

        Keys from the person also reset `wake_depth`, the count of agents that woke one another in a row.
        """
        seen, keys = self.activity.seen, classify_keys(data)
        if keys is KeyEffect.NONE:
            return
        before = seen.typed, seen.typed_by_person
        if by_person:
            self._person_typed_at, self.activity.wake_depth = time.monotonic(), 0
        if keys is not KeyEffect.ESCAPE and self.status not in DIALOGS:
            seen.typed = keys is KeyEffect.TEXT
            seen.typed_by_person = seen.typed and (by_person or seen.typed_by_person)
        if (
            keys in (KeyEffect.ESCAPE, KeyEffect.CANCEL)
            and self.status == "active"
            and "hook" in seen.signals
        ):
            del seen.signals["hook"]  # No hook reports an interrupt.
            self.update()
        elif before != (seen.typed, seen.typed_by_person) and self.tells_state:
            self.save()

    def on_hook(self, hook: Hook) -> PendingApproval | None:
        """Update the agent's status from a hook's event, and return any approval that the hook opens."""
        seen, ask = self.activity.seen, None
        status = activity.HOOK_STATES.get(hook.event)
        if hook.event == "PermissionRequest":
            status = "question" if hook.tool in _QUESTION_TOOLS else "active"
        elif hook.event == "PreToolUse":
            seen.tool = hook.tool[:100]
        elif hook.event.startswith("PostToolUse"):
            self.approvals.close(
                [a for a in self.approvals.open if (a.tool, a.detail) == (hook.tool, hook.detail)]
            )
        if status and not hook.subagent:
            seen.signals["hook"] = Signal("hook", status, hook.event)
            self.update()
        if hook.event == "PermissionRequest" and status == "active":
            adapter = self.traits.adapter
            hides_dialog = bool(adapter and adapter.hides_dialog(hook.subagent))
            ask = self.approvals.add_hook(hook, seen.launch, hides_dialog)
        self.update()
        self._reporter.changed()
        return ask

    def read_screen(self) -> None:
        """Match the detection rules against the screen as it is now, and update the status."""
        seen, pty = self.activity.seen, self._console.pty
        if not pty:
            return
        if seen.foreground and seen.foreground != pty.foreground:
            seen.reports, seen.foreground = {}, 0  # A program that the shell ran has gone.
        if self.traits.rules:
            screen = self._console.screen
            x, y, _ = screen.cursor
            self.match = match_screen(
                self.traits.rules, ScreenView(screen.text(), y, *split_row(screen.row(y)[0], x))
            )
            self._set_rule_signal("screen", self.match and self.match.rule)
        self.update()

    def update(self) -> None:
        """Work out the agent's status from the latest evidence, publish any change, and save it.

        This also closes the approvals that the agent no longer waits for.
        """
        seen, verdict = self.activity.seen, activity.deciding_signal(self._reported_signals())
        shown = _status_of(verdict)
        self.approvals.close_stale(shown, self.match.detail if self.match else "")
        if self._turn_expected_within and shown in AT_PROMPT:
            self._expect_timer.start(self._turn_expected_within, self._stop_expecting)
        elif shown == "active" or self.approvals.open or (shown == "unknown" and not self.traits.adapter):
            self._turn_expected_within = None
        if shown == "approval" and not self.approvals.open:
            self._grace_timer.start(DIALOG_GRACE, self._add_dialog_approval)
            # The status must not be "approval" before there is a request to approve.
            status: AgentStatus = "unknown" if seen.status == "unknown" else "active"
        else:
            self._grace_timer.cancel()
            status = _status_of(self.signals()[0])
        if status != seen.status:
            self._change_status(status)
        self.save()

    def _change_status(self, status: AgentStatus) -> None:
        memory, seen, attached = self.activity, self.activity.seen, bool(self._console.viewers)
        finished = status == "ready" and seen.in_turn
        memory.worked = self.worked
        seen.status, memory.since = status, time.time()
        if status == "active":
            seen.in_turn, seen.first_turn_at, memory.unseen = True, seen.first_turn_at or time.time(), False
        elif status in AT_PROMPT:
            memory.unseen |= seen.in_turn and not attached
            seen.in_turn, seen.tool = False, ""
        self._reporter.status_changed(status, finished, attached)

    def _reported_signals(self) -> dict[str, Signal]:
        seen = self.activity.seen
        report = activity.overall_report(seen.reports)
        return seen.signals | ({"osc7501": report} if report else {})

    def _read_sequences(self, data: bytes) -> None:
        seen, pty = self.activity.seen, self._console.pty
        for number, body, end in _STATUS_SEQUENCE.findall(data):
            if number != b"7501":
                if self.traits.rules and self._set_rule_signal(
                    "title", match_title(self.traits.rules, _text(body))
                ):
                    self.update()
            elif body == b"?" and pty:
                pty.input.write(b"\x1b]7501;?" + end)
            elif (reports := activity.apply_report(seen.reports, _text(body))) != seen.reports:
                seen.reports = reports
                seen.foreground = pty.foreground if pty and self.traits.is_shell else 0
                self.update()

    def _set_rule_signal(self, source: str, rule: DetectionRule | None) -> bool:
        """Record the status that a matched detection rule indicates, or clear it if `rule` is None.

        `source` is "title" or "screen". Return whether that source's entry has changed.
        """
        signals = self.activity.seen.signals
        before = signals.pop(source, None)
        if rule:
            name = rule.id or repr(rule.title or rule.screen or rule.cursor_line)
            signals[source] = Signal(source, rule.state, f"rule {name}")
        return before != signals.get(source)

    def _stop_expecting(self) -> None:
        self._turn_expected_within = None
        self.update()

    def _add_dialog_approval(self) -> None:
        """Open an approval for a permission dialog that no hook has reported within `DIALOG_GRACE`."""
        self.read_screen()
        verdict = activity.deciding_signal(self._reported_signals())
        if verdict and verdict.status == "approval" and not self.approvals.open:
            self.approvals.add_dialog(self.match.detail if self.match else "", self.traits.pending_call())
            self.update()


def _status_of(signal: Signal | None) -> AgentStatus:
    # On the wire a signal's status is any string, but the monitor makes signals only with known ones.
    return cast(AgentStatus, signal.status) if signal else "unknown"


def _text(body: bytes) -> str:
    return body.decode(errors="replace")
