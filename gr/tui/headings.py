"""The lines above the picker's list and above its preview."""

from collections import Counter

from rich.style import Style
from rich.text import Text
from textual.widgets import Static

from gr.tables.cell_text import cost_text, format_dollars, git_text, memory_text, sandbox_text
from gr.tables.ordering import PickerView
from gr.tables.states import state_style, state_word
from protocol.messages.sessions import Session
from protocol.messages.watching import SessionLoad
from protocol.text import counted, inert_line

_URGENCY = "approval", "question", "error", "errored", "finished", "active", "running", "ready"


class HeadingLine(Static):
    """A line of text that is drawn again only when it changes."""

    DEFAULT_CSS = "HeadingLine { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }"

    def show(self, text: Text) -> None:
        if text != self.content:
            self.update(text, layout=False)


def fleet_summary(sessions: list[Session], online: bool, down: list[str], width: int) -> Text:
    """Return the picker's top line, cut to `width`: the count of sessions in each state, and their cost."""
    if not online:
        return Text.assemble(("graith  ", "bold"), ("waiting for the daemon…", "bold red"))
    states = Counter(map(state_word, sessions))
    parts = [Text(counted(len(sessions), "session"))]
    if down:
        parts.append(
            Text(f"{', '.join(down) if len(down) < 4 else counted(len(down), 'host')} down", "bold red")
        )
    for word in sorted(states, key=lambda word: ((*_URGENCY, word).index(word), word)):
        parts.append(Text(f"{states[word]} {word}", state_style(word)))
    spent = sum(session.cost_usd or 0 for session in sessions)
    total = [Text(format_dollars(spent))] if spent else []
    while (
        line := Text.assemble(("graith  ", "bold"), Text(" · ").join(parts + total))
    ).cell_len > width and parts:
        parts.pop()  # The last part is the least urgent.
    return line


def view_tabs(sessions: list[Session], current: PickerView) -> Text:
    """Return the picker's line of clickable tabs, each with the number of sessions that it lists."""

    def tab(view: PickerView) -> Text:
        label = f"{view.value} {sum(map(view.includes, sessions))}"
        text, style = (f"[{label}]", "bold") if view is current else (f" {label} ", "dim")
        return Text.assemble((text, Style.parse(style) + Style(meta={"view": view.name})))

    return Text(" ").join(map(tab, PickerView))


def session_details(session: Session, load: SessionLoad | None) -> Text:
    """Return the title of the picker's preview: a session's name, agent, git status, cost and so on."""
    facts = [
        session.agent,
        sandbox_text(session),
        git_text(session),
        cost_text(session),
    ]
    if load:
        facts += [
            "" if load.cpu_percent is None else f"CPU {load.cpu_percent}%",
            memory_text(load.memory_bytes).strip(),
        ]
    rest = "".join(f" · {fact}" for fact in [*facts, session.branch] if fact)
    return Text.assemble((inert_line(session.name), "bold"), (inert_line(rest), "dim"))
