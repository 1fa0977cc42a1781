"""What an agent's hooks report. Apart from the rest, since a hook runs for every tool call."""

from protocol.messages import Message, Request

MAX_DETAIL = 200_000
HEARTBEAT = 2.0  # While a hook waits for a person, the daemon sends it a notice this often.


class HookReply(Message):
    decision: str | None = None  # "allow" or "deny". None leaves a question to the agent's own dialog.
    reason: str = ""
    context: str = ""  # For the model to read.


class Hook(Request[HookReply], kw_only=True):
    """`event` has Claude Code's names. A `PermissionRequest` is held until it is decided or handed back."""

    event: str
    id: str = ""  # The same if the hook has to ask a second daemon.
    conversation: str | None = None
    transcript: str | None = None
    subagent: bool = False
    tool: str = ""
    detail: str = ""  # The command or the path.
    change: str = ""  # The diff, for an edit.
