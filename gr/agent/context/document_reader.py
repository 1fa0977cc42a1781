"""The program that `read_document` runs to extract text from a PDF or a spreadsheet.

It reads the file on stdin, and prints an `Excerpt` or an error as JSON.
"""

import contextlib
import io
import resource
import sys

import msgspec

from gr.agent.context.excerpts import Excerpt, ReadWindow, truncate_line
from protocol.errors import GraithError

MAX_MEMORY = 2 << 30
MAX_CPU_SECONDS = 90  # This CPU limit ends the reader even if the agent that started it has been killed.
MAX_CELL_LENGTH = 500

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # This begins an .xls file, and any workbook that has a password.
_NO_TEXT = "(No text.)"


def pdf(data: bytes, window: ReadWindow) -> Excerpt:
    import pypdf

    reader, found = pypdf.PdfReader(io.BytesIO(data)), list[str]()
    # Many PDFs only restrict printing, and open with an empty password.
    if reader.is_encrypted and not reader.decrypt(""):
        raise _encrypted()

    def page(number: int) -> str:
        found.append(text := reader.pages[number - 1].extract_text().strip())
        return f"[Page {number}]\n{text.encode(errors='replace').decode() or _NO_TEXT}"

    excerpt = window.excerpt(map(page, window.numbers(len(reader.pages))), len(reader.pages), "page")
    if len(found) == len(reader.pages) and not any(found):
        cause, hint = "has no text, so it may be a scan", "make images of its pages with pdftoppm, or use OCR"
        raise GraithError("invalid", cause, hint)
    return excerpt


def spreadsheet(data: bytes, window: ReadWindow, name: str) -> Excerpt:
    import python_calamine

    try:
        workbook = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    # When it reads from memory, calamine does not report that a password is the cause.
    except python_calamine.CalamineError:
        if data.startswith(_COMPOUND_FILE):
            raise _encrypted("is encrypted, or damaged") from None
        raise
    usual = python_calamine.SheetTypeEnum.WorkSheet, python_calamine.SheetVisibleEnum.Visible
    shown = [each.name for each in workbook.sheets_metadata if (each.typ, each.visible) == usual]
    name, names = name or (shown or workbook.sheet_names)[0], ", ".join(workbook.sheet_names)
    if name not in workbook.sheet_names:
        raise GraithError("not_found", f"has no sheet {name[:80]!r}", f"its sheets are {names}")
    sheet = workbook.get_sheet_by_name(name)
    total = sheet.end[0] + 1 if sheet.end else 0
    numbers = window.numbers(total)
    rows = (
        sheet.to_python(skip_empty_area=False, nrows=numbers.stop - 1)[numbers.start - 1 :] if numbers else []
    )
    lines = (
        "\t".join([str(number), *map(_format_cell, row)]).rstrip("\t")
        for number, row in zip(numbers, rows, strict=True)
    )
    excerpt = window.excerpt(lines, total, "row", "sheet")
    head = f"[Sheet {name}, of: {names}. After each row's number come its columns from A, between tabs.]"
    return excerpt._replace(text=f"{head}\n{excerpt.text}")


def _format_cell(value: object) -> str:
    """Format a spreadsheet cell on one line, and shorten it if it is long.

    A whole number gets 16 significant digits. Any other gets 15, since its 16th is rounding noise.
    """
    text = f"{value:.{15 if value % 1 else 16}g}" if isinstance(value, float) else str(value)
    return truncate_line(
        text.replace("\r\n", "\n").replace("\n", "\\n").replace("\t", "\\t"), MAX_CELL_LENGTH
    )


def _encrypted(cause: str = "is encrypted") -> GraithError:
    return GraithError("invalid", cause, "ask for a copy with no password")


def excerpt_of(kind: str, window: ReadWindow, sheet: str, data: bytes) -> Excerpt:
    try:
        return pdf(data, window) if kind == "PDF" else spreadsheet(data, window, sheet)
    except ImportError:
        hint = "install graith again as `graith[documents]`, or add pypdf and python-calamine beside it"
        raise GraithError("unsupported", f"is a {kind}, and reading those is an extra", hint) from None
    except (GraithError, MemoryError):
        raise
    except Exception as error:  # A damaged file can make the parser raise any kind of exception.
        raise GraithError("invalid", f"is damaged, or is no {kind} ({str(error)[:200]})") from None


def main() -> None:
    limits = {resource.RLIMIT_AS: MAX_MEMORY, resource.RLIMIT_CPU: MAX_CPU_SECONDS, resource.RLIMIT_CORE: 0}
    for limit, maximum in limits.items():
        with contextlib.suppress(ValueError):  # The limit is lower already, or this is macOS.
            resource.setrlimit(limit, (maximum, maximum))
    answer: object
    try:
        answer = excerpt_of(
            *msgspec.json.decode(sys.argv[1], type=tuple[str, ReadWindow, str]), sys.stdin.buffer.read()
        )
    except GraithError as error:
        answer = vars(error)
    sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    main()
