"""The Read tool, which shows the model text files, images, notebooks, PDFs and spreadsheets."""

from itertools import islice
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from gr.agent.context.attachments import MAX_IMAGES
from gr.agent.context.contents import as_image, as_text, document_kind, fingerprint, read_bytes
from gr.agent.context.documents import read_document
from gr.agent.context.excerpts import ReadWindow, truncate_line
from gr.agent.context.notebook_cells import cells_of
from gr.agent.permissions.policy import Access
from gr.agent.threads import in_thread
from gr.agent.tools.base import Tool, ToolContext, ToolOutput, about

MAX_LINE_LENGTH = 2000


class Read(Tool):
    """Read a text file, with line numbers, or an image, notebook, PDF or spreadsheet."""

    effect = "read"

    file_path: str
    offset: Annotated[int, Meta(ge=0), about("The first line, cell, page or row.")] = 1
    limit: Annotated[int, Meta(ge=1)] = 2000
    sheet: Annotated[str, Meta(max_length=200)] = ""

    @property
    def subject(self) -> str:
        return self.file_path

    def access(self, context: ToolContext) -> Access:
        return Access("read", [context.workspace.path(self.file_path)])

    async def run(self, context: ToolContext) -> ToolOutput:
        path = context.workspace.path(self.file_path)
        data = await in_thread(lambda: read_bytes(path))
        if image := as_image(path, data):
            return ToolOutput(f"The image {self.file_path}:", display=image.media_type, images=[image])
        window = ReadWindow(max(self.offset, 1), self.limit, context.outputs.page_size)
        if kind := document_kind(path, data):
            excerpt = await read_document(path.name, data, kind, window, self.sheet)
            return ToolOutput(excerpt.text, display=excerpt.size)
        return _cells(path, data, window) or _lines(path, data, window)


def _lines(path: Path, data: bytes, window: ReadWindow) -> ToolOutput:
    lines = as_text(path, data).removesuffix("\n").split("\n") if data else []
    rows = (
        f"{number}\t{truncate_line(lines[number - 1], MAX_LINE_LENGTH)}"
        for number in window.numbers(len(lines))
    )
    excerpt = window.excerpt(rows, len(lines), "line")
    seen = fingerprint(path, data) if excerpt.parts or not lines else {}
    return ToolOutput(excerpt.text, display=excerpt.size, seen=seen)


def _cells(path: Path, data: bytes, window: ReadWindow) -> ToolOutput | None:
    if (cells := cells_of(path, data)) is None:
        return None
    asked = [cells[number - 1] for number in window.numbers(len(cells))]
    excerpt = window.excerpt((cell.shown for cell in asked), len(cells), "cell")
    images = islice((image for cell in asked[: excerpt.parts] for image in cell.images()), MAX_IMAGES)
    seen = fingerprint(path, data) if excerpt.parts or not cells else {}
    return ToolOutput(excerpt.text, display=excerpt.size, images=[*images], seen=seen)
