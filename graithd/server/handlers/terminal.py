"""Handles the requests that use a session's terminal: attach, detach, type and read its output."""

import contextlib

from graithd.agents.launch import is_shell
from graithd.server.authority import ANYONE, FAMILY
from graithd.server.routing import Call, handles
from graithd.sessions import send_keys
from graithd.sessions.restart import wake
from graithd.state.environment import follow_ssh_agent
from graithd.state.live_session import LiveSession
from graithd.state.session_view import view
from graithd.terminal.layout import Layout
from graithd.terminal.read_output import read_output
from graithd.terminal.viewers import Viewer
from protocol.errors import GraithError
from protocol.messages import Done, Message
from protocol.messages.sessions import Colors
from protocol.messages.terminal import (
    Attach,
    Attached,
    Detach,
    Flash,
    ReadOutput,
    Resize,
    SetColors,
    TypeText,
)


class ViewerAttachment:
    """Joins a connection to a session's console."""

    def __init__(self, call: Call, session: LiveSession, request: Attach) -> None:
        self.call = call
        self._session = session
        self._console = session.console
        self._bar = call.fleet.settings.config.status_bar.side
        self._viewer = Viewer(call.peer, Layout.of(request.size, self._bar), request.terminal)
        self._is_read_only = _is_read_only(call)
        if request.colors and not self._is_read_only:
            self._set_colors(request.colors)
        call.bars.hosts[session.id] = request.host
        call.bars.update(session)
        self._console.attach(self._viewer, request.reconnect)
        session.changed()
        if call.caller:
            call.viewers.add_nested(call.caller, session.id)
        else:
            session.monitor.mark_seen()
            session.monitor.approvals.reveal_hidden_dialogs()

    def receive(self, item: Message | bytes) -> None:
        match item:
            case bytes() if self._is_read_only:
                self._console.viewer_group.flash("only the person can type here: an agent uses `gr type`")
            case SetColors() | Flash() if self._is_read_only:
                pass
            case bytes():
                self._session.input.forward(self._viewer, item, by_session=bool(self.call.caller))
            case Resize():
                self._console.resize(self._viewer, Layout.of(item.size, self._bar), item.cursor_row)
            case SetColors():
                self._set_colors(item.colors)
            case Flash():
                self._console.viewer_group.flash(item.text[:1000])

    def drained(self) -> None:
        if self._console.viewers and not self._viewer.live:
            self._console.viewer_group.repaint()

    def close(self) -> None:
        self.call.peer.attachment = None
        if self.call.caller:
            self.call.viewers.remove_nested(self.call.caller, self._session.id)
        self._console.detach(self._viewer)
        self._session.changed()

    def _set_colors(self, colors: Colors) -> None:
        self.call.viewers.colors = colors
        self._console.recording.set_colors(colors)


def _is_read_only(call: Call) -> bool:
    """Whether the caller may only watch the session that it attaches to, and not type in it.

    That is so if the caller is a session, since its keys would get round the limits of `gr type`. A shell
    session with no sandbox is the exception, as there it is the person who types.
    """
    if not call.caller:
        return False
    record = call.fleet.registry.records[call.caller]
    agent = call.fleet.settings.config.agents.get(record.agent)
    return bool(record.sandbox) or not (agent and is_shell(agent))


@handles(Attach, FAMILY)
async def attach(call: Call, request: Attach) -> Attached:
    fleet = call.fleet
    session = fleet.find(request.session)
    if call.viewers.shows(session.id, call.caller):
        hint = "it would show its own output, without end"
        raise GraithError("self_attach", f"cannot attach to {session.name} from inside itself", hint)
    if call.peer.attachment:
        call.peer.attachment.close()
    if not call.peer.closed:
        call.peer.attachment = ViewerAttachment(call, session, request)
    follow_ssh_agent(fleet.paths, request.ssh_auth_sock)
    try:
        await wake(session)
    except GraithError as error:
        session.console.viewer_group.flash(str(error))
    session.git_status.check_soon()
    previous = call.viewers.note_attach(session.id)
    keys, bar = fleet.settings.config.keybindings.bound(), fleet.settings.config.status_bar.side
    return Attached(view(session), keys, bar, previous=previous)


@handles(Detach, ANYONE)
async def detach(call: Call, request: Detach) -> Done:
    if call.peer.attachment:
        call.peer.attachment.close()
    return Done()


@handles(TypeText, FAMILY)
async def type_text(call: Call, request: TypeText) -> Done:
    session = call.fleet.find(request.session)
    await send_keys.type_text(session, request, send_keys.wake_depth(call.fleet, call.caller))
    return Done()


@handles(ReadOutput, FAMILY, waits=True)
async def read(call: Call, request: ReadOutput) -> Done:
    session = call.fleet.find(request.session)
    if request.follow and session.id == call.caller:
        raise GraithError("self_attach", f"cannot follow {session.name} from inside itself")
    is_sandboxed = bool(session.record.sandbox)
    async with contextlib.aclosing(read_output(session.console, request, is_sandboxed)) as chunks:
        async for chunk in chunks:
            chunk.session_id = session.id
            call.peer.send(chunk)
            await call.peer.drain()
    return Done()
