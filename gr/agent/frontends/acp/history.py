"""Lists the saved conversations for an editor."""

import contextlib
import os
from collections.abc import Iterator
from datetime import UTC, datetime

from acp import schema

from gr.agent.data_dir import agent_home
from gr.agent.history import transcript
from gr.agent.history.entries import ConversationSetup, Prompt
from protocol.errors import GraithError


def list_sessions(cwd: str | None) -> Iterator[schema.SessionInfo]:
    """Yield the conversations that began in `cwd`, or in any folder if it is None, the latest first."""
    wanted = cwd and os.path.realpath(cwd)
    for path in sorted((agent_home() / "conversations").glob("*.jsonl"), key=os.path.getmtime, reverse=True):
        with contextlib.suppress(GraithError):  # A damaged transcript reports its error when it is loaded.
            setup = next(entries := transcript.read(path, lambda warning: None), None)
            if isinstance(setup, ConversationSetup) and setup.folder == (wanted or setup.folder):
                first = next((each.text for each in entries if isinstance(each, Prompt) and each.typed), "")
                yield schema.SessionInfo(
                    session_id=path.stem,
                    cwd=cwd or setup.folder,
                    title=" ".join(first.split())[:100],
                    updated_at=datetime.fromtimestamp(os.path.getmtime(path), UTC).isoformat(),
                )
