import click

from gr import columns
from gr.invocation import Output, current_directory, pass_client
from protocol.client import Client
from protocol.messages.sessions import GetSession
from protocol.text import inert_line


@click.command("info")
@click.argument("session", required=False)
@pass_client
def command(client: Client, session: str | None) -> Output:
    """Describe a session. With no name: the one whose worktree you are in."""
    found = client.request(GetSession(session, None if session else current_directory()))
    facts = {
        "name": found.name,
        "id": found.id,
        "agent": found.agent,
        "model": found.model,
        "state": found.state,
        "pid": found.pid,
        "exit code": found.exit_code,
        "summary": found.summary_text,
        "repository": found.repo_path,
        "worktree": found.worktree_path,
        "branch": found.branch,
        "base": found.base_branch,
        "git": columns.git_text(found) or None,
        "git error": found.git_error,
        "parent": found.parent_id,
        "unread": found.unread or None,
        "created": f"{columns.ago(found.created_at)} ago",
        "last output": found.last_output_at and f"{columns.ago(found.last_output_at)} ago",
    }
    lines = (f"{label:<13}{inert_line(str(fact))}" for label, fact in facts.items() if fact is not None)
    return Output(found, "\n".join(lines))
