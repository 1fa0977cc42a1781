"""Full-text search of saved conversations. The index is only a cache, and is rebuilt if it is damaged."""

import contextlib
import re
import sqlite3
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gr.agent.data_dir import agent_home
from gr.agent.history import transcript
from gr.agent.history.database import open_database
from gr.agent.history.entries import ConversationSetup, ModelReply, Prompt, storable
from protocol.errors import GraithError

MAX_QUERY_LENGTH = 500
MAX_RESULTS = 10
# Each transaction indexes this many transcripts, so that an interrupted search keeps its progress.
BATCH_SIZE = 50
MATCH_MARK = "\x01"  # A snippet has this character on both sides of each match.

_SCHEMA = """
CREATE TABLE files (id INTEGER PRIMARY KEY, name TEXT UNIQUE, size INTEGER, changed REAL, folder TEXT);
CREATE VIRTUAL TABLE said USING fts5(text, tokenize = 'porter unicode61 remove_diacritics 2');
CREATE TRIGGER forget AFTER DELETE ON files BEGIN DELETE FROM said WHERE rowid = old.id; END
"""
_FIND = f"""
SELECT name, changed, folder, snippet(said, 0, :mark, :mark, '…', 20)
FROM said JOIN files ON id = said.rowid WHERE said MATCH :query ORDER BY rank LIMIT {MAX_RESULTS}
"""
# Chinese and Japanese have no spaces, so each character is made a word, and a word is found as a phrase.
_UNSPACED, _GAP = re.compile("[\u3040-\u30ff\u3400-\u9fff]"), "\u200b"


class ConversationMatch(NamedTuple):
    id: str
    changed: float
    folder: str
    snippet: str


def search(text: str) -> tuple[list[ConversationMatch], int]:
    """Find the saved conversations that have all the words and "quoted phrases" of `text`.

    Return the best `MAX_RESULTS` of them, and how many match in all. The search index is updated first, and
    is rebuilt if it cannot be read.
    """
    if len(text) > MAX_QUERY_LENGTH:
        raise GraithError("too_large", f"the search is over the limit of {MAX_QUERY_LENGTH} characters")
    path = agent_home() / "search.sqlite"
    try:
        return _search(path, _query(text))
    except GraithError as error:
        if error.code not in ("damaged_data", "newer_data"):
            raise
    for file in agent_home().glob(f"{path.name}*"):
        file.unlink(missing_ok=True)
    return _search(path, _query(text))


def _search(path: Path, query: str) -> tuple[list[ConversationMatch], int]:
    with open_database(path, _SCHEMA) as index:
        _update(index)
        rows = index.execute(_FIND, {"mark": MATCH_MARK, "query": query})
        found = [
            ConversationMatch(id, changed, folder, text.replace(_GAP, ""))
            for id, changed, folder, text in rows
        ]
        return found, index.execute("SELECT count(*) FROM said WHERE said MATCH ?", [query]).fetchone()[0]


def _query(text: str) -> str:
    """Build an FTS5 query. Each term is quoted, so that only a * at its end has a special meaning."""
    terms = (phrase or word for phrase, word in re.findall(r'["“]([^"“”]*)["”]|([^\s"]+)', _plain(text)))
    return " ".join(f'"{term}"*' if term.endswith("*") else f'"{term}"' for term in terms) or '""'


def _plain(text: str) -> str:
    return _UNSPACED.sub(rf"{_GAP}\g<0>{_GAP}", storable(text).replace("\0", " ").replace(MATCH_MARK, " "))


def _update(index: sqlite3.Connection) -> None:
    """Index the transcripts that are new or changed, and drop those that have been deleted."""
    known = {row[0]: row[1:] for row in index.execute("SELECT name, size, changed FROM files")}
    present: dict[str, tuple[int, float]] = {}
    paths = {storable(id): path for id, path in transcript.all_transcripts().items()}
    for id, path in paths.items():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            present[id] = status.st_size, status.st_mtime
    with index:
        index.executemany("DELETE FROM files WHERE name = ?", zip(known.keys() - present.keys()))
    stale = (id for id in present if present[id] != known.get(id))
    while batch := [(id, *_searchable_text(paths[id])) for id in islice(stale, BATCH_SIZE)]:
        with index:
            for id, folder, text in batch:
                index.execute("DELETE FROM files WHERE name = ?", [id])
                row = index.execute("INSERT INTO files VALUES (NULL, ?, ?, ?, ?)", [id, *present[id], folder])
                index.execute("INSERT INTO said (rowid, text) VALUES (?, ?)", [row.lastrowid, text])


def _searchable_text(path: Path) -> tuple[str, str]:
    """Return the folder that a conversation last worked in, and the text of its typed prompts and replies.

    The output of tools is left out, since it would drown the rest.
    """
    folder, texts = "", []
    with contextlib.suppress(GraithError, OSError):  # Resuming the conversation reports the error.
        for entry in transcript.read(path, lambda warning: None):
            if isinstance(entry, ConversationSetup):
                folder = entry.folder
            elif isinstance(entry, ModelReply) or (isinstance(entry, Prompt) and entry.typed):
                texts.append(entry.text)
    return folder, _plain(" · ".join(filter(None, texts)))
