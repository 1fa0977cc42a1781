"""The requests by which the built-in agent, in a session's sandbox, reaches what is kept outside it.

Any command in that sandbox has the same token as the agent. So none of these requests changes a setting that
an unsandboxed run obeys, unless the person does it in a dialog that runs outside the sandbox.
"""

from typing import Annotated, Literal

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.fields import Verbatim

AgentFileKind = Literal["providers.json", "permissions.json", "mcp-approvals.json", "history", "memory"]
AgentDialogKind = Literal["provider", "mcp-login", "mcp-logout", "search", "resume"]

_Argument = Annotated[Verbatim, msgspec.Meta(max_length=8000)]
_FileText = Annotated[Verbatim, msgspec.Meta(max_length=1 << 19)]


class AgentFile(msgspec.Struct):
    name: Verbatim
    text: Verbatim
    changed: float
    # A shared file belongs to the repository's sandboxed sessions. Any other is the person's, and read-only.
    shared: bool


class AgentFiles(Message):
    files: list[AgentFile]


class ReadAgentFiles(Request[AgentFiles]):
    """Read the person's files of one kind, and those that the repository's sandboxed sessions share."""

    kind: AgentFileKind


class ChangeSharedFile(Request[Done]):
    """Replace a shared file, provided that it still has the text `expected`. None stands for no file."""

    name: Verbatim
    expected: _FileText | None
    text: _FileText | None


class AddToHistory(Request[Done]):
    """Add a prompt to the history that the repository's sandboxed sessions share."""

    prompt: _FileText


class DailyCharge(msgspec.Struct):
    """The part of a spending entry that counts against the daily budget."""

    id: Annotated[Verbatim, msgspec.Meta(max_length=64)]
    at: Annotated[Verbatim, msgspec.Meta(max_length=64)]
    model: Annotated[Verbatim, msgspec.Meta(max_length=1000)] = ""
    input: Annotated[int, msgspec.Meta(ge=0, le=1 << 40)] = 0
    output: Annotated[int, msgspec.Meta(ge=0, le=1 << 40)] = 0
    cache_read: Annotated[int, msgspec.Meta(ge=0, le=1 << 40)] = 0
    cache_write: Annotated[int, msgspec.Meta(ge=0, le=1 << 40)] = 0
    reasoning: Annotated[int, msgspec.Meta(ge=0, le=1 << 40)] = 0
    dollars: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None
    seconds: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 0


class DailyCharges(Message):
    charges: list[DailyCharge]
    offset: int


class SyncDailyCharges(Request[DailyCharges]):
    """Add charges to the person's record of a day, and read the next part of that record from `offset`."""

    day: Annotated[Verbatim, msgspec.Meta(pattern=r"\A\d{4}-\d\d-\d\d\Z")]
    charges: list[DailyCharge]
    offset: Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]


class OutsideResult(Message):
    value: Verbatim = ""  # This is empty if the person has cancelled a dialog, or it has no result.


class OpenAgentDialog(Request[OutsideResult]):
    """Show the person one of the agent's dialogs, which runs outside the sandbox, in the session's terminal.

    The result of `provider` is the model that was chosen, and that of `resume` is the id of the conversation
    that has been copied into the sandbox.
    """

    kind: AgentDialogKind
    argument: _Argument
    client_id: _Argument = ""  # This is the OAuth client of an MCP server, whose URL is `argument`.


class GetMcpToken(Request[OutsideResult]):
    """Get the person's access token for an MCP server. Its refresh token never enters a sandbox."""

    url: _Argument
    client_id: _Argument = ""
    rejected: _Argument = ""  # The server has refused this access token, so it is refreshed.
