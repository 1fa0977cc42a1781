"""The slash commands about usage and spending: /context, /cost, /budget and /status."""

from gr.agent.budget import parse_limit
from gr.agent.frontends.repl import reports
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from protocol.config.schema import Budget


@command("context", immediate=True)
async def context(repl: ReplState, text: str) -> None:
    """Show what fills the context window"""
    await repl.agent.model.connect()
    repl.view.say(reports.context_usage(repl.agent))


@command("cost", immediate=True)
async def cost(repl: ReplState, text: str) -> None:
    """Show the tokens and dollars spent"""
    repl.view.say(reports.cost(repl.agent))


@command("budget", "[daily] [LIMIT]", immediate=True)
async def budget(repl: ReplState, text: str) -> None:
    """Limit spending: $5, 200k, 40turns, 30m or clear"""
    scope = "daily_budget" if text.startswith("daily") else "budget"
    if limit := text.removeprefix("daily").strip():
        setattr(
            repl.settings,
            scope,
            Budget() if limit == "clear" else parse_limit(getattr(repl.settings, scope), limit),
        )
    repl.view.say(reports.budgets(repl.agent))


@command("status", immediate=True)
async def status(repl: ReplState, text: str) -> None:
    """Show the model, folders, jobs and tasks"""
    repl.view.say(reports.status(repl.agent))
