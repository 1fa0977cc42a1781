"""The permission requests that one agent is waiting to have answered."""

import asyncio
import hashlib
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from graithd.agents.activity import AT_PROMPT, DIALOGS, AgentStatus
from graithd.state.records import now
from protocol.messages.hooks import Hook, HookReply

# "elsewhere" means that the request ended without an answer through graith.
ApprovalOutcome = Literal["allowed", "denied", "elsewhere"]

_BOX_BORDER = re.compile(r"^[\s│┃╭╰╌─╮╯]+|[\s│╮╯]+$")


@dataclass(eq=False)
class PendingApproval:
    """One permission request, which came from a hook or was read from a dialog on the screen."""

    id: str
    tool: str
    detail: str
    change: str = ""
    requested_at: datetime = field(default_factory=now)
    # This is set while a hook waits. Otherwise only keys can answer.
    hook: asyncio.Future[HookReply] | None = None
    hidden: bool = False  # The agent shows no dialog while the hook waits.
    dialog: str | None = None  # If no hook asked, this is the text of the dialog.


class OpenApprovals:
    """The open permission requests of one agent.

    The callbacks `on_open` and `on_close` only publish events, and do not change the agent's status. Whoever
    changes the requests must call `Monitor.update` afterwards.
    """

    def __init__(
        self,
        on_open: Callable[[PendingApproval], None],
        on_close: Callable[[PendingApproval, ApprovalOutcome], None],
    ) -> None:
        self.open: list[PendingApproval] = []
        self._on_open = on_open
        self._on_close = on_close
        self._status: AgentStatus = "unknown"

    def add_hook(self, hook: Hook, launch: str, hides_dialog: bool) -> PendingApproval:
        """Open a permission request for an agent's hook, which waits for the person's decision.

        This closes any request that was read from a dialog on the screen.
        """
        # A slow hook arrives after its dialog was listed. The hook may be for another request, so the
        # dialog's request is closed and its id is not reused.
        self.close([ask for ask in self.open if ask.dialog is not None])
        ask = PendingApproval(self._id_for(hook, launch), hook.tool, hook.detail, hook.change)
        ask.hook, ask.hidden = asyncio.Future(), hides_dialog
        self._add(ask)
        return ask

    def add_dialog(self, dialog: str, call: tuple[str, str, str] | None) -> None:
        """Open a permission request for a dialog that is on the agent's screen.

        `dialog` is the dialog's text. `call` is the (tool, detail, change) that it asks about, if known.
        """
        lines = (_BOX_BORDER.sub("", line) for line in dialog.splitlines())
        shown = "\n".join(filter(None, lines)) or "(attach to see the dialog)"
        self._add(PendingApproval(secrets.token_hex(4), *(call or ("dialog", shown, "")), dialog=dialog))

    def release_hook(self, ask: PendingApproval, reply: HookReply | None = None) -> None:
        """Reply to the hook that waits on a permission request, and leave the request open.

        If `reply` has no decision, the agent shows its own dialog.
        """
        hook, ask.hook = ask.hook, None
        if hook and not hook.done():
            hook.set_result(reply or HookReply())

    def reveal_hidden_dialogs(self) -> None:
        """Make the agent show the permission dialogs that it holds back while its hooks wait.

        Each such hook gets a reply with no decision. Otherwise an attached user would see only "working".
        """
        for ask in self.open:
            if ask.hidden:
                self.release_hook(ask)

    def close(self, asks: list[PendingApproval], outcome: ApprovalOutcome = "elsewhere") -> None:
        for ask in [ask for ask in self.open if ask in asks]:
            self.release_hook(ask)
            self.open.remove(ask)
            self._on_close(ask, outcome)

    def close_stale(self, status: AgentStatus, dialog: str) -> None:
        """Close the permission requests that the agent no longer waits for.

        `status` is the agent's status now, and `dialog` is the text of any dialog on its screen.
        """
        before, self._status = self._status, status
        if (before in DIALOGS and status not in DIALOGS) or (before not in AT_PROMPT and status in AT_PROMPT):
            self.close(self.open)
        self.close([ask for ask in self.open if ask.dialog not in (None, dialog)])

    def _id_for(self, hook: Hook, launch: str) -> str:
        """Return an id for a hook's request, which is the same when the hook asks the next daemon again.

        The hook's own id is hashed. Otherwise an agent could give another session's name as the id, and get
        the answer that the user meant for that session.
        """
        derived = hashlib.sha256(f"{launch}:{hook.id}".encode()).hexdigest()[:8]
        if hook.id and all(ask.id != derived for ask in self.open):
            return derived
        return secrets.token_hex(4)

    def _add(self, ask: PendingApproval) -> None:
        self.open.append(ask)
        self._on_open(ask)
