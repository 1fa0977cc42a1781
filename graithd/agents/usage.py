"""The tokens that a model's response used, and their cost in dollars."""

from datetime import datetime

import msgspec

from protocol.config.schema import Price


class Charge(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The token usage of one response of a model."""

    id: str  # A later charge with the same id replaces this one.
    at: datetime
    model: str
    input: int  # This includes the tokens that were read from the cache and written to it.
    output: int  # This includes reasoning tokens.
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # This part of `cache_write` has a higher price.
    # If this is set, the agent knew the provider, and `dollars` is final even if it is None.
    priced: bool = False
    dollars: float | None = None

    @property
    def is_plausible(self) -> bool:
        counts = self.input, self.output, self.cache_read, self.cache_write, self.cache_write_1h
        return isinstance(self.model, str) and any(counts) and all(0 <= count < 1e12 for count in counts)


def dollars_at(charge: Charge, price: Price) -> float:
    return price.of(charge.input, charge.output, charge.cache_read, charge.cache_write)


def list_price(charge: Charge) -> float | None:
    """Return the dollars that a model's response cost, or None if its price is not known.

    That is the agent's own figure if `charge.priced` is set, and otherwise the model's list price.
    """
    if charge.priced:
        return charge.dollars
    import genai_prices  # The import takes half a second, which a daemon with only shells need not spend.

    try:
        usage = genai_prices.Usage(
            input_tokens=charge.input,
            output_tokens=charge.output,
            cache_read_tokens=charge.cache_read,
            cache_write_tokens=charge.cache_write,
            cache_write_1h_tokens=charge.cache_write_1h,
        )
        return float(
            genai_prices.calc_price(usage, charge.model, genai_request_timestamp=charge.at).total_price
        )
    except (LookupError, ValueError):
        return None
