"""Notifies the person of the events that need their attention.

A notification runs `notifications.command`, or else the desktop's notifier. If there is neither, or it fails,
the attached terminals get an escape sequence and a bell.
"""

import asyncio
import html
import logging
import shutil
import signal
import sys
from typing import Literal

from graithd.process_groups import signal_group
from graithd.state.fleet import Fleet
from protocol.config.schema import Notifications
from protocol.environment import without_markers
from protocol.messages.agents import Event
from protocol.messages.messaging import HUMAN
from protocol.text import inert_line

log = logging.getLogger(__name__)

COMMAND_TIMEOUT = 30.0
MAX_CONCURRENT = 8
MAX_TEXT_CHARS = 300

# The notification command gets one of these as GRAITH_EVENT.
NotificationKind = Literal[
    "approval", "ready", "question", "error", "stopped", "message", "undelivered", "merge_failed", "budget"
]

_APPLESCRIPT = ["on run argv", 'display notification (item 1 of argv) with title "graith"', "end run"]


async def run_notifications(fleet: Fleet) -> None:
    running: set[asyncio.Task[None]] = set()
    with fleet.event_log.subscribe() as backlog:
        while True:
            event = await backlog.take()
            if kind := _notification_kind(fleet.settings.config.notifications, event):
                if len(running) >= MAX_CONCURRENT:
                    await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                running.add(task := asyncio.create_task(_notify(fleet, kind, event)))
                task.add_done_callback(running.discard)


def _notification_kind(settings: Notifications, event: Event) -> NotificationKind | None:
    """Return the kind of notification that an event calls for, or None if the settings want none."""
    data, is_detached = event.data, not event.data.get("attached")
    finished = data.get("status") == "ready" and data.get("finished")
    wanted: dict[NotificationKind, object] = {
        "approval": event.type == "approval" and settings.on_approval,
        "ready": event.type == "state" and finished and is_detached and settings.on_ready,
        "question": data.get("status") == "question" and is_detached and settings.on_question,
        "error": data.get("status") in ("error", "errored") and is_detached and settings.on_error,
        "stopped": event.type == "stopped" and settings.on_stopped,
        "message": event.type == "message" and data.get("to") == HUMAN and not data.get("quiet"),
        "undelivered": event.type == "undelivered",
        "merge_failed": event.type == "merge_failed" and is_detached and settings.on_error,
        "budget": event.type == "budget",
    }
    return next((kind for kind, is_wanted in wanted.items() if is_wanted and settings.enabled), None)


async def _notify(fleet: Fleet, kind: NotificationKind, event: Event) -> None:
    text = f"{event.text}: {event.data['preview']}" if kind == "message" else event.text
    text, settings = inert_line(text[:MAX_TEXT_CHARS]), fleet.settings.config.notifications
    record = fleet.registry.records.get(event.session_id)
    env = without_markers(fleet.environments.variables(HUMAN)) | {
        "GRAITH_EVENT": kind,
        "GRAITH_MESSAGE": text,
        "GRAITH_SESSION_ID": event.session_id,
        "GRAITH_SESSION_NAME": event.session_name,
        "GRAITH_WORKTREE_PATH": record.workspace.path if record else "",
        "GRAITH_APPROVAL_ID": str(event.data["id"]) if kind == "approval" else "",
    }
    attached = {session.id: session.console for session in fleet.sessions.values() if session.viewers}
    for session_id, console in attached.items():
        if session_id != event.session_id or kind in ("budget", "undelivered"):
            console.viewer_group.flash(text)
    argv = ["/bin/sh", "-c", settings.command] if settings.command else _desktop_argv(text, env)
    if not (argv and await _run_command(argv, env)):
        for viewer in (viewer for console in attached.values() for viewer in console.viewers):
            viewer.connection.send_output(f"\x1b]9;graith: {text}\x1b\\\a".encode())


def _desktop_argv(text: str, env: dict[str, str]) -> list[str] | None:
    """Return the command that shows a desktop notification, or None over SSH or with no notifier."""
    if "SSH_CONNECTION" in env:
        return None
    if sys.platform == "darwin":
        return ["osascript", *(arg for line in _APPLESCRIPT for arg in ("-e", line)), text]
    # notify-send reads the body as markup, and interprets backslash escapes in it.
    body = html.escape(text, quote=False).replace("\\", "\\\\")
    program = shutil.which("notify-send", path=env.get("PATH"))
    return [program, "--app-name=graith", "--", "graith", body] if program else None


async def _run_command(argv: list[str], env: dict[str, str]) -> bool:
    """Run a notification command, and return whether it succeeded in time."""
    devnull = asyncio.subprocess.DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=devnull, stdout=devnull, stderr=devnull, env=env, start_new_session=True
        )
    except OSError as error:
        log.error("cannot notify", extra={"error": error})
        return False
    try:
        await asyncio.wait_for(process.wait(), COMMAND_TIMEOUT)
    except TimeoutError:
        signal_group(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        log.warning("a notification failed", extra={"command": argv[0], "exit_code": process.returncode})
    return process.returncode == 0
