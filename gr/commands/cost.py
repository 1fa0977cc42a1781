import click

from gr.client.fan_outs import expand_fan_outs, list_sessions
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, pass_client
from gr.commands.shared.parameters import SESSION_OR_FAN_OUT, dollars
from gr.tables import cell_text
from gr.tables.layout import SessionRow, SessionTable, table_lines, tabulate
from gr.tables.session_columns import COLUMNS
from protocol.client import Client
from protocol.messages.agents import SetBudget
from protocol.messages.sessions import GetSession, Session

_FIELDS = "id", "name", "agent", "model", "input_tokens", "output_tokens", "cost_usd", "budget_usd"


@gr_command("cost", HelpSection.WATCH)
@click.argument("sessions", nargs=-1, type=SESSION_OR_FAN_OUT)
@click.option("--budget", type=dollars, help="Give these sessions a new budget, such as '$5'.")
@click.option("--no-budget", is_flag=True, help="Remove these sessions' budgets.")
@pass_client
def command(
    client: Client, sessions: tuple[str, ...], budget: float | None, no_budget: bool
) -> CommandOutput:
    """Show the tokens and dollars that sessions have used.

    With no names it shows every session. A fan-out's name stands for its sessions.
    """
    if budget and no_budget:
        raise click.UsageError("--budget cannot be used with --no-budget")
    if (budget or no_budget) and not sessions:
        raise click.UsageError("name the sessions whose budget is to change")
    everything = list_sessions(client)
    found = [client.request(GetSession(name)) for name in expand_fan_outs(everything, sessions)]
    if budget or no_budget:
        found = [client.request(SetBudget(session.id, budget)) for session in found]
    found = found or everything
    known = [session.cost_usd for session in found if session.cost_usd is not None]
    total = round(sum(known), 8) if known else None
    rows = [{field: getattr(session, field) for field in _FIELDS} for session in found]
    return CommandOutput(
        {"sessions": rows, "total_usd": total}, _text(found, total) if found else "No sessions."
    )


def _text(sessions: list[Session], total: float | None) -> str:
    lines = table_lines(tabulate(COLUMNS[SessionTable.COST], [SessionRow(each) for each in sessions], None))
    if total is not None and len(sessions) > 1:
        unknown = sum(session.cost_usd is None for session in sessions)
        lines.append(
            f"Total: {cell_text.format_dollars(total)}" + (f", and {unknown} unknown" if unknown else "")
        )
    if any(session.input_tokens and session.cost_usd is None for session in sessions):
        lines.append("A model with no known price can be given one under [prices] in the config.")
    return "\n".join(lines)
