"""Builds the text that /status, /context, /cost, /budget, /permissions and /export show."""

from collections.abc import Iterable, Iterator

from gr.agent.budget import BUDGET_UNITS, format_amount, total_by_unit
from gr.agent.context.compaction import COMPACT_AT_SHARE, estimate_tokens, request_tokens
from gr.agent.frontends.code_fence import fenced
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import ModelReply, Prompt, Spent
from gr.agent.loop import BuiltinAgent
from gr.agent.permissions.policy import PermissionPolicy
from protocol.paths import tilde


def table(rows: Iterable[tuple[str, str]]) -> str:
    """Align labels and values in two columns. Rows with no value are left out."""
    filled = [(label, value) for label, value in rows if value]
    width = max((len(label) for label, _ in filled), default=0)
    return "\n".join(f"{label:{width}}  {value}" for label, value in filled)


def status(agent: BuiltinAgent) -> str:
    conversation, context = agent.conversation, agent.context
    return table(
        [
            ("Model", f"{agent.model.choice} ({agent.model.choice.provider.api} API)"),
            ("Effort", agent.options.settings.effort or "the model's default"),
            ("Permissions", context.policy.mode),
            ("Folders", ", ".join(map(tilde, [context.workspace.folder, *context.workspace.added]))),
            ("Instructions", ", ".join(map(context.workspace.display_path, agent.instructions.files))),
            ("Conversation", conversation.id),
            ("Transcript", tilde(conversation.file.path) if conversation.file else "none is saved"),
            *((f"Job {id}", context.jobs.background[id].command) for id in context.jobs.running),
            *((f"Task ({task.status})", task.content) for task in conversation.tasks),
        ]
    )


def context_usage(agent: BuiltinAgent) -> str:
    request, window = agent.request(), agent.model.context_window
    instructions, used = estimate_tokens(agent.instructions.for_system_prompt), request_tokens(request)
    fixed = {"System prompt": estimate_tokens(request.system) - instructions, "Instructions": instructions}
    fixed["Tools"] = estimate_tokens(request.tools)
    parts = fixed | {"Messages": max(used - sum(fixed.values()), 0), "Free": max(window - used, 0)}
    rows = table((name, f"{tokens:>9,}  {tokens / window:4.0%}") for name, tokens in parts.items())
    compacts = f" It is compacted at {COMPACT_AT_SHARE:.0%}." if agent.options.settings.auto_compact else ""
    return f"About {used:,} of {window:,} tokens are used.{compacts}\n{rows}"


def cost(agent: BuiltinAgent) -> str:
    spent = agent.conversation.spent
    sums = {
        kind: sum(getattr(each, kind) for each in spent)
        for kind in ("input", "cache_read", "output", "reasoning")
    }
    unpriced = sorted({each.model for each in spent if each.model and each.dollars is None})
    return table(
        [
            ("Input", f"{sums['input']:,} tokens, {sums['cache_read']:,} of them from the cache"),
            ("Output", f"{sums['output']:,} tokens, {sums['reasoning']:,} of them reasoning"),
            ("Conversation", _format_totals(spent)),
            ("Today", _format_totals(agent.meter.day.spent())),
            ("No price for", f"{', '.join(unpriced)}; see [prices] in config.toml" if unpriced else ""),
        ]
    )


def budgets(agent: BuiltinAgent) -> str:
    settings = agent.options.settings
    scopes = [
        ("Conversation", settings.budget, total_by_unit(agent.conversation.spent)),
        ("Today", settings.daily_budget, total_by_unit(agent.meter.day.spent())),
    ]
    rows = [
        (
            scope,
            f"{format_amount(unit, used[unit])} of {format_amount(unit, limit)} ({used[unit] / limit:.0%})",
        )
        for scope, budget, used in scopes
        for unit in BUDGET_UNITS
        if (limit := getattr(budget, unit))
    ]
    return (
        table(rows)
        or "There is no budget. Set one with /budget $5, 200k, 40turns or 30m, or /budget daily $20."
    )


def permissions(policy: PermissionPolicy) -> str:
    grants = policy.grants
    answers = sorted([*grants.lines, *(f"{kind} {subject}" for kind, subject in grants.subjects)])
    listed: dict[str, Iterable[object]] = {
        "Allow": grants.allowed,
        "Deny": grants.denied,
        "This session": answers,
    }
    return table(
        [("Mode", policy.mode), *((label, str(each)) for label, rules in listed.items() for each in rules)]
    )


def as_markdown(conversation: Conversation) -> Iterator[str]:
    yield f"# Conversation {conversation.id}"
    for message in conversation.all_messages:
        if isinstance(message, Prompt):
            yield f"## {'You' if message.typed else 'Note'}\n\n{message.text}"
        elif isinstance(message, ModelReply):
            yield f"## Agent\n\n{message.text}".strip()
            yield from (f"**{call.tool}**\n\n{fenced(call.arguments)}" for call in message.calls)
        else:
            yield f"**{message.tool} {'failed' if message.failed else 'gave'}**\n\n{fenced(message.text)}"


def _format_totals(spent: list[Spent]) -> str:
    return ", ".join(format_amount(unit, value) for unit, value in total_by_unit(spent).items())
