"""Reading pages and searching the web."""

import asyncio
import html
import ipaddress
import re
import zlib
from collections.abc import AsyncIterator, Hashable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial

import httpx

from agent.bounded.runner import ProcessError, run_bounded
from agent.http import async_client, explain_connection_error
from agent.network.proxies import Proxy, ProxyRules
from agent.network.transports import CHOSEN_PROXY
from agent.tools.addresses import AddressGuard
from agent.tools.page_text import decode, extract_all_text, extract_article
from agent.tools.registry import Tool, ToolError, ToolResult, read_only, tool

_REQUEST_TIMEOUT = 30
_CONNECT_TIMEOUT = 8
_EXTRACTION_SECONDS = 15
_MAX_REDIRECTS = 5
_MAX_PAGE_BYTES = 5_000_000
_MAX_RESULTS = 8
_READABLE_TYPE = re.compile(r"text/|json|xml|javascript|^$")


def fetch_tool(guard: AddressGuard, owner: Hashable = None) -> Tool:
    """Build the tool that reads a page, from addresses that the guard permits.

    `owner` is whom it reads for. Owners take turns at the processes that extract the text.
    """

    @read_only
    @tool
    async def web_fetch(url: str) -> ToolResult:
        """Read a web page as text."""
        async with _open_client() as client:
            address = httpx.URL(url if "://" in url else f"https://{url}")
            final, response, data = await _follow_redirects(client, guard, address)
        text = await _as_text(response, data, str(final), owner)
        return ToolResult(f"[{final}]\n{text}", f"web_fetch {url}: ok")

    return web_fetch


@dataclass(frozen=True)
class SearchService:
    """The search engine that `web_search` asks."""

    name: str  # searxng or brave
    url: str
    key: str = ""


def search_tool(service: SearchService) -> Tool:
    """Build the tool that searches the web."""

    @read_only
    @tool
    async def web_search(query: str) -> ToolResult:
        """Search the web."""
        brave = service.name == "brave"
        headers = {"x-subscription-token": service.key} if brave else {}
        async with _open_client() as client:
            params = {"q": query} if brave else {"q": query, "format": "json"}
            response = await client.get(service.url, params=params, headers=headers)
        try:
            found = response.raise_for_status().json()
            results = (found.get("web", {}) if brave else found).get("results", [])[:_MAX_RESULTS]
            lines = [
                f"{r['title']}\n{r['url']}\n{r.get('description') or r.get('content') or ''}"
                for r in results
            ]
        except (httpx.HTTPStatusError, ValueError, LookupError, AttributeError, TypeError):
            cure = "its key" if brave else "that its JSON format is on"
            raise ToolError(
                f"{service.name} answered {response.status_code}. The owner should check {cure}."
            ) from None
        text = html.unescape(re.sub("</?strong>", "", "\n\n".join(lines)))
        return ToolResult(text or "No results.", f"web_search {query}: {len(lines)} results")

    return web_search


@asynccontextmanager
async def _open_client() -> AsyncIterator[httpx.AsyncClient]:
    """A client for one tool call, under one timeout, with its failures as `ToolError`s."""
    client = async_client(
        timeout=httpx.Timeout(_REQUEST_TIMEOUT, connect=_CONNECT_TIMEOUT),
        limits=httpx.Limits(max_keepalive_connections=0),  # One address can serve several names.
        headers={"user-agent": "Mozilla/5.0 (compatible; Threadkeep)", "accept-encoding": "gzip"},
    )
    try:
        async with asyncio.timeout(_REQUEST_TIMEOUT), client:
            yield client
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, UnicodeError) as error:
        problem = explain_connection_error(error) or f"The request failed ({type(error).__name__})."
        raise ToolError(problem) from error


async def _follow_redirects(
    client: httpx.AsyncClient, guard: AddressGuard, url: httpx.URL
) -> tuple[httpx.URL, httpx.Response, bytes]:
    """Return the final address, its response and its body. The guard checks every hop."""
    for _ in range(_MAX_REDIRECTS + 1):
        async with aclosing(await _get(client, guard, url)) as response:
            if not response.has_redirect_location:
                return url, response, await _read_body(response)
        url = url.join(response.headers["location"])
    raise ToolError("The page keeps redirecting.")


async def _get(client: httpx.AsyncClient, guard: AddressGuard, url: httpx.URL) -> httpx.Response:
    """Send one GET to an address that the guard has checked, under the host's own name."""
    if url.scheme not in ("http", "https") or not url.host:
        raise ToolError("Only http and https addresses can be fetched.")
    host = url.raw_host.decode()
    proxy, addresses = await _plan_route(guard, url)
    problem = None
    for address in addresses:
        extensions = {"timeout": client.timeout.as_dict(), CHOSEN_PROXY: proxy}
        request = httpx.Request(
            "GET",
            url.copy_with(host=address),
            headers={**client.headers, "host": url.netloc.decode()},
            extensions=extensions if proxy else extensions | {"sni_hostname": host},
        )
        try:
            return await client.send(request, stream=True)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            problem = problem or explain_connection_error(error)
    raise ToolError(f"{host} cannot be reached. {problem or ''}".strip())


async def _plan_route(guard: AddressGuard, url: httpx.URL) -> tuple[Proxy | None, list[str]]:
    """The proxy for a page, if any, and the addresses to try, which the guard has checked.

    A private host that the owner allows is reached directly. For HTTPS a proxy is given the name,
    which many insist on: should that lead elsewhere, the certificate will not match.
    """
    host = url.raw_host.decode()
    proxy = ProxyRules.from_environment().choose(str(url))
    if not proxy:
        return None, await guard.addresses_of(host)
    addresses = await guard.addresses_behind_proxy(host)
    if not all(ipaddress.ip_address(each).is_global for each in addresses):
        return None, addresses
    return proxy, addresses if addresses and url.scheme == "http" else [host]


async def _read_body(response: httpx.Response) -> bytes:
    """The body of a successful response that is text, up to the size limit."""
    kind = response.headers.get("content-type", "")
    if not response.is_success:
        raise ToolError(f"The server answered {response.status_code}.")
    encoding = response.headers.get("content-encoding", "")
    if not _READABLE_TYPE.search(kind) or encoding not in ("", "gzip", "identity"):
        raise ToolError(f"That is {kind}, not text that can be read.")
    # httpx would unpack each chunk whole, to as much as a thousand times its size.
    gzip = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16) if encoding == "gzip" else None
    data = bytearray()
    async for chunk in response.aiter_raw():
        try:
            data += gzip.decompress(chunk, _MAX_PAGE_BYTES + 1) if gzip else chunk
        except zlib.error:
            raise ToolError("The server sent a damaged page.") from None
        if max(len(data), response.num_bytes_downloaded) > _MAX_PAGE_BYTES:
            raise ToolError(f"The page is larger than {_MAX_PAGE_BYTES // 10**6} MB.")
    return bytes(data)


async def _as_text(response: httpx.Response, data: bytes, url: str, owner: Hashable) -> str:
    """An HTML page's main content as Markdown, or any other text as it is.

    A page that is too heavy for that comes as plain text.
    """
    run = partial(run_bounded, owner=owner, seconds=_EXTRACTION_SECONDS, cure="Try another page.")
    charset = response.charset_encoding
    if "html" not in response.headers.get("content-type", "html"):
        return await run(partial(decode, data, charset))
    try:
        return await run(partial(extract_article, data, charset, url))
    except ProcessError:
        return await run(partial(extract_all_text, data, charset))
