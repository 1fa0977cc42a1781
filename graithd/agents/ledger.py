"""Adds up a session's tokens and costs from its agent's transcripts, reading each entry only once."""

import contextlib
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from graithd.agents.adapter import Adapter, parse_json_line, write_if_changed
from graithd.agents.usage import Charge, dollars_at, list_price
from protocol.config.schema import Price

_MALFORMED = LookupError, TypeError, ValueError, AttributeError, OverflowError, msgspec.MsgspecError


class SpendTotals(msgspec.Struct, frozen=True):
    input: int
    output: int
    dollars: float  # This leaves out the models in `unpriced`, whose prices are not known.
    unpriced: list[str]


class _TranscriptCursor(msgspec.Struct):
    offset: int = 0
    memo: dict[str, str] = {}


class _Ledger(msgspec.Struct):
    cursors: dict[str, _TranscriptCursor] = {}
    charges: dict[str, Charge] = {}
    # This holds each charge's cost at the list price of its day, once that is known.
    dollars: dict[str, float] = {}


def update_ledger(
    file: Path, adapter: Adapter, transcripts: list[Path], since: datetime, prices: dict[str, Price]
) -> SpendTotals | None:
    """Add the transcripts' new token usage to a session's ledger `file`, and return the session's totals.

    The result is None if nothing has been used. This blocks on file access. Usage from before `since` is
    skipped, since it is history that a fork or a resume has brought along.
    """
    try:
        ledger = msgspec.msgpack.decode(file.read_bytes(), type=_Ledger)
    except (OSError, msgspec.DecodeError):
        ledger = _Ledger()
    for path in {*ledger.cursors, *map(str, transcripts)}:
        cursor = ledger.cursors.setdefault(path, _TranscriptCursor())
        for entry in _new_entries(path, cursor):
            with contextlib.suppress(*_MALFORMED):
                charge = adapter.charge(entry, cursor.memo)
                if charge and charge.at >= since and charge.is_plausible:
                    _add_charge(ledger, charge, prices)
        # A value of another type would make the whole ledger unreadable, and so start it again from zero.
        cursor.memo = {
            key: value.encode(errors="replace").decode()
            for key, value in cursor.memo.items()
            if isinstance(key, str) and isinstance(value, str)
        }
    total, unpriced = 0.0, set()
    for charge in ledger.charges.values():
        if price := prices.get(charge.model):
            total += max(0, dollars_at(charge, price))
        elif charge.id in ledger.dollars:
            total += ledger.dollars[charge.id]
        elif (charge.priced or charge.model not in unpriced) and (cost := list_price(charge)) is not None:
            total += ledger.dollars.setdefault(charge.id, max(0, cost))
        else:
            unpriced.add(charge.model)
    write_if_changed(file, msgspec.msgpack.encode(ledger))
    if not (charges := ledger.charges.values()):
        return None
    tokens = sum(charge.input for charge in charges), sum(charge.output for charge in charges)
    return SpendTotals(*tokens, round(total, 8), sorted(unpriced))


def _add_charge(ledger: _Ledger, charge: Charge, prices: dict[str, Price]) -> None:
    """Put one response's token usage in the ledger, unless that would lower what is there under its id.

    An agent can edit its own transcript, and must not get money back that way.
    """

    def cost(each: Charge) -> float:
        return dollars_at(each, price) if (price := prices.get(each.model)) else list_price(each) or 0

    charge = msgspec.msgpack.decode(msgspec.msgpack.encode(charge), type=Charge)  # This checks its types.
    if earlier := ledger.charges.get(charge.id):
        charge = msgspec.structs.replace(charge, at=earlier.at)  # Another day could have a lower price.
        has_shrunk = charge.input < earlier.input or charge.output < earlier.output
        if charge == earlier or has_shrunk or cost(charge) < cost(earlier):
            return
    ledger.charges[charge.id] = charge
    ledger.dollars.pop(charge.id, None)


def _new_entries(path: str, cursor: _TranscriptCursor) -> Iterator[dict[str, Any]]:
    """Yield the complete entries that a transcript has gained since the cursor, and advance the cursor."""
    if not os.path.isfile(path):
        return
    with open(path, "rb") as lines:
        if os.path.getsize(path) < cursor.offset:
            cursor.offset = 0
        lines.seek(cursor.offset)
        for line in lines:
            if not line.endswith(b"\n"):
                return
            cursor.offset += len(line)
            if entry := parse_json_line(line):
                yield entry
