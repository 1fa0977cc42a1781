"""The `NotebookEdit` tool for Jupyter notebooks. It rewrites one cell, and keeps every other byte."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from gr.agent.context.notebook_cells import JupyterNotebook
from gr.agent.runtime import Runtime
from gr.agent.tools.base import ToolContext, ToolOutput, about
from gr.agent.tools.editing import EditTool
from gr.agent.tools.extension import Extension
from gr.agent.tools.staged_changes import StagedChanges
from protocol.errors import GraithError

_EMPTY_NOTEBOOK = '{\n "cells": [],\n "metadata": {},\n "nbformat": 4,\n "nbformat_minor": 5\n}\n'
_JSON_SEPARATORS = re.compile(r"[\s,:]*")


class NotebookEdit(EditTool):
    """Replace, insert or delete a cell of a Jupyter notebook that you have read. A replaced cell loses its
    outputs. An insert creates a notebook that does not exist."""

    notebook_path: str
    cell_id: Annotated[str, about("An insert goes after it, or with none comes first.")] = ""
    new_source: str | None = None
    cell_type: Literal["code", "markdown", "raw"] | None = None
    edit_mode: Literal["replace", "insert", "delete"] = "replace"

    deferred = True
    synonyms = {"file_path": "notebook_path"}

    @property
    def file_names(self) -> list[str]:
        return [self.notebook_path]

    def stage(self, changes: StagedChanges) -> None:
        if not self.notebook_path.lower().endswith(".ipynb"):
            raise GraithError("invalid", f"{self.notebook_path} is not an .ipynb file", "use Edit")
        if self.new_source is None and self.edit_mode != "delete":
            raise GraithError("invalid", f"to {self.edit_mode} a cell, new_source is needed")
        file = changes.open(self.notebook_path, must_exist=self.edit_mode != "insert", must_be_read=True)
        text = file.text or _EMPTY_NOTEBOOK
        notebook = self._parse(text)
        layout, index = _NotebookText(text, file.newline), self._index(notebook)
        if self.edit_mode == "delete":
            file.text = layout.delete_cell(index)
        elif self.edit_mode == "replace":
            file.text = layout.replace_cell(index, self._updated_cell(layout.cell(index)))
        else:
            named = {"id": _new_id(text)} if notebook.nbformat_minor >= 5 else {}
            file.text = layout.insert_cell(index + 1, self._updated_cell({"metadata": {}} | named))

    async def run(self, context: ToolContext) -> ToolOutput:
        self.stage(changes := StagedChanges(context))
        file = changes.open(self.notebook_path)
        before, after = (self._parse(text or _EMPTY_NOTEBOOK) for text in (file.before, file.text))
        output, index = changes.write(), self._index(before)
        if self.edit_mode == "insert":
            output.text += f"\nThe new cell is {after.cells[index + 1].id}."
        moved = enumerate(before.cells[index + 1 :], index + 2) if self.edit_mode != "replace" else []
        if any(cell.id == f"cell-{number}" for number, cell in moved):
            output.text += "\nThe cells after it have new numbers, so read it again before another edit."
            output.seen = {}  # Otherwise another call in the same response could edit the wrong cell.
        return output

    def _parse(self, text: str) -> JupyterNotebook:
        try:
            return JupyterNotebook.parse(text.encode())
        except ValueError as error:
            cause = f"{self.notebook_path} is not a notebook of format 4 ({error})"
            raise GraithError("invalid", cause, "mend it with Edit") from None

    def _index(self, notebook: JupyterNotebook) -> int:
        if self.edit_mode == "insert" and not self.cell_id:
            return -1
        ids = [cell.id for cell in notebook.cells]
        if (count := ids.count(self.cell_id)) != 1:
            cause = f"{count or 'no'} cells have the id {self.cell_id[:80]!r}"
            raise GraithError("not_found", cause, f"the ids are {', '.join(ids[:100]) or 'none yet'}")
        return ids.index(self.cell_id)

    def _updated_cell(self, old: dict[str, Any]) -> dict[str, Any]:
        """Return the cell `old` with the call's source and type, and with its outputs cleared.

        If neither the source nor the type changes, the cell keeps its outputs.
        """
        kind = self.cell_type or old.get("cell_type", "code")
        source = (self.new_source or "").replace("\r\n", "\n")
        if (kind, source) == (old.get("cell_type"), "".join(old.get("source", ""))):
            return old
        lines = source if isinstance(old.get("source"), str) else re.findall(r".*\n|.+", source)
        cleared: dict[str, Any] = {"execution_count": None, "outputs": []}
        cell = old | {"cell_type": kind, "source": lines} | cleared
        for key in ["attachments"] if kind == "code" else cleared:
            cell.pop(key, None)
        return dict(sorted(cell.items())) if [*old] == sorted(old) or "source" not in old else cell


def _new_id(text: str) -> str:
    """Return an id for a new cell, which is a hash of the notebook's text.

    A random id would differ between the diff that the person approves and the file that is written.
    """
    return hashlib.sha256(text.encode()).hexdigest()[:8]


class _NotebookText:
    """Edits the cells in a notebook's JSON text, and keeps its indentation and line ends."""

    def __init__(self, text: str, newline: str) -> None:
        self._text = text
        members = _spans(text, text.index("{"))
        pairs = zip(members, members, strict=True)
        self._list = next(value for key, value in pairs if json.loads(text[key]) == "cells")
        self._cells = [*_spans(text, self._list.start)]
        indented = re.match(r"\s*\{\r?\n([ \t]*)", text)
        self._indent = indented[1] if indented else None
        self._line_break = "" if self._indent is None else newline + 2 * self._indent

    def cell(self, index: int) -> dict[str, Any]:
        return dict(json.loads(self._text[self._cells[index]]))

    def replace_cell(self, index: int, cell: dict[str, Any]) -> str:
        span = self._cells[index]
        return (
            self._text if cell == self.cell(index) else self._splice(span.start, span.stop, self._dump(cell))
        )

    def insert_cell(self, index: int, cell: dict[str, Any]) -> str:
        if not self._cells:
            whole = (
                f"[{self._line_break}{self._dump(cell)}{self._line_break.removesuffix(self._indent or '')}]"
            )
            return self._splice(self._list.start, self._list.stop, whole)
        if index:
            at = self._cells[index - 1].stop
            return self._splice(at, at, f",{self._line_break}{self._dump(cell)}")
        at = self._cells[0].start
        return self._splice(at, at, f"{self._dump(cell)},{self._line_break}")

    def delete_cell(self, index: int) -> str:
        cells = self._cells
        if len(cells) == 1:
            return self._splice(self._list.start, self._list.stop, "[]")
        if index:
            return self._splice(cells[index - 1].stop, cells[index].stop, "")
        return self._splice(cells[0].start, cells[1].start, "")

    def _dump(self, cell: dict[str, Any]) -> str:
        escapes = self._text.isascii() and bool(re.search(r"(?<!\\)\\u(?!00[0-7])", self._text))
        return json.dumps(cell, indent=self._indent, ensure_ascii=escapes).replace("\n", self._line_break)

    def _splice(self, start: int, stop: int, text: str) -> str:
        return self._text[:start] + text + self._text[stop:]


def _spans(text: str, opening: int) -> Iterator[slice]:
    """Yield a slice of valid JSON text for each item of the array or object that opens at `opening`.

    For an object, the keys and the values alternate.
    """
    end = opening + 1
    while (gap := _JSON_SEPARATORS.match(text, end)) and text[gap.end()] not in "]}":
        end = json.JSONDecoder().raw_decode(text, gap.end())[1]
        yield slice(gap.end(), end)


class NotebookEditing(Extension):
    tools = (NotebookEdit,)

    def __init__(self, runtime: Runtime) -> None:
        pass
