"""Gives a sandboxed built-in agent a view of the person's data folder, which its sandbox cannot open.

The person's settings and memories can only be read. What the agent saves goes into a folder that the
repository's sandboxed sessions share. Only the daemon writes there, so that folder holds no links.
"""

import contextlib
import json
import logging
import os
import re
import shutil
import threading
from datetime import date, timedelta
from pathlib import Path

import msgspec

from graithd.agents.builtin import BuiltinAdapter
from graithd.agents.builtin_needs import data_folder
from graithd.agents.catalog import adapter_for
from graithd.state.session_context import SessionContext
from graithd.workspaces.safe_folder import SafeFolder
from graithd.workspaces.workspace import remove_tree
from protocol.agent_data import (
    PURGED_SANDBOXES,
    SHARED_BY_SANDBOXES,
    make_private_folder,
    open_to_append,
    project_folder,
)
from protocol.errors import GraithError
from protocol.files import damaged_error, write_atomically
from protocol.messages.builtin import AgentFile, AgentFileKind, DailyCharge, DailyCharges
from protocol.paths import tilde

log = logging.getLogger(__name__)

MAX_HISTORY_BYTES = 256 << 10
MAX_MEMORY_CHARS = 8000
MAX_SHARED_MEMORIES = 500
MAX_CHARGE_BYTES = 1 << 20  # One reply has about this much of a day's record.

_PER_PROJECT = "permissions.json", "mcp-approvals.json"
_MEMORY = re.compile(r"memory/[^./\0][^/\0]{0,200}\.md")
# These are of no use without the session's checkout, or are kept elsewhere too.
_DROPPED_AT_PURGE = "checkpoints", "spent", "lock", "search.sqlite"
_changing = threading.Lock()  # Requests run in threads, and no other may come between a check and its write.


class BuiltinData:
    """The person's data folder of the built-in agent, as one sandboxed session may use it."""

    def __init__(self, session: SessionContext) -> None:
        workspace, agent = session.record.workspace, session.config.agents.get(session.record.agent)
        self.variables = session.variables() | (agent.env if agent else {})
        self._folder = data_folder(self.variables)
        # This is the path by which an unsandboxed agent in the same place knows its project.
        self._project = os.path.realpath(workspace.repo.git_dir if workspace.repo else workspace.cwd)
        self._project = self._project.removesuffix("/.git")
        self._shared = self._folder / SHARED_BY_SANDBOXES / project_folder(self._project)
        self._session_id = session.id
        self._sandbox_home = session.sandbox.home

    def read(self, kind: AgentFileKind) -> list[AgentFile]:
        """Return the person's files of one kind, and then the shared ones.

        The person's rules for other projects are left out, as is their history, which spans all projects.
        """
        if kind == "memory":
            folders = self._folder / "memory" / project_folder(self._project), self._shared / "memory"
            paths = [path for folder in folders for path in sorted(folder.glob("[!.]*.md"))]
        else:
            paths = [self._shared / kind] if kind == "history" else [self._folder / kind, self._shared / kind]
        files = []
        for path in paths:
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                name = os.fsencode(path.name).decode(errors="replace")
                text, changed = self._text_of(path, kind), path.stat().st_mtime
                files.append(AgentFile(name, text, changed, path.is_relative_to(self._shared)))
        return files

    def change(self, name: str, expected: str | None, text: str | None) -> None:
        """Replace or remove a shared file, unless another session has changed it since it was read."""
        if not (name in _PER_PROJECT or _MEMORY.fullmatch(name)):
            raise GraithError("forbidden", f"a sandboxed session cannot change {name[:80]!r}")
        path, kind = self._shared / name, name.partition("/")[0]
        with _changing:
            if (self._text_of(path, kind) if path.exists() else None) != expected:
                raise GraithError("conflict", f"another session has just changed {name}", "try again")
            if text is None:
                path.unlink(missing_ok=True)
                return
            if (
                kind == "memory"
                and expected is None
                and len([*path.parent.glob("*.md")]) >= MAX_SHARED_MEMORIES
            ):
                cause = f"this repository's sandboxed sessions have {MAX_SHARED_MEMORIES} memories already"
                raise GraithError("invalid", cause, "delete one first")
            make_private_folder(path.parent)
            write_atomically(path, (text[:MAX_MEMORY_CHARS] if kind == "memory" else text).encode())

    def add_to_history(self, prompt: str) -> None:
        with open_to_append(self._shared / "history") as file:
            file.write(json.dumps(prompt).encode() + b"\n")

    def sync_charges(self, day: str, charges: list[DailyCharge], offset: int) -> DailyCharges:
        """Append charges to the person's record of a day, and return the next entries from `offset` on."""
        # A session can be in another time zone than the daemon, or send a charge as midnight passes.
        if day not in (str(date.today() + timedelta(days)) for days in (0, -1, 1)):
            raise GraithError(
                "forbidden", f"a sandboxed session has only today's spending, not that of {day}"
            )
        found = []
        with open_to_append(self._folder / "spent" / f"{day}.jsonl") as file:
            file.write(msgspec.json.Encoder().encode_lines(charges))
            file.seek(offset)
            for line in file.readlines(MAX_CHARGE_BYTES):
                if line.endswith(b"\n"):
                    offset += len(line)
                    with contextlib.suppress(ValueError):
                        found.append(msgspec.json.decode(line, type=DailyCharge))
        return DailyCharges(found, offset)

    def add_conversation(self, transcript: Path) -> None:
        """Copy a transcript into the sandbox's private home."""
        name = b"agent/conversations/" + os.fsencode(transcript.name)
        with SafeFolder(transcript.parent).open(os.fsencode(transcript.name)) as content:
            if content:
                SafeFolder(self._sandbox_home).write(name, content)

    def keep_from_purge(self) -> None:
        """Move the agent's data out of the sandbox's private home, which is about to be removed.

        The folder is moved whole, which follows no link in it and needs no room on the disk.
        """
        own, kept = self._sandbox_home / "agent", self._folder / PURGED_SANDBOXES / self._session_id
        if own.is_symlink() or not own.is_dir() or kept.exists():
            return
        make_private_folder(kept.parent)
        own.chmod(0o700)  # A folder that the agent has made read-only cannot be moved.
        shutil.move(own, kept)
        for name in _DROPPED_AT_PURGE:
            if (kept / name).is_dir():
                remove_tree(kept / name)
            SafeFolder(kept.parent).remove(f"{kept.name}/{name}".encode())

    def _text_of(self, path: Path, kind: str) -> str:
        with path.open("rb") as file:
            if kind == "history":
                file.seek(max(path.stat().st_size - MAX_HISTORY_BYTES, 0))
            text = file.read().decode("utf-8-sig", errors="replace")
        if kind in _PER_PROJECT and path.parent == self._folder:
            try:
                content = json.loads(text)
                projects = content.get("projects", {}).items()
            except (ValueError, AttributeError) as error:
                raise damaged_error(tilde(path), error, "mend it, or remove it") from None
            return json.dumps(content | {"projects": {k: v for k, v in projects if k == self._project}})
        return text[:MAX_MEMORY_CHARS] if kind == "memory" else text


def runs_builtin(session: SessionContext) -> bool:
    agent = session.config.agents.get(session.record.agent)
    return bool(agent and isinstance(adapter_for(session.record.agent, agent), BuiltinAdapter))


def keep_conversations(session: SessionContext) -> None:
    """Keep the built-in agent's conversations of a session that is being purged, as with no sandbox.

    A failure does not stop the purge, which may be what frees a full disk.
    """
    record = session.record
    # An agent that the config no longer has may have been the built-in one.
    if record.sandbox and (runs_builtin(session) or record.agent not in session.config.agents):
        try:
            BuiltinData(session).keep_from_purge()
        except OSError as error:
            log.warning("the conversations of %s could not be kept: %s", record.name, error)
