"""Shortens long tool output, and keeps it whole so that the model can page through the rest."""

PAGE_SIZE = 24_000
# The oldest outputs are dropped when all of them together exceed this many characters.
MAX_KEPT_CHARACTERS = 32_000_000


class OutputStore:
    def __init__(self) -> None:
        self.page_size = PAGE_SIZE  # The loop lowers this for a model with a small context window.
        self._kept: dict[str, str] = {}
        self._count = 0

    def shorten(self, text: str) -> str:
        """Return a long text with its middle cut out, and keep the whole in memory for the ReadOutput tool.

        A short text is returned as it is. More of the end is shown than of the start, since that is where a
        failure shows.
        """
        if len(text) <= self.page_size + 1000:
            return text
        self._count += 1
        self._kept[id := f"out{self._count}"] = text
        while len(self._kept) > 1 and sum(map(len, self._kept.values())) > MAX_KEPT_CHARACTERS:
            del self._kept[next(iter(self._kept))]
        head, tail = self.page_size // 3, self.page_size * 2 // 3
        gap = f"[{len(text) - head - tail} characters left out. ReadOutput has them: id {id}, offset {head}.]"
        return f"{text[:head]}\n{gap}\n{text[-tail:]}"

    def read(self, id: str, offset: int) -> str | None:
        """Return one page of a stored output, or None if no output has that id."""
        if (text := self._kept.get(id)) is None:
            return None
        end = offset + self.page_size
        return text[offset:end] + (f"\n[More from offset {end}, of {len(text)}.]" if end < len(text) else "")
