import json
import os
import time
from collections.abc import Callable
from typing import Any, Literal, get_args

import click

from gr.commands.shared.declaration import HelpSection, gr_group
from gr.commands.shared.invocation import (
    CommandOutput,
    Invocation,
    global_options,
    pass_client,
    pass_invocation,
)
from gr.commands.shared.parameters import SESSION, TEXT
from gr.completion import candidates
from protocol.client import Client
from protocol.durations import format_duration
from protocol.errors import GraithError
from protocol.messages import sandbox as wire
from protocol.messages.daemon import ReloadConfig
from protocol.messages.sandbox import AskSandbox, FileOperation, GetProfile, SandboxSubject
from protocol.messages.sessions import Environment
from protocol.paths import current_directory, tilde
from protocol.text import counted, inert_line

_HINTS = {
    "not_sandboxed": "the config gives this agent no sandbox",
    "private": "the sandbox has its own",
}
_VERBS = {"read": "read", "write": "write", "host": "reach"}


@gr_group("sandbox", HelpSection.GRAITH, hosts="run_there")
@global_options
def command() -> None:
    """Explain what the sandbox allows, and allow more."""


def _subject_options(function: Callable[..., Any]) -> Callable[..., Any]:
    function = click.option(
        "--session", type=SESSION, metavar="NAME", help="Ask about this session's sandbox."
    )(function)
    return click.option(
        "--agent",
        metavar="NAME",
        shell_complete=candidates.agents,
        help="Include this agent's own sandbox settings.",
    )(function)


def _subject(agent: str | None, session: str | None) -> SandboxSubject:
    if agent and session:
        raise click.UsageError("--agent cannot be used with --session")
    return SandboxSubject(current_directory(), agent, session)


@command.command()
@click.argument("target", metavar="[PATH|HOST]", type=TEXT, required=False)
@click.option("--path", help="Ask about this file or folder.")
@click.option(
    "--op",
    type=click.Choice(get_args(FileOperation)),
    default="read",
    help="Ask about this operation on the path.",
)
@click.option("--host", help="Ask about a connection to this network host.")
@click.option("--port", type=click.IntRange(1, 65535), default=443, help="Ask about this port on the host.")
@_subject_options
@pass_client
def why(
    client: Client,
    target: str | None,
    path: str | None,
    op: FileOperation,
    host: str | None,
    port: int,
    agent: str | None,
    session: str | None,
) -> CommandOutput:
    """Say whether a path or host is allowed, and how to allow it.

    Inside a sandbox, it answers for that session.
    """
    if [bool(target), bool(path), bool(host)].count(True) != 1:
        raise click.UsageError("give one path or one host")
    if target:
        target, is_path = _parse_target(target)
        path, host = (target, None) if is_path else (None, target)
    # The daemon follows no link for a sandboxed session, so those that are visible here are followed now.
    path = path and os.path.realpath(os.path.join(current_directory(), os.path.expanduser(path)))
    subject, environment = _subject(agent, session), Environment.current()
    verdict = client.request(
        AskSandbox(subject=subject, environment=environment, path=path, op=op, host=host or "", port=port)
    )
    places = ", ".join(tilde(each) for each in (verdict.granted_path, verdict.policy_source) if each)
    details = "; ".join(filter(None, [places, _HINTS.get(verdict.reason)]))
    lines = [f"{verdict.status} ({verdict.reason})" + (f": {details}" if details else "")]
    if verdict.remedy:
        lines.append(f"To allow it, run this outside any session: {verdict.remedy}")
    if verdict.obstacle:
        lines.append(f"Nothing can allow it: {verdict.obstacle}")
    return CommandOutput(verdict, "\n".join(lines))


# `why` has its own --host, so the global one is removed. To choose a machine, put --host before `why`.
why.params = [each for each in why.params if each.expose_value or each.name != "host"]


def _change_options(function: Callable[..., Any]) -> Callable[..., Any]:
    decorators = [
        click.argument("target", metavar="PATH|HOST", type=TEXT),
        click.option("--session", type=SESSION, metavar="NAME", help="Change it for this session alone."),
        click.option("--repo", is_flag=True, help="Change it for the repository that you are in."),
        click.option("--no-restart", is_flag=True, help="Leave running sessions as they are."),
    ]
    for decorator in reversed(decorators):
        function = decorator(function)
    return function


@command.command()
@_change_options
@click.option("--write", is_flag=True, help="Allow writing to the path, as well as reading it.")
@pass_invocation
def allow(
    invocation: Invocation, target: str, session: str | None, repo: bool, no_restart: bool, write: bool
) -> CommandOutput:
    """Let sandboxes use a path or a host.

    By default it is added to the config, for every session. Sessions that wait at an empty prompt are
    restarted with their conversations, and any others are named. A path has a / in it, or begins with ~ or a
    dot.
    """
    from gr.commands.shared.sandbox_config import add_to_config

    scope, (target, is_path) = _scope(session, repo) or "config", _parse_target(target)
    if write and not is_path:
        raise click.UsageError(f"--write needs a path, such as ./{target}")
    allowance = wire.Allowance("write" if write else "read" if is_path else "host", target)
    subject, environment = _subject(None, session), Environment.current()
    with invocation.connector.connect() as client:
        added = client.request(
            wire.Allow(allowance=allowance, scope=scope, subject=subject, environment=environment)
        )
        if scope == "config":
            add_to_config(invocation, added)
            client.request(ReloadConfig())
        line = f"{_holder(added)} can now {_VERBS[added.kind]} {tilde(added.target)}."
        return _apply(client, added.target, no_restart, {"allowed": added}, [line])


@command.command()
@_change_options
@pass_invocation
def revoke(
    invocation: Invocation, target: str, session: str | None, repo: bool, no_restart: bool
) -> CommandOutput:
    """Take back a path or a host that was allowed.

    By default it is taken from the config's common table, and from every repository and session. Sessions are
    restarted as for `gr sandbox allow`.
    """
    from gr.commands.shared.sandbox_config import remove_from_config

    scope, (target, is_path) = _scope(session, repo), _parse_target(target)
    target = os.path.normpath(target) if is_path else target
    subject, environment = _subject(None, session), Environment.current()
    with invocation.connector.connect() as client:
        if not scope:
            client.request(ReloadConfig())  # This is refused unless the caller is the person.
        removed = [] if scope else remove_from_config(invocation, target)
        if removed:
            client.request(ReloadConfig())
        removed += client.request(
            wire.Revoke(target=target, scope=scope, subject=subject, environment=environment)
        ).allowed
        if not removed:
            hint = "`gr sandbox list` shows what is, and `gr config edit` changes an agent's own table"
            raise GraithError("not_found", f"{tilde(target)} is not among the allowances", hint)
        lines = [f"Took {tilde(each.target)} from {_place(each)}." for each in removed]
        return _apply(client, target, no_restart, {"revoked": removed}, lines)


@command.command("list")
@click.option("--session", type=SESSION, metavar="NAME", help="List only what applies to this session.")
@pass_client
def list_allowances(client: Client, session: str | None) -> CommandOutput:
    """List allowances, refused hosts, and files saved in a sandbox."""
    found = client.request(wire.ListAllowances(session))
    width = max((len(tilde(each.target)) for each in found.allowed), default=0)
    lines = [f"{each.kind:5}  {tilde(each.target):{width}}  {_place(each)}" for each in found.allowed]
    lines = lines or ["Nothing more has been allowed."]
    if found.refused_hosts:
        lines += ["", "Refused hosts (`gr sandbox allow HOST --session NAME` allows one):"]
    for each in found.refused_hosts:
        age = format_duration(time.time() - each.last_at.timestamp())
        lines.append(
            f"{each.host}, port {each.port}: {each.session}, {counted(each.times, 'time')}, last {age} ago"
        )
    if found.saved_files:
        lines += ["", "Saved in a sandbox's own ~ or /tmp:"]
    lines += (
        inert_line(f"{each.inside}: {each.session}, at {tilde(each.path)}") for each in found.saved_files
    )
    return CommandOutput(found, "\n".join(lines))


def _scope(session: str | None, repo: bool) -> wire.AllowanceScope | None:
    if session is not None and repo:
        raise click.UsageError("--session cannot be used with --repo")
    if session == "":  # An unset shell variable must not widen every session.
        raise click.UsageError("--session needs a name")
    return "session" if session else "repo" if repo else None


def _parse_target(text: str) -> tuple[str, bool]:
    """Return the PATH|HOST argument as a full path or a lower-case host, and whether it is a path."""
    if "://" in text:
        raise click.UsageError("give the host alone, such as example.com")
    if "/" in text or text.startswith(("~", ".")):
        return os.path.join(current_directory(), os.path.expanduser(text)), True
    if os.path.lexists(text):
        raise click.UsageError(f"write ./{text} for the path, or run this in another folder for the host")
    return text.lower(), False


def _holder(allowance: wire.ScopedAllowance) -> str:
    owner = allowance.owner
    return {"config": "Every sandbox", "repo": f"Sandboxes of {tilde(owner)}", "session": owner}[
        allowance.scope
    ]


def _place(allowance: wire.ScopedAllowance) -> str:
    kind = {"config": "the config's", "repo": "the repository", "session": "the session"}[allowance.scope]
    return f"{kind} {tilde(allowance.owner)}"


def _apply(
    client: Client, target: str, no_restart: bool, value: dict[str, object], lines: list[str]
) -> CommandOutput:
    """Have the daemon restart the sessions whose access to `target` has changed, and return the output.

    The output is `value` and `lines`, plus which sessions were restarted and which keep their old sandbox.
    """
    applied = client.request(wire.ApplyAllowances(target, Environment.current(), not no_restart))
    lines = lines + [f"Restarted {name} to apply that." for name in applied.restarted]
    lines += [
        f"{name} keeps its old sandbox until `gr restart {name}`, since {reason}."
        for name, reason in applied.waiting.items()
    ]
    return CommandOutput(
        value | {"restarted": applied.restarted, "waiting": applied.waiting}, "\n".join(lines)
    )


@command.command()
@click.option(
    "--backend", type=click.Choice(["nono", "safehouse"]), help="Use this backend in place of the config's."
)
@_subject_options
@pass_client
def profile(
    client: Client, backend: Literal["nono", "safehouse"] | None, agent: str | None, session: str | None
) -> CommandOutput:
    """Print the nono profile or safehouse command line that applies."""
    if backend and session:
        raise click.UsageError("--backend cannot be used with --session")
    content = client.request(GetProfile(_subject(agent, session), Environment.current(), backend)).content
    return CommandOutput(content, json.dumps(content, indent=2))
