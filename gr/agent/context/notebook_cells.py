"""Parses a Jupyter notebook, and formats its cells for the model."""

import base64
import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from gr.agent.context.contents import as_image
from gr.agent.history.entries import Image
from protocol.errors import GraithError

MAX_CELL_OUTPUT = 2000  # This limit is in characters, for all the outputs of one cell.

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
Lines = str | list[str]


class _CellOutput(msgspec.Struct):
    text: Lines = ""
    data: dict[str, Any] = {}
    traceback: list[str] = []
    ename: str = ""
    evalue: str = ""

    def __str__(self) -> str:
        plain = self.data.get("text/markdown") or self.data.get("text/plain") or ""
        error = "\n".join(self.traceback) or (self.ename and f"{self.ename}: {self.evalue}")
        others = [f"[{kind}]" for kind in self.data if kind.startswith("image/") or not plain]
        return "\n".join(filter(None, [_joined(self.text or plain or error).rstrip("\n"), *others]))


class NotebookCell(msgspec.Struct):
    cell_type: str
    source: Lines = ""
    id: str = ""
    outputs: list[_CellOutput] = []

    @property
    def shown(self) -> str:
        """The cell's source and outputs, as the model is shown them."""
        text = _COLOURS.sub("", "\n".join(map(str, self.outputs))).replace("\r\n", "\n")
        # A progress bar overwrites its line, so only what follows the last carriage return is kept.
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
        if (over := len(text) - MAX_CELL_OUTPUT) > 0:
            half = MAX_CELL_OUTPUT // 2
            text = f"{text[:half]}\n[{over} characters left out]\n{text[-half:]}"
        output = f"\n<output>\n{text}\n</output>" if text else ""
        source = _joined(self.source).replace("\r\n", "\n")
        return f'<cell id="{self.id}" type="{self.cell_type}">\n{source}{output}\n</cell>'

    def images(self) -> Iterator[Image]:
        for output in self.outputs:
            encoded = _joined(output.data.get("image/png") or output.data.get("image/jpeg") or "")
            with contextlib.suppress(GraithError, ValueError):
                yield from filter(None, [as_image(Path(), base64.b64decode(encoded))])


class JupyterNotebook(msgspec.Struct):
    cells: list[NotebookCell]
    nbformat_minor: int = 0

    @classmethod
    def parse(cls, data: bytes) -> "JupyterNotebook":
        """Parse a notebook. A cell that has no id, as before nbformat 4.5, is named by its position."""
        # The outputs can hold a NaN, which msgspec's JSON decoder refuses.
        notebook = msgspec.convert(json.loads(data.decode("utf-8-sig")), cls)
        for number, cell in enumerate(notebook.cells, 1):
            cell.id = cell.id or f"cell-{number}"
        return notebook


def cells_of(path: Path, data: bytes) -> list[NotebookCell] | None:
    """Return a Jupyter notebook's cells, or None if the file is not a valid notebook.

    Given None, the tools show and edit the file as plain text, so a notebook damaged by a merge can be
    mended.
    """
    with contextlib.suppress(ValueError, RecursionError):
        return JupyterNotebook.parse(data).cells if path.suffix.lower() == ".ipynb" else None
    return None


def _joined(lines: object) -> str:
    return "".join(map(str, lines)) if isinstance(lines, list) else str(lines)
