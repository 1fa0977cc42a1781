"""The record of what all of a user's agents have spent today, in and out of sandboxes."""

import contextlib
from datetime import date
from itertools import islice
from pathlib import Path

import msgspec

from gr.agent import outside
from gr.agent.data_dir import agent_home
from gr.agent.history.entries import Spent
from protocol.agent_data import open_to_append
from protocol.messages.builtin import DailyCharge, SyncDailyCharges

MAX_CHARGES_PER_REQUEST = 1000


class DailySpending:
    """Today's spending entries, in a file that the user's agents share.

    In a sandbox that file is private, and the daemon exchanges entries between it and the person's. What is
    spent while the daemon is away is passed on later. An entry counts once, as it was first recorded.
    """

    def __init__(self) -> None:
        self._begin(date.today())

    def add(self, spent: Spent) -> None:
        with open_to_append(_path_of(date.today())) as file:
            file.write(msgspec.json.encode(spent) + b"\n")
        if outside.is_sandboxed():
            self.spent()

    def spent(self) -> list[Spent]:
        """Return today's spending entries. Only what has been added since the last call is read."""
        if self._day != date.today():
            self._begin(date.today())
        with open_to_append(_path_of(self._day)) as file:
            file.seek(self._offset)
            for line in filter(lambda line: line.endswith(b"\n"), file):
                self._offset += len(line)
                with contextlib.suppress(ValueError):
                    entry = msgspec.json.decode(line, type=Spent)
                    if self._spent.setdefault(entry.id, entry) is entry and outside.is_sandboxed():
                        self._unsent[entry.id] = msgspec.json.decode(line, type=DailyCharge)
        if outside.is_sandboxed() and self._exchange([]):
            while self._unsent and self._exchange([*islice(self._unsent.values(), MAX_CHARGES_PER_REQUEST)]):
                pass
        return [*self._spent.values()]

    def _begin(self, day: date) -> None:
        self._day = day
        self._offset = self._outside_offset = 0
        self._spent: dict[str, Spent] = {}
        self._unsent: dict[str, DailyCharge] = {}

    def _exchange(self, charges: list[DailyCharge]) -> bool:
        """Add `charges` to the person's record and read the rest of it. Return whether that was done."""
        while reply := outside.request_if_up(SyncDailyCharges(str(self._day), charges, self._outside_offset)):
            for each in [*charges, *reply.charges]:
                self._unsent.pop(each.id, None)
            for each in reply.charges:
                with contextlib.suppress(ValueError):
                    self._spent.setdefault(each.id, msgspec.convert(msgspec.to_builtins(each), Spent))
            if reply.offset == self._outside_offset:
                return True
            charges, self._outside_offset = [], reply.offset
        return False


def _path_of(day: date) -> Path:
    return agent_home() / "spent" / f"{day}.jsonl"
