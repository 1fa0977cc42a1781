import os
import shlex

import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import SESSION
from protocol.errors import GraithError
from protocol.messages.hosts import Fetch, TakeSnapshot
from protocol.messages.sessions import Environment
from protocol.paths import current_directory


@gr_command("fetch", HelpSection.MERGE)
@click.argument("session", metavar="HOST:SESSION", type=SESSION)
@click.option(
    "--as", "name", metavar="NAME", help="Give the copy this name. By default it keeps the same name."
)
@click.option(
    "-C",
    "--repo",
    metavar="PATH",
    type=click.Path(resolve_path=True),
    help="Copy into this repository. By default, the one that maps to the session's.",
)
@pass_invocation
def command(invocation: Invocation, session: str, name: str | None, repo: str | None) -> CommandOutput:
    """Copy a session's work from another host, to diff and merge here.

    The copy is a stopped session, and includes uncommitted files. Run the command again to update it.
    """
    from gr.client.hosts.remote import remote_of

    if not (host := invocation.connector.host):
        raise click.UsageError(f"name a session on another host, such as box:{session}")
    remote = remote_of(invocation.connector, host)
    with remote.connect() as there, remote.local.connect() as here:
        snapshot = there.request(TakeSnapshot(session))
        if not snapshot.store:
            hint = "upgrade it there, and run `gr daemon restart`"
            raise GraithError("version", f"graith on {host} is too old to send all of a session's work", hint)
        theirs = snapshot.session.repo_path or ""
        mapped = remote.path_map.to_local(theirs)
        request = Fetch(
            snapshot=snapshot,
            name=name,
            repo=repo or (mapped if os.path.isdir(mapped) else current_directory()),
            git_variables=remote.ssh.git_variables(theirs, snapshot.store),
            environment=Environment.current(),
        )
        try:
            fetched = here.request(request)
        except GraithError as error:
            if error.code == "not_a_repo":
                error.hint = f"name your clone of {host}:{theirs} with -C, or map it in hosts.{host}.repos"
            raise
    copy, quoted = fetched.session, shlex.quote(fetched.session.name)
    if not fetched.changed:
        return CommandOutput(copy, f"{copy.name} has all that {snapshot.session.name} has.")
    option = "" if copy.dirty is False else " --commit"
    ways = f"`gr diff {quoted}` shows it, and `gr merge {quoted}{option}` takes it."
    return CommandOutput(copy, f"Fetched {snapshot.session.name} as {copy.name}, on {copy.branch}. {ways}")
