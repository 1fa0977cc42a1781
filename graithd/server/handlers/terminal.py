import contextlib

from graithd.server.authority import ANYONE, FAMILY
from graithd.server.routing import Call, handles
from graithd.sessions import send_keys
from graithd.sessions.restart import wake
from graithd.state.environment import follow_ssh_agent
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

    def __init__(self, call: Call, session_id: str, request: Attach) -> None:
        self.call = call
        self.session_id = session_id
        self._console = call.fleet.console(session_id)
        self._monitor = call.fleet.monitor(session_id)
        self._bar = call.fleet.settings.config.status_bar.side
        self._viewer = Viewer(call.peer, Layout.of(request.size, self._bar), request.terminal)
        if request.colors:
            self._set_colors(request.colors)
        call.bars.hosts[session_id] = request.host
        call.bars.update(session_id)
        self._console.attach(self._viewer, request.reconnect)
        call.fleet.registry.changed(session_id)
        if call.caller:
            call.fleet.nested_attaches.append((call.caller, session_id))
        else:
            self._monitor.mark_seen()
            self._monitor.approvals.reveal()

    def receive(self, item: Message | bytes) -> None:
        match item:
            case bytes() if self.call.caller and self._monitor.dialog_open:
                self._console.audience.flash("only the person can answer this dialog")
            case bytes():
                self._console.type_keys(self._viewer, item)
            case Resize():
                self._console.resize(self._viewer, Layout.of(item.size, self._bar), item.cursor_row)
            case SetColors():
                self._set_colors(item.colors)
            case Flash():
                self._console.audience.flash(item.text[:1000])

    def drained(self) -> None:
        if self._console.viewers and not self._viewer.live:
            self._console.audience.repaint()

    def close(self) -> None:
        self.call.peer.attachment = None
        if self.call.caller:
            self.call.fleet.nested_attaches.remove((self.call.caller, self.session_id))
        self._console.detach(self._viewer)
        self.call.fleet.registry.changed(self.session_id)

    def _set_colors(self, colors: Colors) -> None:
        self.call.fleet.colors = colors
        self._console.recording.set_colors(colors)


def _shows(call: Call, outer: str, inner: str | None) -> bool:
    """Whether the screen of `outer` is that of `inner`, or shows it through nested attaches."""
    nested = call.fleet.nested_attaches
    return outer == inner or any(_shows(call, shown, inner) for viewer, shown in nested if viewer == outer)


@handles(Attach, FAMILY)
async def attach(call: Call, request: Attach) -> Attached:
    fleet = call.fleet
    record = fleet.registry.find(request.session)
    if _shows(call, record.id, call.caller):
        hint = "it would show its own output, without end"
        raise GraithError("self_attach", f"cannot attach to {record.name} from inside itself", hint)
    if call.peer.attachment:
        call.peer.attachment.close()
    if not call.peer.closed:
        call.peer.attachment = ViewerAttachment(call, record.id, request)
    follow_ssh_agent(fleet.paths, request.ssh_auth_sock)
    try:
        await wake(fleet, record)
    except GraithError as error:
        fleet.console(record.id).audience.flash(str(error))
    fleet.trees.check_soon(record.id)
    live = {other.id for other in fleet.registry.live()} - {record.id}
    earlier = [session_id for session_id in fleet.recently_attached if session_id in live]
    fleet.recently_attached = [record.id, *earlier]
    keys, bar = fleet.settings.config.keybindings.bound(), fleet.settings.config.status_bar.side
    return Attached(view(fleet, record.id), keys, bar, previous=next(iter(earlier), None))


@handles(Detach, ANYONE)
async def detach(call: Call, request: Detach) -> Done:
    if call.peer.attachment:
        call.peer.attachment.close()
    return Done()


@handles(TypeText, FAMILY)
async def type_text(call: Call, request: TypeText) -> Done:
    await send_keys.type_text(call.fleet, call.fleet.registry.find(request.session), request, call.caller)
    return Done()


@handles(ReadOutput, FAMILY, waits=True)
async def read(call: Call, request: ReadOutput) -> Done:
    record = call.fleet.registry.find(request.session)
    if request.follow and record.id == call.caller:
        raise GraithError("self_attach", f"cannot follow {record.name} from inside itself")
    async with contextlib.aclosing(read_output(call.fleet.console(record.id), request)) as chunks:
        async for chunk in chunks:
            chunk.session_id = record.id
            call.peer.send(chunk)
            await call.peer.drain()
    return Done()
