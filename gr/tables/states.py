"""The word, symbol and colour that show a session's state."""

from gr.tables.cell_text import state_text
from protocol.messages.sessions import Session

LIST_COLORS = {
    "running": "green",
    "active": "green",
    "creating": "cyan",
    "ready": "blue",
    "approval": "yellow",
    "question": "yellow",
    "error": "red",
    "errored": "red",
}

_ALERT = "black on bright_yellow"  # Yellow text cannot be read on white.
_SYMBOL_AND_STYLE = {
    "approval": ("!", _ALERT),
    "question": ("?", _ALERT),
    "error": ("✗", "bold red"),
    "errored": ("✗", "bold red"),
    "unreachable": ("✗", "red"),
    "finished": ("✓", "bold cyan"),
    "active": ("●", "green"),
    "running": ("●", ""),
    "creating": ("…", "cyan"),
    "ready": ("○", ""),
}
_DEFAULT = "■", "dim"


def state_word(session: Session) -> str:
    """Return the session's state, or "finished" if it has a result that nobody has attached to see."""
    unseen_result = session.unseen and session.state in ("ready", "asleep", "stopped")
    return "finished" if unseen_result else session.state


def state_style(word: str) -> str:
    """Return the Rich style for a word that `state_word` returned."""
    return _SYMBOL_AND_STYLE.get(word, _DEFAULT)[1]


def state_with_symbol(session: Session) -> str:
    word = state_word(session)
    symbol = _SYMBOL_AND_STYLE.get(word, _DEFAULT)[0]
    return f"{symbol} {word if word == 'finished' else state_text(session)}"
