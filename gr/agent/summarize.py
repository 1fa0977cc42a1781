"""Asks a model to write the summary that replaces a long conversation's older messages."""

import functools

from gr.agent import events
from gr.agent.budget import BudgetMeter
from gr.agent.context.compaction import CompactionPlan, request_tokens
from gr.agent.history.entries import ModelReply
from gr.agent.models.exchange import ContextOverflowError
from gr.agent.models.model import ModelClient
from protocol.errors import GraithError


async def summarize(
    plan: CompactionPlan, focus: str, models: list[ModelClient], meter: BudgetMeter, emit: events.Emit
) -> str:
    """Return a summary of the messages in `plan.older`, written by the first of `models` that succeeds.

    The requests are charged to `meter`.
    """
    for model in models[:-1]:
        try:
            return await _summary(plan, focus, model, meter, emit)
        except GraithError as error:
            if error.code == "budget":
                raise
            emit(events.AgentNotice(f"{model.choice} could not write the summary: {error.message}"))
    return await _summary(plan, focus, models[-1], meter, emit)


async def _summary(
    plan: CompactionPlan, focus: str, model: ModelClient, meter: BudgetMeter, emit: events.Emit
) -> str:
    """Ask one model to summarise `plan.older`. If the summary is empty or cut short, add an excerpt."""

    def relay(event: events.AgentEvent) -> None:
        if isinstance(event, events.Retry):
            emit(event)

    await model.connect()
    request = plan._replace(room=min(plan.room, model.context_window // 2)).request(focus)
    request.tokens = request_tokens(request)
    meter.check(request.tokens)
    try:
        reply, is_cut = await model.answer(request, relay, functools.partial(meter.charge, model.choice))
    except ContextOverflowError:
        reply, is_cut = ModelReply(), True
    excerpt = plan.excerpt(plan.room // 4) if is_cut or not reply.text else ""
    return f"{reply.text}\n\n{excerpt}".strip()
