"""Reading pages and searching the web."""

import asyncio
import html
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass

import httpx

from agent.http import async_client
from agent.tools.addresses import AddressGuard
from agent.tools.registry import Tool, ToolError, ToolResult, read_only, tool

_SECONDS = 30
_CONNECT_SECONDS = 8
_MOST_REDIRECTS = 5
_LARGEST_PAGE = 5_000_000
_MOST_RESULTS = 8
_READABLE = re.compile(r"text/|json|xml|javascript|^$")


def fetch_tool(guard: AddressGuard) -> Tool:
    @read_only
    @tool
    async def web_fetch(url: str) -> ToolResult:
        """Read a web page as text."""
        async with _client() as client:
            final, response, data = await _follow(
                client, guard, httpx.URL(url if "://" in url else f"https://{url}")
            )
        text = await asyncio.to_thread(_as_text, response, data, str(final))
        return ToolResult(f"[{final}]\n{text}", f"web_fetch {url}: ok")

    return web_fetch


@dataclass(frozen=True)
class SearchService:
    name: str  # searxng or brave
    url: str
    key: str = ""


def search_tool(service: SearchService) -> Tool:
    @read_only
    @tool
    async def web_search(query: str) -> ToolResult:
        """Search the web."""
        brave = service.name == "brave"
        headers = {"x-subscription-token": service.key} if brave else {}
        async with _client(trust_env=True) as client:
            params = {"q": query} if brave else {"q": query, "format": "json"}
            response = await client.get(service.url, params=params, headers=headers)
        try:
            found = response.raise_for_status().json()
            results = (found.get("web", {}) if brave else found).get("results", [])[:_MOST_RESULTS]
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
async def _client(trust_env: bool = False) -> AsyncIterator[httpx.AsyncClient]:
    """Pages use no proxy, which would resolve names out of the guard's sight."""
    client = async_client(
        trust_env=trust_env,
        timeout=httpx.Timeout(_SECONDS, connect=_CONNECT_SECONDS),
        limits=httpx.Limits(max_keepalive_connections=0),  # One address can serve several names.
        headers={"user-agent": "Mozilla/5.0 (compatible; Threadkeep)", "accept-encoding": "gzip"},
    )
    try:
        async with asyncio.timeout(_SECONDS), client:
            yield client
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, UnicodeError) as error:
        raise ToolError(f"The request failed ({type(error).__name__}).") from error


async def _follow(
    client: httpx.AsyncClient, guard: AddressGuard, url: httpx.URL
) -> tuple[httpx.URL, httpx.Response, bytes]:
    for _ in range(_MOST_REDIRECTS + 1):
        async with aclosing(await _get(client, guard, url)) as response:
            if not response.has_redirect_location:
                return url, response, await _body(response)
        url = url.join(response.headers["location"])
    raise ToolError("The page keeps redirecting.")


async def _get(client: httpx.AsyncClient, guard: AddressGuard, url: httpx.URL) -> httpx.Response:
    if url.scheme not in ("http", "https") or not url.host:
        raise ToolError("Only http and https addresses can be fetched.")
    host = url.raw_host.decode()
    for address in await guard.addresses_of(host):
        request = httpx.Request(
            "GET",
            url.copy_with(host=address),
            headers={**client.headers, "host": url.netloc.decode()},
            extensions={"sni_hostname": host, "timeout": client.timeout.as_dict()},
        )
        with suppress(httpx.ConnectError, httpx.ConnectTimeout):
            return await client.send(request, stream=True)
    raise ToolError(f"{host} cannot be reached, or its certificate is not valid.")


async def _body(response: httpx.Response) -> bytes:
    kind = response.headers.get("content-type", "")
    if not response.is_success:
        raise ToolError(f"The server answered {response.status_code}.")
    if not _READABLE.search(kind) or response.headers.get("content-encoding", "") not in (
        "",
        "gzip",
        "identity",
    ):
        raise ToolError(f"That is {kind}, not text that can be read.")
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > _LARGEST_PAGE:
            raise ToolError(f"The page is larger than {_LARGEST_PAGE // 10**6} MB.")
    return bytes(data)


def _as_text(response: httpx.Response, data: bytes, url: str) -> str:
    text = data.decode(response.encoding or "utf-8", "replace")
    if "html" not in response.headers.get("content-type", "html"):
        return text
    import trafilatura  # It is slow to load.

    page = text if response.charset_encoding else data  # Or it finds the encoding in the page.
    main = trafilatura.extract(page, url=url, output_format="markdown", include_links=True)
    return str(main or trafilatura.html2txt(page) or "The page has no text without scripts.")
