"""The `WebSearch` tool, which searches through the model's own provider or through a search service."""

import asyncio
import functools
import html
import os
import re
from datetime import date
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from gr.agent import events
from gr.agent.context.compaction import request_tokens
from gr.agent.context.excerpts import truncate_line
from gr.agent.history.entries import Prompt
from gr.agent.models.exchange import ModelRequest
from gr.agent.models.model import ModelClient
from gr.agent.permissions.policy import Access
from gr.agent.runtime import Runtime
from gr.agent.tools.base import Tool, ToolContext, ToolOutput
from gr.agent.tools.extension import Extension
from gr.agent.tools.web import FETCH_TIMEOUT, read_body
from protocol.errors import GraithError
from protocol.text import counted

MAX_RESULTS = 10
MAX_EXCERPT_CHARS = 600

_SEARCHING_APIS = "anthropic", "responses", "gemini"
_DEFAULT_URLS = {
    "brave": "https://api.search.brave.com/res/v1/web/search",
    "tavily": "https://api.tavily.com/search",
}
_TASK = "Search the web for what the user gives. Report briefly what the pages say, and nothing else."
_USE_A_SERVICE = "the person can name a search service in [builtin.web_search]"


class WebSearch(Tool):
    """Search the web. It gives excerpts and addresses, which WebFetch can open."""

    query: Annotated[str, Meta(min_length=1, max_length=1000)]

    effect = "fetch"
    denied_with = ()
    deferred = True

    @property
    def subject(self) -> str:
        return self.query

    def access(self, context: ToolContext) -> Access:
        return Access("fetch", name="WebSearch")

    def preview(self, context: ToolContext) -> str:
        context.extensions[WebSearching].searcher(context)
        return ""

    async def run(self, context: ToolContext) -> ToolOutput:
        return await context.extensions[WebSearching].searcher(context).search(self.query)


class WebSearching(Extension):
    tools = (WebSearch,)

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._model = functools.cache(runtime.model)

    def searcher(self, context: ToolContext) -> "_ProviderSearch | _ServiceSearch":
        """Return the object that searches the web, through the model's provider or a search service.

        Raise an error if the provider cannot search, or if the service lacks its address or key.
        """
        settings = self._runtime.settings.web_search
        if settings.api != "provider":
            return _ServiceSearch(settings.api, settings.url, settings.api_key_env)
        return _ProviderSearch(self._model(context.conversation.setup.model), context, self._runtime.emit)


class _ProviderSearch:
    """Searches by a separate request to the model, with the provider's own search tool turned on."""

    def __init__(self, model: ModelClient, context: ToolContext, emit: events.Emit) -> None:
        if model.choice.provider.api not in _SEARCHING_APIS:
            raise GraithError("unsupported", f"{model.choice} cannot search the web", _USE_A_SERVICE)
        self._model, self._meter, self._emit = model, context.meter, emit

    async def search(self, query: str) -> ToolOutput:
        request = ModelRequest(
            f"{_TASK} Today is {date.today()}.", [Prompt(query)], cache=False, web_search=True
        )
        request.tokens = request_tokens(request)
        self._meter.check(request.tokens)
        charge = functools.partial(self._meter.charge, self._model.choice)
        reply, _ = await self._model.answer(request, self._relay, charge)
        return ToolOutput(reply.text)

    def _relay(self, event: events.AgentEvent) -> None:
        if isinstance(event, events.Retry):
            self._emit(event)


class _SearchHit(msgspec.Struct):
    url: str
    title: str | None = None
    content: str | None = None
    description: str | None = None  # Brave sends this in place of `content`, as HTML.

    def __str__(self) -> str:
        text = self.content or html.unescape(re.sub(r"</?strong>", "", self.description or ""))
        excerpt = truncate_line(" ".join(text.split()), MAX_EXCERPT_CHARS)
        return f"{self.title or ''}\n{self.url}\n{excerpt}".strip()


class _SearchResponse(msgspec.Struct):
    results: list[_SearchHit] = []
    web: "_SearchResponse | None" = None  # Brave nests its results here.
    unresponsive_engines: list[list[str]] = []  # SearXNG lists each engine that failed, with the reason.


class _ServiceSearch:
    """Searches through the HTTP API of Brave, Tavily or SearXNG."""

    def __init__(self, api: str, url: str, key_variable: str) -> None:
        self._api, self._url = api, url or _DEFAULT_URLS.get(api, "")
        key_variable = key_variable or (f"{api.upper()}_API_KEY" if api in _DEFAULT_URLS else "")
        self._key = os.environ.get(key_variable, "").strip()
        if not self._url:
            raise GraithError("config", f"{api} has no address", "set builtin.web_search.url")
        if key_variable and not (self._key and self._key.isascii() and self._key.isprintable()):
            raise GraithError("no_key", f"{api} has no API key", f"set {key_variable}")

    async def search(self, query: str) -> ToolOutput:
        import httpx2

        try:
            async with (
                asyncio.timeout(FETCH_TIMEOUT),
                httpx2.AsyncClient(timeout=None) as client,
                client.stream(**self._request(query)) as response,
            ):
                body = await read_body(response)
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            cause = str(error) or "it took too long"
            raise GraithError("network", f"{self._api} cannot be reached: {cause}") from None
        if not response.is_success:
            cause = f"{self._api} answered {response.status_code} {response.reason_phrase}"
            hint = "its search.formats must have json" if self._api == "searxng" else "check the key"
            raise GraithError("network", cause, hint if response.status_code in (401, 403, 422) else "")
        try:
            found = msgspec.json.decode(body, type=_SearchResponse)
        except ValueError as error:
            raise GraithError("network", f"{self._api} gave no results that can be read: {error}") from None
        hits = (found.web or found).results[:MAX_RESULTS]
        if not hits and (failed := ", ".join(map(": ".join, found.unresponsive_engines))):
            raise GraithError("network", f"{self._api} found nothing, and engines failed ({failed})")
        return ToolOutput(
            "\n\n".join(map(str, hits)) or "Nothing was found.", display=counted(len(hits), "result")
        )

    def _request(self, query: str) -> dict[str, Any]:
        url, headers = self._url, {"Authorization": f"Bearer {self._key}"} if self._key else {}
        if self._api == "tavily":
            body = {"query": query, "max_results": MAX_RESULTS}
            return {"method": "POST", "url": url, "headers": headers, "json": body}
        if self._api == "brave":
            headers = {"X-Subscription-Token": self._key, "Accept": "application/json"}
            return {"method": "GET", "url": url, "headers": headers, "params": {"q": query}}
        url = f"{url.rstrip('/').removesuffix('/search')}/search"
        return {"method": "GET", "url": url, "headers": headers, "params": {"q": query, "format": "json"}}
