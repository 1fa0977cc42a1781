"""Builds the full-screen apps that keys after the prefix open, such as the picker and the dialogs."""

from gr.client.connector import Connector
from gr.client.logs import read_lines
from gr.tui import session_dialogs
from gr.tui.app import ScreenApp
from gr.tui.approvals import ApprovalsDialog
from gr.tui.base import GraithApp
from gr.tui.dialog import HelpDialog
from gr.tui.diff_review import DiffReview
from gr.tui.exited import ExitedScreen
from gr.tui.fleet_model import FleetModel
from gr.tui.picker import Picker
from gr.tui.scrollback import ScrollbackApp
from protocol.messages.terminal import Attached, Ended

_ACTION_DESCRIPTIONS = {
    "detach": "Detach",
    "session_list": "Pick a session",
    "search": "Find a session by name",
    "longest_waiting": "Go to the session that has waited longest",
    "approvals": "Review approvals",
    "review": "Read its diff, and comment on it",
    "next_session": "Next session",
    "prev_session": "Previous session",
    "last_session": "Back to the last session",
    "new_session": "Create a session",
    "fork_session": "Fork this session",
    "rename_session": "Rename it",
    "delete_session": "Delete it",
    "restart_session": "Restart it, if it has stopped",
    "shell": "Open a shell in its worktree",
    "scroll_mode": "Page and search its history",
    "prefix": "Send the prefix to the agent",
}
_DIALOGS = {
    "new_session": session_dialogs.create,
    "fork_session": session_dialogs.fork,
    "rename_session": session_dialogs.rename,
    "delete_session": session_dialogs.delete,
    "approvals": ApprovalsDialog,
}


def overlay(action: str, connector: Connector, attached: Attached) -> GraithApp:
    """Return the full-screen app, such as the picker or a dialog, that an action of `[keybindings]` opens."""
    session, keys = attached.session, attached.keybindings
    if action == "scroll_mode":
        with connector.for_session(session.id).reconnect(timeout=0) as client:
            return ScrollbackApp(read_lines(client, session.id, "styled"))
    model = _model(connector, session.id)
    if action in ("session_list", "search"):
        return ScreenApp(Picker(model, session.id, filtering=action == "search"))
    if action == "review":
        return ScreenApp(DiffReview(model, session))
    if action == "help":
        meanings = {keys[name]: meaning for name, meaning in _ACTION_DESCRIPTIONS.items() if name in keys}
        return ScreenApp(HelpDialog(model, f"After {keys['prefix']}", meanings), behind=session.id)
    return ScreenApp(_DIALOGS[action](model, model.sessions.get(session.id, session)), behind=session.id)


def after_exit(connector: Connector, attached: Attached, ended: Ended) -> GraithApp:
    """Return the app that is shown after the attached agent has exited."""
    model = _model(connector, attached.session.id)
    return ScreenApp(
        ExitedScreen(model, model.sessions.get(attached.session.id, attached.session), ended.exit_code)
    )


def _model(connector: Connector, current: str) -> FleetModel:
    if not connector.handshake:  # The attach went straight to another host.
        connector.connect().close()
    return FleetModel(connector, current)
