"""The WebFetch tool, which refuses to connect to any address that is not public."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from gr.agent.context.documents import read_document
from gr.agent.context.excerpts import ReadWindow
from gr.agent.permissions.policy import Access
from gr.agent.threads import in_thread
from gr.agent.tools.base import Tool, ToolContext, ToolOutput
from protocol import __version__
from protocol.errors import GraithError

if TYPE_CHECKING:
    import httpx2

MAX_PAGE_BYTES = 5 << 20
MAX_REDIRECTS = 5
FETCH_TIMEOUT = 30

_WHOLE = ReadWindow(1, MAX_PAGE_BYTES, MAX_PAGE_BYTES)
_CARRY_IPV4 = [ipaddress.ip_network(network) for network in ("::ffff:0:0/96", "64:ff9b::/96", "::/96")]
_HEADERS = {"User-Agent": f"graith/{__version__}", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}


class WebFetch(Tool):
    """Fetch a public http(s) URL. HTML comes back as Markdown."""

    effect = "fetch"

    url: str

    @property
    def subject(self) -> str:
        return self.url

    def access(self, context: ToolContext) -> Access:
        return Access("fetch", host=_host(self.url))

    async def run(self, context: ToolContext) -> ToolOutput:
        def check(host: str) -> None:
            if refusal := context.policy.refusal("WebFetch", Access("fetch", host=host)):
                raise GraithError("forbidden", f"it redirects to {host}. {refusal}")

        return await fetch(self.url, check)


def is_public(address: str) -> bool:
    """Whether an IP address is on the public internet. An IPv4 address inside an IPv6 one is unwrapped."""
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv6Address):
        if any(ip in network for network in _CARRY_IPV4):
            ip = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF)
        elif ip.sixtofour or ip.is_site_local or ip.is_reserved:
            return False
    return ip.is_global and not ip.is_multicast


async def fetch(
    url: str, check: Callable[[str], None], reachable: Callable[[str], bool] = is_public
) -> ToolOutput:
    """Fetch a page as text, following redirects.

    `check` is called with each host, and raises to refuse it. Each of the host's addresses must be
    `reachable`.
    """
    import httpx2

    try:
        async with asyncio.timeout(FETCH_TIMEOUT):
            for _ in range(MAX_REDIRECTS + 1):
                check(_host(url))
                response, body = await _get(httpx2.URL(url), reachable)
                if not response.has_redirect_location:
                    return await _page(url, response, body)
                url = urljoin(url, response.headers["Location"])
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, socket.gaierror) as error:
        raise GraithError("network", f"{url} cannot be fetched: {str(error) or 'it took too long'}") from None
    raise GraithError("network", f"it redirects more than {MAX_REDIRECTS} times")


def _host(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "\\" in parts.netloc:
        raise GraithError("invalid", f"{url[:200]} is not an http:// or https:// address")
    return parts.hostname.encode("idna").decode()


async def _get(url: "httpx2.URL", reachable: Callable[[str], bool]) -> tuple["httpx2.Response", bytes]:
    import urllib.request

    import httpx2

    host = url.raw_host.decode()
    found = await in_thread(lambda: socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    addresses = [str(each[4][0]) for each in found]
    if not all(map(reachable, addresses)):
        raise GraithError("forbidden", f"{host} is not a public address")
    proxies = {} if urllib.request.proxy_bypass(host) else urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    # Connect to the address that was checked, since a second look-up could give another. A proxy needs the
    # name.
    target = url if proxy else url.copy_with(host=addresses[0])
    headers, names = _HEADERS | {"Host": url.netloc.decode()}, {} if proxy else {"sni_hostname": host}
    async with (
        httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(proxy=proxy), timeout=None) as client,
        client.stream("GET", target, headers=headers, extensions=names) as response,
    ):
        return response, await read_body(response)


async def read_body(response: "httpx2.Response") -> bytes:
    """Read a response's body, and raise if it is too large."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_PAGE_BYTES:
            raise GraithError("too_large", "the page is over the limit of 5 MiB")
    return bytes(body)


async def _page(url: str, response: "httpx2.Response", body: bytes) -> ToolOutput:
    kind = response.headers.get("Content-Type", "").partition(";")[0]
    if body.startswith(b"%PDF-"):
        text = (await read_document(url, body, "PDF", _WHOLE)).text
    elif b"\0" in body[:8192] or kind.startswith(("image/", "audio/", "video/", "application/pdf")):
        raise GraithError("invalid", f"{url} is {kind or 'binary'}, and not text")
    else:
        text = body.decode(response.encoding or "utf-8", "replace")
        text = await in_thread(lambda: _markdown(text)) if "html" in kind else text
    status = f"{response.status_code} {response.reason_phrase}"
    return ToolOutput(
        f"{status} from {url}\n\n{text}", response.is_error, display=f"{status}, {len(body):,} bytes"
    )


def _markdown(html: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser")
    for clutter in page(["script", "style", "nav", "noscript", "svg", "template"]):
        clutter.decompose()
    return str(MarkdownConverter(heading_style="ATX").convert_soup(page)).strip()
