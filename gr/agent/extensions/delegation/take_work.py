"""The `TakeWork` tool, which merges a worker's changes into the parent agent's files."""

import re
from typing import Annotated

from gr.agent.extensions.delegation import daemon, git_transfer
from gr.agent.extensions.delegation.task_pool import TaskPool
from gr.agent.permissions.policy import Access
from gr.agent.threads import in_thread
from gr.agent.tools.base import Tool, ToolContext, ToolOutput, about
from protocol.errors import GraithError
from protocol.messages.sessions import GetSession
from protocol.messages.work import PatchChunk, ReadDiff
from protocol.text import counted

_BINARY_CONTENT = re.compile(r"^GIT binary patch\n.*?(?=^diff --git |\Z)", re.M | re.S)


class TakeWork(Tool):
    """Merge a worker's changes into your files, uncommitted. Conflicts are marked for you to resolve."""

    worker: Annotated[str, about("Its session's name.")]

    effect = "edit"
    comes_with = "Task"
    synonyms = {"name": "worker", "session": "worker"}
    deferred = True

    @property
    def subject(self) -> str:
        return self.worker

    @property
    def is_concurrent(self) -> bool:
        return False

    async def resolved(self, context: ToolContext) -> Tool:
        session = await daemon.send(GetSession(context.extensions[TaskPool].session_id_of(self.worker)))
        root = context.workspace.root
        if session.state in ("active", "approval", "question"):
            raise GraithError("in_use", f"{session.name} is still working")
        chunks = await daemon.collect(ReadDiff(session.id, binary=True))
        if not (patch := b"".join(each.data for each in chunks if isinstance(each, PatchChunk))):
            raise GraithError("nothing", f"{session.name} has changed nothing")
        paths = await in_thread(lambda: git_transfer.paths_in(root, patch))
        return MergeWork(session.name, session.id, patch, paths)


class MergeWork(Tool):
    """Applies the patch that `TakeWork` has fetched. The rules and hooks for edits apply."""

    worker: str
    session_id: str
    patch: bytes
    paths: list[str]

    effect = "edit"
    judged_as = "ApplyPatch"

    @property
    def subject(self) -> str:
        return f"the work of {self.worker}: {', '.join(self.paths)}"

    def access(self, context: ToolContext) -> Access:
        return Access("edit", [context.workspace.root / name for name in self.paths])

    def preview(self, context: ToolContext) -> str:
        return _BINARY_CONTENT.sub("Binary files differ\n", self.patch.decode(errors="replace"))

    async def run(self, context: ToolContext) -> ToolOutput:
        root = context.workspace.root
        try:
            conflicts = await in_thread(lambda: git_transfer.merge(root, self.patch, self.paths))
        except GraithError as error:
            cause = f"the work of {self.worker} does not fit your files, so nothing was changed"
            hint = f"`gr diff {self.worker}` shows it.\n{error.message}"
            raise GraithError("conflict", cause, hint) from None
        merged = [root / name for name in self.paths if name not in conflicts]
        lines = [f"Merged {counted(len(merged), 'file')} of {self.worker}."]
        if conflicts:
            lines.append(f"In conflict, and marked with <<<<<<< unless binary: {', '.join(conflicts)}")
        context.extensions[TaskPool].mark_taken(self.session_id)
        written = [path for path in merged if path.is_file() and not path.is_symlink()]
        return ToolOutput("\n".join(lines), len(lines) > 1, written=written)
