"""Attaching to a session's terminal, typing into it and reading it."""

from typing import Annotated

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.sessions import Cells, Colors, Environment, Session

MAX_TYPED = 1 << 20


class Size(msgspec.Struct, frozen=True):
    cols: Cells
    rows: Cells
    cell_width: Cells = 0  # In pixels, where the terminal says.
    cell_height: Cells = 0


class Attached(Message):
    session: Session
    keybindings: dict[str, str]
    bar: str | None = None  # "top" or "bottom"
    previous: str | None = None  # The session that was attached to before this one.


class Attach(Request[Attached], kw_only=True):
    """From the reply on, channel 1 carries this session's output and input. Replaces an earlier attach."""

    session: str
    size: Size
    terminal: str = ""  # Names the viewer's terminal, so that history is sent to it only once.
    reconnect: bool = False
    colors: Colors | None = None
    ssh_auth_sock: str | None = None
    environment: Environment | None = None  # To resume a session that is asleep, if its own is lost.
    host: str | None = None  # What the viewer calls this machine, for the status bar.


class Detach(Request[Done]):
    """No output follows the reply."""


class Resize(Message):
    size: Size
    cursor_row: Cells | None = None  # Where the viewer's own reflow left its cursor, from 0.


class SetColors(Message):
    colors: Colors


class Flash(Message):
    """Show `text` in the status bar for a moment."""

    text: str


class Ended(Message):
    """To viewers: there is nothing more to watch."""

    reason: str  # "exited", "deleted" or "daemon_stopped"
    exit_code: int | None = None


class TypeText(Request[Done]):
    session: str
    text: str
    submit: bool = True
    force: bool = False  # Even into a dialog, or onto the person's draft.
    environment: Environment | None = None  # As in `Attach`.
    prose: bool = False  # It is meant for a model, and so is refused where a shell would run it.


class ReadOutput(Request[Done], kw_only=True):
    """Answered by `OutputChunk`s, then `Done`: with `follow`, once the agent has ended."""

    session: str
    form: str = "text"  # or "raw", "screen", or "styled", which is text with SGR colours
    lines: Annotated[int, msgspec.Meta(ge=0)] | None = None
    follow: bool = False
    # To go on after a lost connection: the last `offset` of raw output, or the last lines of text.
    after_offset: Annotated[int, msgspec.Meta(ge=0)] | None = None
    after_lines: list[str] | None = None


class OutputChunk(Message):
    lines: list[str] = []
    raw: bytes = b""
    offset: int = 0
    session_id: str = ""
