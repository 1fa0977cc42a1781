"""Keeps long output, so that the model can page through what it was not shown."""

PAGE = 24_000
MOST_KEPT = 32_000_000  # Characters, in all.


class Outputs:
    def __init__(self) -> None:
        self.page = PAGE  # Less for a model with a small window.
        self._kept: dict[str, str] = {}
        self._count = 0

    def bounded(self, text: str) -> str:
        """Its start and its end, which is where a failure shows."""
        if len(text) <= self.page + 1000:
            return text
        self._count += 1
        self._kept[id := f"out{self._count}"] = text
        while len(self._kept) > 1 and sum(map(len, self._kept.values())) > MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        head, tail = self.page // 3, self.page * 2 // 3
        gap = f"[{len(text) - head - tail} characters left out. ReadOutput has them: id {id}, offset {head}.]"
        return f"{text[:head]}\n{gap}\n{text[-tail:]}"

    def read(self, id: str, offset: int) -> str | None:
        if (text := self._kept.get(id)) is None:
            return None
        end = offset + self.page
        return text[offset:end] + (f"\n[More from offset {end}, of {len(text)}.]" if end < len(text) else "")
