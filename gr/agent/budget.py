"""Counts tokens, dollars, turns and time, and stops a conversation that has spent its budget."""

import asyncio
import contextlib
import math
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec.structs import replace

from gr.agent.events import AgentNotice, Emit
from gr.agent.history.conversation import Conversation
from gr.agent.history.daily_spending import DailySpending
from gr.agent.history.entries import Spent
from gr.agent.models.choice import ModelChoice
from gr.agent.models.exchange import TokenUsage
from protocol.config.schema import Budget, BuiltinConfig, Duration, Price
from protocol.durations import format_duration, parse_duration
from protocol.errors import GraithError

BUDGET_UNITS = Budget.__struct_fields__
WARNING_SHARE = 0.8

_NUMBER = r"(\d{1,12}(?:\.\d+)?)"
_MULTIPLIERS = {"": 1, "k": 1_000, "M": 1_000_000}


def parse_limit(budget: Budget, text: str) -> Budget:
    """Return a copy of `budget` with the limit that `text` gives, such as $5, 200k, 1.5M, 40turns or 30m.

    The new limit replaces any earlier limit in the same unit.
    """
    compact = text.replace(" ", "")
    if not re.search("[1-9]", compact):
        raise GraithError(
            "usage", f"{text!r} is not a limit above zero", "`/budget clear` removes the limits"
        )
    if found := re.fullmatch(rf"\${_NUMBER}", compact):
        return replace(budget, dollars=float(found[1]))
    if found := re.fullmatch(rf"{_NUMBER}([kM]?)(?:tokens)?", compact.replace("K", "k")):
        if found[2] or compact.endswith("tokens"):
            return replace(budget, tokens=round(float(found[1]) * _MULTIPLIERS[found[2]]))
    elif found := re.fullmatch(r"(\d{1,12})turns?", compact):
        return replace(budget, turns=int(found[1]))
    else:
        with contextlib.suppress(ValueError):
            return replace(budget, time=Duration(parse_duration(compact)))
    raise GraithError("usage", f"{text!r} is not a limit such as '$5', 200k, 1.5M, 40turns or 30m")


def format_amount(unit: str, value: float) -> str:
    """Format an amount of tokens, dollars, turns or time for a person to read."""
    if unit == "dollars":
        return f"${value:.2f}" if value >= 0.1 or not value else f"${value:.4f}"
    return format_duration(value) if unit == "time" else f"{value:,.0f} {unit[:-1] if value == 1 else unit}"


def is_request(spent: Spent) -> bool:
    """Whether a spending entry records a request to a model, and not only time spent working.

    A worker's request is stored without its model's name, so it is recognised by its input tokens.
    """
    return bool(spent.model or spent.input)


def total_by_unit(spent: Iterable[Spent]) -> dict[str, float]:
    """Return the total tokens, dollars, turns and time of the spending entries, by the unit's name."""
    rows = [(x.input + x.output, x.dollars or 0, is_request(x), x.seconds) for x in spent]
    return {unit: sum(row[index] for row in rows) for index, unit in enumerate(BUDGET_UNITS)}


BudgetScope = Literal["conversation", "day", "fleet", "session"]

# For each kind of budget, these are the words that say whose it is, and the command or key that raises it.
_SCOPES: dict[BudgetScope, tuple[str, str]] = {
    "conversation": ("the conversation's", "/budget or --budget"),
    "day": ("today's", "/budget daily or builtin.daily_budget"),
    "fleet": ("the fleet's", "/fleet --budget"),
    "session": ("the session's", "`gr cost --budget`"),
}


class BudgetLimit(NamedTuple):
    """One limit of a budget, and how much of it has been used."""

    scope: BudgetScope
    unit: str
    used: float
    maximum: float

    @property
    def left(self) -> float:
        return self.maximum - self.used

    def __str__(self) -> str:
        return f"{_SCOPES[self.scope][0]} budget of {format_amount(self.unit, self.maximum)}"

    def exhausted_error(self) -> GraithError:
        """Return the error that reports this limit as reached."""
        return GraithError("budget", f"{self} is spent", f"{_SCOPES[self.scope][1]} raises it")


class BudgetMeter:
    """Records what a conversation spends, and enforces the budgets that apply to it."""

    def __init__(
        self, conversation: Conversation, settings: BuiltinConfig, prices: dict[str, Price], emit: Emit
    ) -> None:
        self.day = DailySpending()
        self.on_charge: Callable[[Spent], None] = lambda spent: None
        self._conversation = conversation
        self._settings = settings
        self._prices = prices
        self._emit = emit
        self._warned: set[str] = set()
        self._since: float | None = None  # The time since this moment has not been counted yet.
        self._deadline: asyncio.Timeout | None = None
        # Each of these budgets comes with the index of the first charge that it counts.
        self._for_this_turn: dict[BudgetScope, tuple[Budget, int]] = {}

    def charge(self, choice: ModelChoice, usage: TokenUsage) -> None:
        """Record a model request's tokens and cost in the conversation and in today's spending.

        The new entry is also passed to `on_charge`.
        """
        dollars = 0.0 if choice.provider.local else usage.dollars
        if price := self._prices.get(choice.name) or self._prices.get(str(choice)):
            dollars = price.of(usage.input, usage.output, usage.cache_read, usage.cache_write)
        counts = usage._replace(dollars=dollars)._asdict()
        self._record(spent := Spent(os.urandom(8).hex(), datetime.now(UTC), choice.name, **counts))
        self._warn_if_unpriced(spent)
        self.on_charge(spent)

    def count_for_worker(self, spent: Spent) -> None:
        """Record a worker's model request in this conversation and in today's spending, so budgets count it.

        The conversation's entry omits the model, so that `gr cost` attributes it only to the worker's
        session.
        """
        self._warn_if_unpriced(spent)
        self._conversation.add(replace(spent, model="", seconds=0))
        # The worker has added it already, unless it is sandboxed and the daemon was away.
        if all(each.id != spent.id for each in self.day.spent()):
            self.day.add(replace(spent, seconds=0))

    def limit_this_turn(self, scope: BudgetScope, budget: Budget, from_now: bool) -> None:
        """Apply a further budget until the turn ends. With `from_now`, earlier spending is not counted."""
        self._for_this_turn[scope] = budget, len(self._conversation.spent) if from_now else 0

    def remaining(self) -> Budget:
        """Return the tokens, dollars, turns and time that are left under the tightest limit on each.

        A unit that has no limit is zero. Raise if any limit has been reached.
        """
        self.check(0)
        least = {each.unit: each.left for each in sorted(self._limits(), key=lambda each: -each.left)}
        tokens, dollars, turns, seconds = (least.get(unit, 0) for unit in BUDGET_UNITS)
        return Budget(int(tokens), dollars, int(turns), Duration(math.ceil(seconds)))

    def check(self, next_tokens: int) -> None:
        """Raise if a request of about `next_tokens` would break a limit, and warn if a limit is near."""
        for limit in self._limits():
            if limit.left <= 0 or (limit.unit == "tokens" and next_tokens > limit.left):
                raise limit.exhausted_error()
            if limit.used >= WARNING_SHARE * limit.maximum:
                self._warn(str(limit), f"{limit.used / limit.maximum:.0%} of {limit} is used")

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Count the block's time against the budgets, and cancel the block when a time limit is reached.

        The budgets from `limit_this_turn` are dropped when the block ends.
        """
        self._since = time.monotonic()
        try:
            async with asyncio.timeout(None) as self._deadline:
                self.update_deadline()
                yield
        except TimeoutError:
            if self._deadline and self._deadline.expired() and (limit := self._shortest_time()):
                raise limit.exhausted_error() from None
            raise
        finally:
            self._count_time()
            self._since = self._deadline = None
            self._for_this_turn.clear()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop counting time during the block, in which the agent waits for the person."""
        was_running = self._count_time()
        self._since = None
        self.update_deadline()
        try:
            yield
        finally:
            self._since = time.monotonic() if was_running else None
            self.update_deadline()

    def update_deadline(self) -> None:
        """Recompute the deadline of the running turn. Call this after a budget has changed."""
        if self._deadline and not self._deadline.expired():
            limit = self._shortest_time()
            self._deadline.reschedule(self._since + limit.left if self._since and limit else None)

    def _shortest_time(self) -> BudgetLimit | None:
        times = (limit for limit in self._limits() if limit.unit == "time")
        return min(times, key=lambda limit: limit.left, default=None)

    def _count_time(self) -> bool:
        """Record the working time since the last spending entry. Return whether time is being counted."""
        if self._since:
            self._record(Spent(os.urandom(8).hex(), datetime.now(UTC)))
        return bool(self._since)

    def _record(self, spent: Spent) -> None:
        if self._since:
            spent.seconds, self._since = round(time.monotonic() - self._since, 3), time.monotonic()
        self._conversation.add(spent)
        self.day.add(spent)

    def _limits(self) -> Iterator[BudgetLimit]:
        standing: dict[BudgetScope, tuple[Budget, int]] = {
            "conversation": (self._settings.budget, 0),
            "day": (self._settings.daily_budget, 0),
        }
        for scope, (budget, first) in (standing | self._for_this_turn).items():
            if units := [unit for unit in BUDGET_UNITS if getattr(budget, unit)]:
                used = total_by_unit(self.day.spent() if scope == "day" else self._conversation.spent[first:])
                yield from (BudgetLimit(scope, unit, used[unit], getattr(budget, unit)) for unit in units)

    def _warn_if_unpriced(self, spent: Spent) -> None:
        if spent.dollars is None and any(limit.unit == "dollars" for limit in self._limits()):
            text = (
                f"{spent.model} has no known price, so the dollar budget cannot count it; add it to [prices]"
            )
            self._warn(spent.model, text)

    def _warn(self, key: str, text: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            self._emit(AgentNotice(text))
