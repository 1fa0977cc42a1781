import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, pass_client
from protocol.client import Client
from protocol.messages.work import Trust
from protocol.paths import current_directory, tilde


@gr_command("trust", HelpSection.REPOSITORY)
@click.option(
    "-C",
    "--repo",
    type=click.Path(resolve_path=True),
    help="Use this repository. By default, the one you are in.",
)
@click.option("--show", is_flag=True, help="Only print the file, and whether it is trusted.")
@click.option("--revoke", is_flag=True, help="Stop trusting the file.")
@pass_client
def command(client: Client, repo: str | None, show: bool, revoke: bool) -> CommandOutput:
    """Allow the commands in this repository's .graith.toml to run.

    The trust lasts until the file changes.
    """
    if show and revoke:
        raise click.UsageError("--show cannot be used with --revoke")
    found = client.request(Trust(repo or current_directory(), None if show else not revoke))
    verdict = f"{tilde(found.path)} is {'trusted' if found.trusted else 'not trusted'}."
    return CommandOutput(found, verdict if revoke else f"{found.text.strip()}\n\n{verdict}")
