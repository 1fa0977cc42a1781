"""The hook that agents run, as `python -m gr.hook`, with an event in Claude Code's format on stdin.

If anything goes wrong it exits promptly with code 0 and no output, so the agent carries on by itself.
"""

import contextlib
import json
import os
import sys
import time
from typing import Any

from protocol.dial import DAEMON_ABSENT, Dialer
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.hooks import HEARTBEAT, Hook, HookReply
from protocol.tool_calls import describe_call

REPLY_TIMEOUT = 1.0
RESTART_TIMEOUT = 15.0  # On a busy machine, the next daemon takes several seconds to start.


def main() -> None:
    with contextlib.suppress(GraithError, OSError, ValueError, LookupError, AttributeError):
        hook = _parse_event(json.load(sys.stdin.buffer))
        if (reply := _report(hook)) and (answer := _hook_output(reply)):
            print(json.dumps({"hookSpecificOutput": {"hookEventName": hook.event, **answer}}))


def _parse_event(event: dict[str, Any]) -> Hook:
    tool = event.get("tool_name") or ""
    detail, change = describe_call(tool, event.get("tool_input"))
    return Hook(
        event=event["hook_event_name"],
        id=os.urandom(4).hex(),
        conversation=event.get("session_id"),
        transcript=event.get("transcript_path"),
        subagent=bool(event.get("agent_id")),
        tool=tool,
        detail=detail,
        change=change if event["hook_event_name"] == "PermissionRequest" else "",
    )


def _report(hook: Hook) -> HookReply | None:
    """Send an agent's hook event to the daemon, and return the reply, or None if there is none.

    If the daemon dies while the hook is waiting for the person to answer an approval, the event is sent to
    the next daemon, provided that one starts within `RESTART_TIMEOUT`.
    """
    deadline = 0.0
    while True:
        timeout = RESTART_TIMEOUT if deadline else REPLY_TIMEOUT
        try:
            with Dialer.for_session().connect(timeout) as client:
                client.send(hook)
                while isinstance(reply := client.next(timeout), Notice):
                    timeout, deadline = 2 * HEARTBEAT, float("inf")
                return reply if isinstance(reply, HookReply) else None
        except DAEMON_ABSENT:
            deadline = min(deadline, time.monotonic() + RESTART_TIMEOUT)
            if time.monotonic() > deadline:
                return None
            time.sleep(0.05)


def _hook_output(reply: HookReply) -> dict[str, object]:
    if reply.decision:
        return {
            "decision": {"behavior": reply.decision} | ({"message": reply.reason} if reply.reason else {})
        }
    return {"additionalContext": reply.context} if reply.context else {}


if __name__ == "__main__":
    main()
