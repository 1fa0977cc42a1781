"""The set of tools that one agent offers its model, and ToolSearch, which loads the deferred ones.

A tool that is seldom used is deferred: it costs only its name until the model asks for it.
"""

import re
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta

from gr.agent.history.entries import ToolCall, ToolResult
from gr.agent.models.exchange import ToolSchema
from gr.agent.tools.base import Tool, ToolContext, ToolOffer, ToolOutput, about
from gr.agent.tools.extension import Extension
from gr.agent.tools.schemas import offer, parse_call
from protocol.errors import GraithError

MAX_MATCHES = 5
MAX_LISTED_CHARACTERS = 3000  # ToolSearch lists this many characters of names. Keywords find the rest.


class ToolSearch(Tool):
    """Load more tools, to call in your next step:"""

    effect = "none"
    shown_as = "search"

    query: Annotated[str, Meta(min_length=1, max_length=2000), about("Their names, or keywords.")]

    @property
    def subject(self) -> str:
        return self.query


class _MatchedToolSearch(ToolSearch):
    """A ToolSearch call whose query has been matched against the tools."""

    judged_as = "ToolSearch"

    names: list[str]

    async def run(self, context: ToolContext) -> ToolOutput:
        if not self.names:
            raise GraithError("not_found", "no tool matches that")
        names = ", ".join(self.names)
        return ToolOutput(f"Now you can call: {names}", display=names, loaded_tools=self.names)


class Toolbox:
    """The tools that one agent can call: the built-in and the extensions' tools that `admits` accepts."""

    def __init__(
        self, context: ToolContext, tools: list[type[Tool]], admits: Callable[[str], bool] = lambda name: True
    ) -> None:
        self._context = context
        self._tools = tools
        self._admits = admits

    @property
    def offers(self) -> list[ToolOffer]:
        added = (
            each for extension in self._context.extensions.of_type(Extension) for each in extension.offers()
        )
        return [each for each in (*map(offer, self._tools), *added) if self._admits(each.schema.name)]

    @property
    def schemas(self) -> list[ToolSchema]:
        """The schemas of the tools to send with the next request to the model.

        A tool that is `deferred` is sent only once the model has loaded or called it. ToolSearch, which loads
        such tools, is sent if there are any.
        """
        shown, deferred = self._shown, {each.name: each for each in self._deferred}
        loaded = [deferred[name] for name in self._loaded() if name in deferred]
        searching = [self._search().schema] if deferred else []
        return [*(each.schema for each in shown if not each.deferred), *searching, *loaded]

    def parse_call(self, call: ToolCall) -> Tool:
        """Parse a call from the model into an instance of its tool."""
        return parse_call(call, [*self.offers, self._search()])

    @property
    def _shown(self) -> list[ToolOffer]:
        """The tools that no rule denies outright."""
        return [each for each in self.offers if not self._context.policy.hides(each.schema.name)]

    @property
    def _deferred(self) -> list[ToolSchema]:
        return [each.schema for each in self._shown if each.deferred]

    def _loaded(self) -> list[str]:
        """Return the names of the tools that the model has called, or has loaded with ToolSearch.

        They are read from the conversation's messages, so a resume keeps them, and a compaction drops those
        in the messages that it summarises.
        """
        names: list[str] = []
        for message in self._context.conversation.messages:
            if isinstance(message, ToolResult):
                names += [*message.loaded_tools, message.tool]
        return list(dict.fromkeys(names))

    def _search(self) -> ToolOffer:
        """Return the ToolSearch tool, with the tools that it can load named in its description."""
        plain, deferred = offer(ToolSearch), self._deferred

        def read(arguments: dict[str, Any]) -> Tool:
            query = plain.parse(arguments).subject
            return _MatchedToolSearch(query, _named(query, self._shown) or _matching(query, deferred))

        names = ", ".join(each.name for each in deferred)
        if len(names) > MAX_LISTED_CHARACTERS:
            names = f"{names[:MAX_LISTED_CHARACTERS].rpartition(', ')[0]}, and more"
        return ToolOffer(plain.schema._replace(description=f"{plain.schema.description} {names}."), read)


def _words(query: str) -> list[str]:
    return re.findall(r"[\w-]+", query.lower())


def _named(query: str, offers: list[ToolOffer]) -> list[str]:
    """Return the tools whose names are in a ToolSearch query.

    Tools that need no loading are included only if the query consists of nothing but tools' names.
    """
    names = {each.schema.name.lower(): each for each in offers}
    words = [word for word in _words(query) if word != "select"]
    exact = all(word in names for word in words)
    return [x.schema.name for word, x in names.items() if word in words and (x.deferred or exact)]


def _matching(query: str, schemas: list[ToolSchema]) -> list[str]:
    """Return the tools whose names and descriptions best match the query's keywords."""
    words = _words(query)
    scores = {
        each.name: sum(3 * (word in each.name.lower()) + (word in each.description.lower()) for word in words)
        for each in schemas
    }
    return sorted(filter(scores.get, scores), key=lambda name: -scores[name])[:MAX_MATCHES]
