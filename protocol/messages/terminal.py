"""Messages that attach to a session's terminal, type into it and read its output."""

from typing import Annotated

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.fields import LocalOnly, RoutedId, SessionRef, Verbatim
from protocol.messages.sessions import Cells, Colors, Environment, Session

MAX_TYPED = 1 << 20


class Size(msgspec.Struct, frozen=True):
    cols: Cells
    rows: Cells
    cell_width: Cells = 0  # The size of a cell in pixels, if the terminal reports it.
    cell_height: Cells = 0


class Attached(Message):
    session: Session
    keybindings: dict[Verbatim, Verbatim]
    bar: Verbatim | None = None  # "top" or "bottom"
    previous: RoutedId | None = None  # The session that was attached before this one.


class Attach(Request[Attached], kw_only=True):
    """Attach this connection to a session's terminal, in place of any earlier attach.

    After the reply, channel 1 carries the session's output and input.
    """

    session: SessionRef
    size: Size
    terminal: Verbatim = ""  # Identifies the viewer's terminal, so that history is sent to it only once.
    reconnect: bool = False
    colors: Colors | None = None
    ssh_auth_sock: LocalOnly | None = None
    # Used to resume a sleeping session whose own environment has been lost.
    environment: Environment | None = None
    host: Verbatim | None = None  # What the viewer calls this machine, for the status bar.


class Detach(Request[Done]):
    """Detach from the session's terminal. No output follows the reply."""


class Resize(Message):
    size: Size
    # The row, from 0, where the viewer's terminal put its cursor after reflowing.
    cursor_row: Cells | None = None


class SetColors(Message):
    colors: Colors


class Flash(Message):
    """Show `text` in the status bar for a moment."""

    text: Verbatim


class Ended(Message):
    """Tells viewers that the session has no more output, and why."""

    reason: Verbatim  # "exited", "deleted" or "daemon_stopped"
    exit_code: int | None = None


class TypeText(Request[Done]):
    session: SessionRef
    text: Verbatim
    submit: bool = True
    force: bool = False  # Type even into a dialog, or onto the person's draft.
    environment: Environment | None = None  # Used to resume a sleeping session, as in `Attach`.
    prose: bool = False  # The text is meant for a model, so it is refused if a shell would run it.


class ReadOutput(Request[Done], kw_only=True):
    """Read a session's output as `OutputChunk`s. With `follow`, the stream lasts until the agent ends."""

    session: SessionRef
    form: Verbatim = "text"  # "text", "raw", "screen", or "styled", which is text with SGR colours
    lines: Annotated[int, msgspec.Meta(ge=0)] | None = None
    follow: bool = False
    # These continue a read after a lost connection, from the last `offset` of raw output or the last lines of
    # text.
    after_offset: Annotated[int, msgspec.Meta(ge=0)] | None = None
    after_lines: list[Verbatim] | None = None


class OutputChunk(Message):
    lines: list[Verbatim] = []
    raw: bytes = b""
    offset: int = 0
    session_id: RoutedId = ""
