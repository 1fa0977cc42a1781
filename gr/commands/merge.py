import click
from msgspec.structs import replace

from gr import completers
from gr.invocation import Invocation, Output, pass_invocation
from protocol.messages.sessions import Environment
from protocol.messages.work import Merge, MergeResult, Method
from protocol.text import inert_line


@click.command("merge")
@click.argument("sessions", nargs=-1, required=True, shell_complete=completers.sessions)
@click.option("--squash", is_flag=True, help="Make one commit of each session's work.")
@click.option("--rebase", is_flag=True, help="Put its commits on top of the base.")
@click.option("--commit", is_flag=True, help="Commit its uncommitted work too.")
@click.option("-m", "--message", help="For the commits that this makes.")
@click.option("--into", metavar="BRANCH", help="In place of its base.")
@click.option("--no-check", is_flag=True, help="Do not run the repository's check.")
@click.option("--hand-back", is_flag=True, help="Send a conflict or a failed check to the agent.")
@click.option("--push", is_flag=True, help="Push the base to origin.")
@click.option("--delete", is_flag=True, help="Delete each session that is merged.")
@pass_invocation
def command(
    invocation: Invocation,
    sessions: tuple[str, ...],
    squash: bool,
    rebase: bool,
    message: str | None,
    into: str | None,
    no_check: bool,
    **switches: bool,
) -> None:
    """Merge sessions into their base, one after another, each only if the result passes the check.

    One that fails changes nothing, and the rest go on. The exit code is then 1.
    """
    if squash and rebase:
        raise click.UsageError("--squash cannot be used with --rebase")
    method: Method = "squash" if squash else "rebase" if rebase else "merge"
    request = Merge(
        sessions=[*sessions], environment=Environment.current(), method=method, into=into, message=message
    )
    request = replace(request, check=not no_check, **switches)
    with invocation.connector.connect() as client:
        merged = client.request(request)
    host = f"on {invocation.connector.host}, " if invocation.connector.host else ""
    invocation.print(Output(merged, "\n".join(host + _line(result) for result in merged.results)))
    click.get_current_context().exit(any(result.message for result in merged.results))


def _line(result: MergeResult) -> str:
    verdict = {
        "merged": f"merged into {result.base} ({(result.commit or '')[:10]})",
        "nothing": f"has nothing that {result.base} lacks",
    }.get(result.status, "not merged")
    extras = {"pushed": result.pushed, "deleted": result.deleted, "handed back": result.handed_back}
    parts = [verdict, result.message, *(word for word, done in extras.items() if done)]
    return inert_line(f"{result.session}: {'; '.join(filter(None, parts))}")
