from collections.abc import Mapping

import click
import msgspec

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, pass_client
from gr.commands.shared.parameters import SESSION
from gr.tables import cell_text
from protocol.client import Client
from protocol.messages.agents import Explain, Explanation, Signal
from protocol.messages.sessions import GetSession, Session
from protocol.paths import current_directory
from protocol.text import inert_line


@gr_command("info", HelpSection.WATCH)
@click.argument("session", required=False, type=SESSION)
@click.option("--explain", is_flag=True, help="Also say which signal decided its state.")
@pass_client
def command(client: Client, session: str | None, explain: bool) -> CommandOutput:
    """Show the details of a session.

    With no name it shows the session whose worktree you are in.
    """
    found = client.request(GetSession(session, None if session else current_directory()))
    facts = {
        "name": found.name,
        "id": found.id,
        "agent": found.agent,
        "model": found.model,
        "state": found.state,
        "sandbox": _sandbox_fact(found),
        "pid": found.pid,
        "exit code": found.exit_code,
        "summary": found.summary_text,
        "repository": found.repo_path,
        "worktree": found.worktree_path,
        "folder": found.subfolder,
        "setup": found.setup,
        "setup log": found.setup_log,
        "branch": found.branch,
        "base": found.base_branch,
        "git": cell_text.git_text(found) or None,
        "diverged": found.diverged_reason,
        "git error": found.git_error,
        "conflicts": cell_text.conflicts_text(found) or None,
        "merge": found.queue or ("merged" if found.merged else None),
        "check": (check := found.check)
        and f"{check.status} on {check.commit[:10]}, {cell_text.time_since(check.at)} ago",
        "ports": found.port and f"{found.port}-{found.port + 9}",
        "parent": found.parent_id,
        "unread": found.unread or None,
        "cost": cell_text.cost_text(found) or None,
        "budget": found.budget_usd and cell_text.format_dollars(found.budget_usd),
        "created": f"{cell_text.time_since(found.created_at)} ago",
        "last output": found.last_output_at and f"{cell_text.time_since(found.last_output_at)} ago",
    }
    if not explain:
        return CommandOutput(found, _text(facts))
    explanation = client.request(Explain(found.id))
    value = msgspec.structs.asdict(found) | {"explanation": explanation}
    return CommandOutput(value, f"{_text(facts)}\n\n{_text(_explanation_facts(explanation))}")


def _sandbox_fact(session: Session) -> str:
    if not session.sandboxed:
        return f"none, since {session.no_sandbox_reason}" if session.no_sandbox_reason else "none"
    return "partial: `gr doctor` says why" if session.sandbox_level == "partial" else "full"


def _explanation_facts(explanation: Explanation) -> dict[str, object]:
    decider = explanation.decided_by
    return {
        "decided by": f"{decider.source}: {_describe_signal(decider)}"
        if decider
        else "nothing: there is no signal",
        **{signal.source: _describe_signal(signal) for signal in explanation.signals},
        "empty prompt": "yes" if explanation.empty_prompt else "no",
        "conversation": explanation.conversation,
    }


def _describe_signal(signal: Signal) -> str:
    return f"{signal.status} ({signal.evidence})"


def _text(facts: Mapping[str, object]) -> str:
    return "\n".join(
        f"{label:<13}{inert_line(str(fact))}" for label, fact in facts.items() if fact is not None
    )
