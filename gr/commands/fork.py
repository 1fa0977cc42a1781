from typing import IO

import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import SESSION, TEXT
from gr.commands.shared.start_session import first_prompt, start, starting_options
from protocol.messages.sessions import Environment, Fork


@gr_command("fork", HelpSection.START)
@click.argument("source", type=SESSION)
@click.argument("name", type=TEXT)
@click.option("--background", is_flag=True, help="Do not attach. This is implied without a terminal.")
@click.option(
    "--trust-work", is_flag=True, help="Let setup run a sandboxed session's unmerged work with no sandbox."
)
@starting_options
@pass_invocation
def command(
    invocation: Invocation,
    source: str,
    name: str,
    background: bool,
    trust_work: bool,
    prompt: str | None,
    prompt_file: IO[str] | None,
) -> CommandOutput | None:
    """Start a session from a copy of another's work and conversation."""
    prompt = first_prompt(prompt, prompt_file)
    request = Fork(
        session=source, name=name, environment=Environment.current(), prompt=prompt, trusts_work=trust_work
    )
    return start(invocation, request, background)
