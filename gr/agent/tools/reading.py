"""Read."""

from typing import Annotated

from msgspec import Meta

from gr.agent.context.contents import as_image, as_text, fingerprint, read_bytes
from gr.agent.permissions.policy import Access
from gr.agent.threads import in_thread
from gr.agent.tools.base import Bench, Output, Tool, about
from protocol.text import counted

LONGEST_LINE = 2000


class Read(Tool):
    """Read a text file, with line numbers, or look at an image."""

    file_path: str
    offset: Annotated[int, Meta(ge=0), about("The first line.")] = 1
    limit: Annotated[int, Meta(ge=1)] = 2000

    @property
    def subject(self) -> str:
        return self.file_path

    def access(self, bench: Bench) -> Access:
        return Access("read", [bench.workspace.path(self.file_path)])

    async def run(self, bench: Bench) -> Output:
        path = bench.workspace.path(self.file_path)
        data = await in_thread(lambda: read_bytes(path))
        if image := as_image(path, data):
            return Output(f"The image {self.file_path}:", display=image.media_type, images=[image])
        lines, first = as_text(path, data).removesuffix("\n").split("\n") if data else [], max(self.offset, 1)
        rows, room = list[str](), bench.outputs.page
        for number, line in enumerate(lines[first - 1 : first - 1 + self.limit], first):
            row = f"{number}\t{cut(line, LONGEST_LINE)}"
            if (room := room - len(row) - 1) < 0 and rows:
                break
            rows.append(row)
        seen = fingerprint(path, data) if rows or not lines else {}
        display = counted(len(rows), "line")
        if not rows or first + len(rows) <= len(lines):
            more = f" Go on with offset {first + len(rows)}." if rows else ""
            rows.append(f"[The file has {counted(len(lines), 'line')}.{more}]")
        return Output("\n".join(rows), display=display, seen=seen)


def cut(line: str, longest: int) -> str:
    return line if len(line) <= longest else f"{line[:longest]}[… {len(line) - longest} more characters]"
