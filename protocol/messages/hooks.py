"""Messages from an agent's hooks.

A hook runs for every tool call and must start quickly, so this module imports no other messages.
"""

from protocol.messages import Message, Request
from protocol.messages.fields import Verbatim

MAX_DETAIL = 200_000
HEARTBEAT = 2.0  # While a hook waits for a person, the daemon sends it a notice this often.


class HookReply(Message):
    decision: Verbatim | None = None  # "allow" or "deny". With None, the agent shows its own dialog.
    reason: Verbatim = ""
    context: Verbatim = ""  # Extra text for the model to read.


class Hook(Request[HookReply], kw_only=True):
    """An event that an agent's hook reports to the daemon. `event` is Claude Code's name for it.

    The reply to a `PermissionRequest` waits until the person decides, or the daemon leaves the decision to
    the agent's own dialog.
    """

    event: Verbatim
    id: Verbatim = ""  # The id stays the same when the hook repeats its request to a restarted daemon.
    conversation: Verbatim | None = None
    transcript: Verbatim | None = None
    subagent: bool = False
    tool: Verbatim = ""
    detail: Verbatim = ""  # The tool call's command or path.
    change: Verbatim = ""  # The diff, if the tool call is an edit.
