"""Tells the person of the events that need them: by their command, else the desktop, else their terminal."""

import asyncio
import html
import logging
import shutil
import signal
import sys

from graithd.process_groups import signal_group
from graithd.state.fleet import Fleet
from protocol.config.schema import Notifications
from protocol.environment import without_markers
from protocol.messages.agents import Event
from protocol.messages.messaging import HUMAN
from protocol.text import inert_line

log = logging.getLogger(__name__)

TIME_LIMIT = 30.0
AT_ONCE = 8
LONGEST = 300

_APPLESCRIPT = ["on run argv", 'display notification (item 1 of argv) with title "graith"', "end run"]


async def run_notifications(fleet: Fleet) -> None:
    running: set[asyncio.Task[None]] = set()
    with fleet.event_log.subscribe() as backlog:
        while True:
            event = await backlog.take()
            if kind := _kind(fleet.settings.config.notifications, event):
                if len(running) >= AT_ONCE:
                    await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                running.add(task := asyncio.create_task(_notify(fleet, kind, event)))
                task.add_done_callback(running.discard)


def _kind(settings: Notifications, event: Event) -> str | None:
    """What the person is told of, if they are."""
    data, away = event.data, not event.data.get("attached")
    finished = data.get("status") == "ready" and data.get("finished")
    wanted = {
        "approval": event.type == "approval" and settings.on_approval,
        "ready": event.type == "state" and finished and away and settings.on_ready,
        "question": data.get("status") == "question" and away and settings.on_question,
        "error": data.get("status") in ("error", "errored") and away and settings.on_error,
        "stopped": event.type == "stopped" and settings.on_stopped,
        "message": event.type == "message" and data.get("to") == HUMAN and not data.get("quiet"),
        "undelivered": event.type == "undelivered",
        "merge_failed": event.type == "merge_failed" and away and settings.on_error,
        "budget": event.type == "budget",
    }
    return next((kind for kind, is_wanted in wanted.items() if is_wanted and settings.enabled), None)


async def _notify(fleet: Fleet, kind: str, event: Event) -> None:
    text = f"{event.text}: {event.data['preview']}" if kind == "message" else event.text
    text, settings = inert_line(text[:LONGEST]), fleet.settings.config.notifications
    record = fleet.registry.records.get(event.session_id)
    env = without_markers(fleet.environments.variables(HUMAN)) | {
        "GRAITH_EVENT": kind,
        "GRAITH_MESSAGE": text,
        "GRAITH_SESSION_ID": event.session_id,
        "GRAITH_SESSION_NAME": event.session_name,
        "GRAITH_WORKTREE_PATH": record.workspace.path if record else "",
        "GRAITH_APPROVAL_ID": str(event.data["id"]) if kind == "approval" else "",
    }
    watched = {session.id: session.console for session in fleet.sessions.values() if session.viewers}
    for session_id, console in watched.items():
        if session_id != event.session_id or kind in ("budget", "undelivered"):
            console.viewer_group.flash(text)
    argv = ["/bin/sh", "-c", settings.command] if settings.command else _desktop(text, env)
    if not (argv and await _run(argv, env)):
        for viewer in (viewer for console in watched.values() for viewer in console.viewers):
            viewer.outlet.send_output(f"\x1b]9;graith: {text}\x1b\\\a".encode())


def _desktop(text: str, env: dict[str, str]) -> list[str] | None:
    if "SSH_CONNECTION" in env:
        return None
    if sys.platform == "darwin":
        return ["osascript", *(word for line in _APPLESCRIPT for word in ("-e", line)), text]
    # Its body is markup, and takes backslash escapes.
    body = html.escape(text, quote=False).replace("\\", "\\\\")
    program = shutil.which("notify-send", path=env.get("PATH"))
    return [program, "--app-name=graith", "--", "graith", body] if program else None


async def _run(argv: list[str], env: dict[str, str]) -> bool:
    nowhere = asyncio.subprocess.DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=env, start_new_session=True
        )
    except OSError as error:
        log.error("cannot notify", extra={"error": error})
        return False
    try:
        await asyncio.wait_for(process.wait(), TIME_LIMIT)
    except TimeoutError:
        signal_group(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        log.warning("a notification failed", extra={"command": argv[0], "exit_code": process.returncode})
    return process.returncode == 0
