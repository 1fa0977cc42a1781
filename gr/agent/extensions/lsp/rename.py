"""The `LspRename` tool, which renames a symbol across the project through a language server."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta

from gr.agent.extensions.lsp import messages
from gr.agent.extensions.lsp.messages import parse_as
from gr.agent.extensions.lsp.results import ResultFormatter
from gr.agent.extensions.lsp.source_text import SourceText
from gr.agent.extensions.lsp.tools import LspTool, SymbolName
from gr.agent.threads import in_thread
from gr.agent.tools.base import Tool, ToolContext, ToolOutput
from gr.agent.tools.editing import EditTool
from gr.agent.tools.staged_changes import StagedChanges
from protocol.errors import GraithError

if TYPE_CHECKING:
    from gr.agent.extensions.lsp.session import LspSession

MAX_LISTED_FILES = 20

_Edits = dict[Path, list[messages.TextEdit]]


class LspRename(LspTool):
    """Rename a symbol, as it stands on that line, wherever the language server knows it to be used."""

    line: Annotated[int, Meta(ge=1)]
    symbol: Annotated[SymbolName, Meta(min_length=1)]
    new_name: Annotated[SymbolName, Meta(pattern=r"^\S+$")]

    effect = "edit"
    denied_with = ("Edit",)

    @property
    def subject(self) -> str:
        return f"{self.symbol} to {self.new_name}"

    async def resolved(self, context: ToolContext) -> Tool:
        if (start := await super().resolved(context)) is not self:
            return start
        session, path = await self.open_file(context)
        path, position = await self._find_definition(context, session, path)
        at = msgspec.to_builtins(position)
        uses = await session.locations("references", path, at) if session.supports("references") else []
        files = {messages.path_of(each.uri) for each in uses}
        paths = {path, *(each for each in files if each and each.is_file())}
        # Repeat until every edited file is one that we have sent. A file that the server read itself may be
        # stale, or have its BOM counted as a column.
        while True:
            await session.documents.sync(paths)
            sources = {each: session.documents[each].source for each in paths}
            if (edits := await self._edits(context, session, path, at)).keys() <= paths:
                break
            paths |= edits.keys()
        if session.is_busy:
            raise GraithError("busy", "the server is still indexing, and would miss some uses", "try again")
        texts = {
            context.workspace.display_path(x): (sources[x].text, sources[x].edited(edits[x])) for x in edits
        }
        for name, (before, after) in texts.items():
            if not before.isascii() and self.garbles(before, after):
                cause = f"nothing was changed, since the server's edits would garble {name}"
                raise GraithError("language_server", cause, "use Edit")
        # A symbol in several files is not local, and the server may have missed files, as clangd often does.
        if len(edits) > 1 and (word := sources[path].word_at(position)):
            paths |= await in_thread(lambda: {*session.documents.files_containing(word)})
        unchanged = (
            each for each in sorted(paths - edits.keys()) if not ResultFormatter(context).refusal(each)
        )
        return RenameEdit(texts, [*map(context.workspace.display_path, islice(unchanged, MAX_LISTED_FILES))])

    async def _find_definition(
        self, context: ToolContext, session: "LspSession", path: Path
    ) -> tuple[Path, messages.Position]:
        """Return the file and position at which to ask the language server for the rename.

        For an imported symbol that is its definition, since a server that is asked at a use may rename only
        that use, or make an alias. Raise an error if the definition is outside the project or may not be
        read.
        """
        source = session.documents[path].source
        position, definitions = source.find(self.symbol, self.line), dict[Path, messages.Position]()
        word = source.word_at(position)
        for each in await session.definitions(path, msgspec.to_builtins(position)):
            defining, start = messages.path_of(each.uri), each.range.start
            if word and defining and defining.is_file() and SourceText.read(defining).word_at(start) == word:
                definitions[defining] = start
        if not definitions or path in definitions:
            return path, position
        origin = next(filter(session.documents.is_project_file, definitions), None)
        _check_readable(context, origin or min(definitions))
        if not origin:
            place = context.workspace.display_path(min(definitions))
            cause = f"{self.symbol} is defined outside the project, in {place}"
            raise GraithError("unsupported", cause, "if that file may change, rename it there")
        await session.documents.sync([origin])
        return origin, definitions[origin]

    def garbles(self, before: str, after: str) -> bool:
        """Whether a rename's edits add or remove any word but the old name, the new name and `as`.

        That happens when a language server, such as jedi's, counts columns in other units than it declares.
        """
        old, new, names = map(_words, [before, after, f"{self.symbol} {self.new_name} as"])
        return bool(((old - new) + (new - old)).keys() - names.keys())

    async def _edits(self, context: ToolContext, session: "LspSession", path: Path, at: object) -> _Edits:
        answer = await session.request("rename", path, position=at, newName=self.new_name)
        edit, edits = parse_as(answer or {}, messages.WorkspaceEdit), _Edits()
        changes = [(each.text_document, each.edits) for each in edit.document_changes or []]
        for document, each in changes or [
            (messages.Location(uri), x) for uri, x in (edit.changes or {}).items()
        ]:
            if not (document and (target := messages.path_of(document.uri))):
                raise GraithError(
                    "unsupported", "nothing was changed, since it would also move or make files"
                )
            _check_readable(context, target)
            edits.setdefault(target, []).extend(each)
        if not edits:
            raise GraithError("unsupported", f"the server cannot rename {self.symbol}")
        return dict(sorted(edits.items()))


def _check_readable(context: ToolContext, path: Path) -> None:
    if ResultFormatter(context).refusal(path):
        raise GraithError("forbidden", "nothing was changed, since a file that may not be read uses it")


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text))


class RenameEdit(EditTool):
    """Writes the edits that `LspRename` has worked out. The rules and hooks for Edit apply."""

    texts: dict[str, tuple[str, str]]  # Each file's text before and after the rename.
    unchanged: list[str]  # These files have the old name, though the server left them alone.

    judged_as = "Edit"

    @property
    def file_names(self) -> list[str]:
        return [*self.texts]

    def stage(self, changes: StagedChanges) -> None:
        for name, (before, after) in self.texts.items():
            if (file := changes.open(name)).text != before:
                raise GraithError(
                    "stale", f"nothing was changed, since {name} changed meanwhile", "try again"
                )
            file.text = after

    async def run(self, context: ToolContext) -> ToolOutput:
        output = await super().run(context)
        if self.unchanged:
            output.text += (
                f"\nCheck these, which were not changed and have the old name: {', '.join(self.unchanged)}"
            )
        return output
