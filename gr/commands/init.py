import os

import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from protocol.environment import session_token
from protocol.messages.sessions import Environment
from protocol.messages.work import Initialized, ProposeProject, Trust
from protocol.paths import current_directory, tilde
from protocol.text import inert_block


@gr_command("init", HelpSection.REPOSITORY, hosts="run_there")
@click.option(
    "-C",
    "--repo",
    type=click.Path(resolve_path=True),
    help="Use this repository. By default, the one you are in.",
)
@click.option("-y", "--yes", is_flag=True, help="Write the files without asking, and leave them untrusted.")
@pass_invocation
def command(invocation: Invocation, repo: str | None, yes: bool) -> CommandOutput:
    """Write a first .graith.toml and .worktreeinclude for a project.

    It recognises Python, Node, Rust and Go. It shows the files and asks before writing, and never replaces a
    file. Their commands run only once you trust them.
    """
    folder = repo or current_directory()
    with invocation.connector.connect() as client:
        proposal = client.request(ProposeProject(folder, Environment.current()))
    shown = [f"── {tilde(file.path)}\n{file.text}" for file in proposal.files]
    shown += [f"Note: {note}." for note in proposal.notes]
    has_commands = any(file.path.endswith(".toml") for file in proposal.files)
    asks = bool(proposal.files) and os.isatty(0) and not (yes or invocation.json or session_token())
    if asks:
        click.echo(inert_block("\n".join(shown)), err=True)
        shown = []
        question = "Write this, and let its commands run?" if has_commands else "Write this?"
        if not click.confirm(question, err=True):
            return CommandOutput(Initialized([], proposal.notes, False), "Nothing was written.")
    for file in proposal.files:
        with open(file.path, "x", encoding="utf-8") as opened:
            opened.write(file.text)
    if trusted := asks and has_commands:
        with invocation.connector.connect() as client:
            client.request(Trust(folder))
    names = " and ".join(os.path.basename(file.path) for file in proposal.files)
    shown.append(f"Wrote {names}." if names else "Nothing was written.")
    if has_commands:
        shown.append("It is trusted." if trusted else "No command runs until you read it and run `gr trust`.")
    return CommandOutput(Initialized(proposal.files, proposal.notes, trusted), inert_block("\n".join(shown)))
