"""Builds the dialogs that create, fork, rename, prompt, message, stop and delete a session.

The picker and the keys after the prefix use the same dialogs.
"""

import contextlib
import os
import shlex
import shutil

from gr.tui.base import ScreenResult
from gr.tui.dialog import ConfirmDialog, OverlayDialog
from gr.tui.fleet_model import FleetModel
from gr.tui.form import ChoiceField, FormDialog, LineField, ParagraphField
from protocol.errors import GraithError
from protocol.messages.agents import ListAgents
from protocol.messages.messaging import Send
from protocol.messages.sessions import Create, Delete, Environment, Fork, GetSession, Rename, Session, Stop
from protocol.messages.terminal import TypeText
from protocol.paths import current_directory, tilde
from protocol.text import counted

LOCAL_HOST_LABEL = "this machine"


def create(model: FleetModel, selected: Session | None) -> OverlayDialog:
    """Return the form for a new session. Its host and repository default to those of `selected`."""
    environment, (cols, rows) = Environment.current(), shutil.get_terminal_size()
    host, repo = selected and selected.host, selected and selected.repo_path
    host = None if host in model.down else host
    with (model.connector.for_host(host) if host else model.connector).reconnect(timeout=0) as client:
        agents = client.request(ListAgents(environment)).names
    if selected and selected.host and repo:
        from gr.client.hosts.remote import remote_of

        repo = remote_of(model.connector, selected.host).path_map.to_local(repo)

    def request(name: str, agent: str, repo: str, base: str, *rest: str) -> Create:
        *chosen, prompt = rest
        name = ":".join([*(each for each in chosen if each != LOCAL_HOST_LABEL), name.strip()])
        folder = os.path.abspath(os.path.expanduser(repo.strip())) if repo.strip() else None
        built = Create(name=name, environment=environment, agent=agent, cols=cols, rows=rows)
        built.repo, built.base, built.prompt = folder, base.strip() or None, prompt.strip() or None
        return built

    fields: dict[str, LineField | ParagraphField | ChoiceField] = {
        "Name": LineField(),
        "Agent": ChoiceField(agents),
        "Repository": LineField(tilde(repo or current_directory()), "none"),
        "Base": LineField(placeholder="the default branch"),
    }
    if model.connector.other_hosts:
        fields["Host"] = ChoiceField(
            sorted([LOCAL_HOST_LABEL, *model.connector.other_hosts], key=lambda each: each != host)
        )
    fields["Prompt"] = ParagraphField("optional")
    return FormDialog(
        model, "Create a session", fields, request, _started, "" if model.sessions else "No sessions yet."
    )


def fork(model: FleetModel, session: Session) -> OverlayDialog:
    def request(name: str, prompt: str) -> Fork:
        built = Fork(session=session.id, name=name.strip(), environment=Environment.current())
        built.prompt, (built.cols, built.rows) = prompt.strip() or None, shutil.get_terminal_size()
        return built

    taken = {other.name for other in model.sessions.values()}
    free = next(name for n in range(2, len(taken) + 3) if (name := f"{session.name[:59]}-{n}") not in taken)
    note = "The fork gets its own worktree, with this work and conversation."
    fields: dict[str, LineField | ParagraphField | ChoiceField] = {
        "Name": LineField(free.rpartition(":")[2]),
        "Prompt": ParagraphField("optional"),
    }
    return FormDialog(model, f"Fork {session.name}", fields, request, _started, note)


def _started(session: Session) -> ScreenResult:
    return ScreenResult(f"Started {session.name}.", created=session.id)


def rename(model: FleetModel, session: Session) -> OverlayDialog:
    return FormDialog(
        model,
        f"Rename {session.name}",
        {"Name": LineField(session.name.rpartition(":")[2])},
        lambda name: Rename(session.id, name.strip()),
        lambda renamed: ScreenResult(f"Renamed {session.name} to {renamed.name}."),
    )


def prompt(model: FleetModel, session: Session) -> OverlayDialog:
    return FormDialog(
        model,
        f"Prompt {session.name}",
        {"Prompt": ParagraphField()},
        lambda text: TypeText(session.id, text, environment=Environment.current()),
        lambda _: ScreenResult(f"Prompted {session.name}."),
    )


def message(model: FleetModel, session: Session) -> OverlayDialog:
    return FormDialog(
        model,
        f"Message {session.name}",
        {"Message": ParagraphField("it waits in the inbox until the agent is free")},
        lambda body: Send(body=body, session=session.id),
        lambda _: ScreenResult(f"Wrote to {session.name}."),
    )


def stop(model: FleetModel, session: Session) -> OverlayDialog:
    detail = "Its worktree stays, and r resumes it."
    return ConfirmDialog(model, f"Stop {session.name}?", detail, Stop(session.id), f"Stopped {session.name}.")


def delete(model: FleetModel, session: Session) -> OverlayDialog:
    # Its files may have been edited by hand since the agent last did anything.
    if session.host not in model.down:
        with (
            contextlib.suppress(GraithError),
            model.connector.for_session(session.id).reconnect(timeout=0) as client,
        ):
            session = client.request(GetSession(session.id))
    undo = f"`gr restore {shlex.quote(session.name)}` brings it back"
    detail = f"{_describe_unsaved_work(session)}\n\n{undo}, with all its work."
    return ConfirmDialog(
        model, f"Delete {session.name}?", detail, Delete(session.id), f"Deleted {session.name}. {undo}."
    )


def _describe_unsaved_work(session: Session) -> str:
    """Say in a sentence what work of a session exists nowhere else, for the delete dialog."""
    if session.workspace in ("in_place", "shared"):
        return f"Its folder, {tilde(session.worktree_path)}, stays as it is."
    if session.workspace == "scratch":
        return "It has no repository, so its files are saved nowhere else."
    if session.dirty is None or session.worktree_missing:
        return "git cannot tell whether it has unsaved work."
    unsaved = ["uncommitted changes"] if session.dirty else []
    if session.unpushed_count:
        unsaved.append(counted(session.unpushed_count, "unpushed commit"))
    unsaved += session.unsaved
    return f"It has {' and '.join(unsaved) or 'no uncommitted changes or unpushed commits'}."
