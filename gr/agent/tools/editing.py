"""The tools that edit files: Write, Edit, BatchEdit and ApplyPatch."""

import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from gr.agent.context.notebook_cells import cells_of
from gr.agent.permissions.policy import Access
from gr.agent.tools.base import Tool, ToolContext, ToolOutput
from gr.agent.tools.hunks import patched
from gr.agent.tools.patches import FilePatch, parse_patch
from gr.agent.tools.staged_changes import BOM, StagedChanges, StagedFile
from gr.agent.workspace import real_path
from protocol.errors import GraithError


class EditTool(Tool):
    """The base class of tools that edit files.

    A subclass lists the files in `file_names`, and makes its changes to them in memory in `stage`.
    """

    effect = "edit"

    def __init_subclass__(cls) -> None:
        for member in "file_names", "stage":
            if getattr(cls, member) is getattr(EditTool, member):
                raise TypeError(f"{cls.__name__} must define `{member}`, as every EditTool does")
        super().__init_subclass__()

    @property
    def file_names(self) -> list[str]:
        """The paths of the files that the call would change, as the model wrote them."""
        raise NotImplementedError

    def stage(self, changes: StagedChanges) -> None:
        """Make the call's changes in memory. This is called for the preview, and again for the edit."""
        raise NotImplementedError

    @property
    def subject(self) -> str:
        return ", ".join(dict.fromkeys(self.file_names))

    def access(self, context: ToolContext) -> Access:
        return Access("edit", [*map(context.workspace.path, self.file_names)])

    def preview(self, context: ToolContext) -> str:
        return self._staged(context).diff()

    async def run(self, context: ToolContext) -> ToolOutput:
        # Stage again, since the files may have changed while a dialog was open.
        return self._staged(context).write()

    def _staged(self, context: ToolContext) -> StagedChanges:
        """Make the call's changes in memory, and return them unwritten.

        Raise if they touch a file that is not in `file_names`, since the permission policy judged only those.
        """
        self.stage(changes := StagedChanges(context))
        if unjudged := changes.paths - {*map(real_path, self.access(context).paths)}:
            raise GraithError("denied", f"{self.tool_name()} is faulty: it did not name {min(unjudged)}")
        return changes


class Write(EditTool):
    """Create a file, or replace all of one that you have read. For a part of a file, use Edit."""

    denied_with = ()

    file_path: str
    content: str

    @property
    def file_names(self) -> list[str]:
        return [self.file_path]

    def stage(self, changes: StagedChanges) -> None:
        file = changes.open(self.file_path, must_exist=False, must_be_read=True)
        file.text = file.with_own_newlines(self.content.removeprefix(BOM) if file.bom else self.content)


class Edit(EditTool):
    """Replace exact text in a file. old_string must occur once, unless replace_all is set. Leave out the line
    numbers that Read adds."""

    denied_with = ()

    file_path: str
    old_string: str
    new_string: str
    replace_all: bool = False

    @property
    def file_names(self) -> list[str]:
        return [self.file_path]

    def stage(self, changes: StagedChanges) -> None:
        _replace(changes, self)


class Replacement(msgspec.Struct, forbid_unknown_fields=True):
    file_path: str
    old_string: str
    new_string: str
    replace_all: bool = False


class BatchEdit(EditTool):
    """Make several Edits, in order, in one file or many. If one fails, none is made."""

    allowed_with = denied_with = ("Edit",)

    edits: Annotated[list[Replacement], Meta(min_length=1)]

    @property
    def file_names(self) -> list[str]:
        return [edit.file_path for edit in self.edits]

    def stage(self, changes: StagedChanges) -> None:
        for number, edit in enumerate(self.edits, 1):
            try:
                _replace(changes, edit)
            except GraithError as error:
                raise GraithError(error.code, f"nothing was changed; edit {number}: {error}") from None


class ApplyPatch(EditTool):
    """Apply a unified diff, or a patch between *** Begin Patch and *** End Patch. It can add, change,
    move and delete files. Hunks are placed by their context. If one fails, none is applied."""

    patch: str

    @property
    def file_names(self) -> list[str]:
        return [name for each in parse_patch(self.patch) for name in (each.source, each.target) if name]

    def stage(self, changes: StagedChanges) -> None:
        for each in parse_patch(self.patch):
            _apply(changes, each)


def _apply(changes: StagedChanges, patch: FilePatch) -> None:
    source = changes.open(patch.source) if patch.source else StagedFile(None, "")
    text = patched(source.text or "", patch, source.newline)
    if not patch.target and patch.hunks and text:
        raise GraithError(
            "invalid", f"the patch deletes {patch.source}, which has more lines than it removes"
        )
    if patch.source not in ("", patch.target) and not patch.keeps_source:
        changes.remove(patch.source)
    if not patch.target:
        return
    target = changes.open(patch.target, must_exist=False)
    if target is not source and target.text is not None:
        raise GraithError("exists", f"{patch.target} exists already")
    target.text, target.bom, target.mode, target.executable = text, source.bom, source.mode, patch.executable


def _is_notebook(name: str, text: str | None) -> bool:
    return cells_of(Path(name), (text or "").encode(errors="replace")) is not None


def _replace(changes: StagedChanges, edit: Edit | Replacement) -> None:
    file = changes.open(edit.file_path)
    if not edit.old_string and file.text:
        raise GraithError("invalid", "old_string is empty")
    # Read shows every line ending as LF, so a newline in old_string matches CRLF too.
    old = r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, re.split(r"\r?\n", edit.old_string)))
    new = file.with_own_newlines(edit.new_string)
    text, count = re.subn(old, lambda found: new, file.text or "")
    if _is_notebook(edit.file_path, file.before) and not (count and _is_notebook(edit.file_path, text)):
        raise GraithError(
            "invalid", f"{edit.file_path} is JSON, and not as Read shows it", "use NotebookEdit"
        )
    if not count:
        spaced = " ".join(edit.old_string.split()) in " ".join((file.text or "").split())
        hint = "it is there with other whitespace; copy it exactly" if spaced else "read the file again"
        raise GraithError("not_found", f"old_string is not in {edit.file_path}", hint)
    count = len(re.findall(f"(?={old})", file.text or ""))  # This also counts matches that overlap.
    if count > 1 and not edit.replace_all:
        hint = "add lines around it, or set replace_all"
        raise GraithError("ambiguous", f"old_string is in {edit.file_path} {count} times", hint)
    file.text = text
