"""The dialog for each thing that a person does to a session, the same after the prefix and in a list."""

import contextlib
import os
import shlex
import shutil

from gr.tui.base import Outcome
from gr.tui.dialog import Confirm, Dialog
from gr.tui.form import Choice, Form, Line, Paragraph
from gr.tui.model import Model
from protocol.errors import GraithError
from protocol.messages.agents import ListAgents
from protocol.messages.messaging import Send
from protocol.messages.sessions import Create, Delete, Environment, Fork, GetSession, Rename, Session, Stop
from protocol.messages.terminal import TypeText
from protocol.paths import current_directory, tilde
from protocol.text import counted

HERE = "this machine"


def create(model: Model, beside: Session | None) -> Dialog:
    environment, (cols, rows) = Environment.current(), shutil.get_terminal_size()
    host, repo = beside and beside.host, beside and beside.repo_path
    host = None if host in model.down else host
    with (model.connector.at(host) if host else model.connector).reconnect(timeout=0) as client:
        agents = client.request(ListAgents(environment)).names
    if beside and beside.host and repo:
        from gr.client.hosts.remote import remote_of

        repo = remote_of(model.connector, beside.host).path_map.to_local(repo)

    def request(name: str, agent: str, repo: str, base: str, *rest: str) -> Create:
        *chosen, prompt = rest
        name = ":".join([*(each for each in chosen if each != HERE), name.strip()])
        folder = os.path.abspath(os.path.expanduser(repo.strip())) if repo.strip() else None
        wishes = Create(name=name, environment=environment, agent=agent, cols=cols, rows=rows)
        wishes.repo, wishes.base, wishes.prompt = folder, base.strip() or None, prompt.strip() or None
        return wishes

    fields: dict[str, Line | Paragraph | Choice] = {
        "Name": Line(),
        "Agent": Choice(agents),
        "Repository": Line(tilde(repo or current_directory()), "none"),
        "Base": Line(placeholder="the default branch"),
    }
    if model.connector.others:
        fields["Host"] = Choice(sorted([HERE, *model.connector.others], key=lambda each: each != host))
    fields["Prompt"] = Paragraph("optional")
    return Form(
        model, "Create a session", fields, request, _started, "" if model.sessions else "No sessions yet."
    )


def fork(model: Model, session: Session) -> Dialog:
    def request(name: str, prompt: str) -> Fork:
        wishes = Fork(session=session.id, name=name.strip(), environment=Environment.current())
        wishes.prompt, (wishes.cols, wishes.rows) = prompt.strip() or None, shutil.get_terminal_size()
        return wishes

    taken = {other.name for other in model.sessions.values()}
    free = next(name for n in range(2, len(taken) + 3) if (name := f"{session.name[:59]}-{n}") not in taken)
    note = "The fork gets its own worktree, with this work and conversation."
    fields: dict[str, Line | Paragraph | Choice] = {
        "Name": Line(free.rpartition(":")[2]),
        "Prompt": Paragraph("optional"),
    }
    return Form(model, f"Fork {session.name}", fields, request, _started, note)


def _started(session: Session) -> Outcome:
    return Outcome(f"Started {session.name}.", created=session.id)


def rename(model: Model, session: Session) -> Dialog:
    return Form(
        model,
        f"Rename {session.name}",
        {"Name": Line(session.name.rpartition(":")[2])},
        lambda name: Rename(session.id, name.strip()),
        lambda renamed: Outcome(f"Renamed {session.name} to {renamed.name}."),
    )


def prompt(model: Model, session: Session) -> Dialog:
    return Form(
        model,
        f"Prompt {session.name}",
        {"Prompt": Paragraph()},
        lambda text: TypeText(session.id, text, environment=Environment.current()),
        lambda _: Outcome(f"Prompted {session.name}."),
    )


def message(model: Model, session: Session) -> Dialog:
    return Form(
        model,
        f"Message {session.name}",
        {"Message": Paragraph("it waits in the inbox until the agent is free")},
        lambda body: Send(body=body, session=session.id),
        lambda _: Outcome(f"Wrote to {session.name}."),
    )


def stop(model: Model, session: Session) -> Dialog:
    detail = "Its worktree stays, and r resumes it."
    return Confirm(model, f"Stop {session.name}?", detail, Stop(session.id), f"Stopped {session.name}.")


def delete(model: Model, session: Session) -> Dialog:
    # Its files may have been edited by hand since the agent last did anything.
    if session.host not in model.down:
        with contextlib.suppress(GraithError), model.connector.of(session.id).reconnect(timeout=0) as client:
            session = client.request(GetSession(session.id))
    undo = f"`gr restore {shlex.quote(session.name)}` brings it back"
    detail = f"{_at_stake(session)}\n\n{undo}, with all its work."
    return Confirm(
        model, f"Delete {session.name}?", detail, Delete(session.id), f"Deleted {session.name}. {undo}."
    )


def _at_stake(session: Session) -> str:
    if session.workspace in ("in_place", "shared"):
        return f"Its folder, {tilde(session.worktree_path)}, stays as it is."
    if session.workspace == "scratch":
        return "It has no repository, so its files are saved nowhere else."
    if session.dirty is None or session.worktree_missing:
        return "git cannot tell whether it has unsaved work."
    unsaved = ["uncommitted changes"] if session.dirty else []
    unsaved += [counted(session.unpushed_count, "unpushed commit")] * bool(session.unpushed_count)
    unsaved += session.unsaved
    return f"It has {' and '.join(unsaved) or 'no uncommitted changes or unpushed commits'}."
