"""Pure functions that choose an agent's status from its signals, and parse OSC 7501 status reports.

A signal is what one source, such as a hook or the screen, says that the agent is doing. OSC 7501 is an escape
sequence with which a program reports its own status.
"""

import base64
import contextlib
from typing import Literal

from protocol.messages.agents import Signal

AgentStatus = Literal["unknown", "active", "ready", "approval", "question", "error"]

# These are the sources of signals, the most trusted first.
TRUST_ORDER = "approval", "osc7501", "hook", "title", "screen"
DIALOGS = "approval", "question"
AT_PROMPT = "ready", "error"

_PROGRAM_STATES = {"idle": "ready", "done": "ready", "working": "active", "error": "error"}
_MAX_REPORTS = 64
HOOK_STATES = {
    **dict.fromkeys(["UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"], "active"),
    "Stop": "ready",
    "StopFailure": "error",
}


def deciding_signal(signals: dict[str, Signal]) -> Signal | None:
    """Return the signal that decides an agent's status, given what each source (hook, screen...) says.

    That is the first in `TRUST_ORDER`, unless the screen shows a dialog that this source has missed or
    misnamed, or shows work while the title says that the agent is ready.
    """
    best = next((signals[source] for source in TRUST_ORDER if source in signals), None)
    screen = signals.get("screen")
    is_certain = best and (
        best.source == "approval" or (best.source == "osc7501" and best.status not in AT_PROMPT)
    )
    if screen and screen.status in DIALOGS and not is_certain:
        return screen
    if best and screen and (best.source, best.status, screen.status) == ("osc7501", "approval", "question"):
        return screen  # Claude Code reports its trust dialog as a permission.
    if best and (best.source, best.status) == ("title", "ready") and screen and screen.status == "active":
        return screen
    return best


def apply_report(reports: dict[str, Signal], sequence: str) -> dict[str, Signal]:
    """Return a program's status reports, updated with the body of one OSC 7501 sequence.

    A program may report on several parts of itself, each under an id. The id of the whole is empty.
    """
    fields = dict(field.partition("=")[::2] for field in sequence.split(":"))
    part, state = fields.get("id", ""), fields.get("state")
    if state == "clear":
        return {key: kept for key, kept in reports.items() if part and not f"{key}/".startswith(f"{part}/")}
    blocked = (
        "approval" if fields.get("kind") == "permission" and not part.startswith("startup") else "question"
    )
    status = blocked if state == "blocked" else _PROGRAM_STATES.get(state or "")
    if not status or (part not in reports and len(reports) >= _MAX_REPORTS):
        return reports
    evidence = f"state={state}"
    with contextlib.suppress(ValueError):
        if message := base64.b64decode(fields.get("msg", "") + "==").decode():
            evidence += f" ({message[:200]})"
    return reports | {part: Signal("osc7501", status, evidence)}


def overall_report(reports: dict[str, Signal]) -> Signal | None:
    """Return the OSC 7501 status report of a program's part that waits on a dialog, or else the whole's."""
    return next((signal for signal in reports.values() if signal.status in DIALOGS), reports.get(""))
