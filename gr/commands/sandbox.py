import json
import os
from collections.abc import Callable
from typing import Any, Literal, get_args

import click

from gr.commands.shared.declaration import HelpSection, gr_group
from gr.commands.shared.invocation import CommandOutput, global_options, pass_client
from gr.commands.shared.parameters import SESSION
from gr.completion import candidates
from protocol.client import Client
from protocol.messages.sandbox import AskSandbox, FileOperation, GetProfile, SandboxSubject
from protocol.messages.sessions import Environment
from protocol.paths import current_directory, tilde

_HINTS = {
    "path_not_granted": "sandbox.read_dirs or sandbox.write_dirs can grant it",
    "host_not_listed": "add it to sandbox.network.allow_domains",
    "not_sandboxed": "the config gives this agent no sandbox",
}


@gr_group("sandbox", HelpSection.GRAITH, hosts="run_there")
@global_options
def command() -> None:
    """Explain what the sandbox allows.

    Only the config can change the sandbox.
    """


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
    path: str | None,
    op: FileOperation,
    host: str | None,
    port: int,
    agent: str | None,
    session: str | None,
) -> CommandOutput:
    """Say whether a path or a host would be allowed, and why."""
    if bool(path) == bool(host):
        raise click.UsageError("give either --path or --host")
    path = path and os.path.join(current_directory(), os.path.expanduser(path))
    subject, environment = _subject(agent, session), Environment.current()
    verdict = client.request(
        AskSandbox(subject=subject, environment=environment, path=path, op=op, host=host or "", port=port)
    )
    places = ", ".join(tilde(each) for each in (verdict.granted_path, verdict.policy_source) if each)
    details = "; ".join(filter(None, [places, _HINTS.get(verdict.reason)]))
    return CommandOutput(
        verdict, f"{verdict.status} ({verdict.reason})" + (f": {details}" if details else "")
    )


# `why` has its own --host, so the global one is removed. To choose a machine, put --host before `why`.
why.params = [each for each in why.params if each.expose_value or each.name != "host"]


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
