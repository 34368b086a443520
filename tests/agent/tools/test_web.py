"""Pages and search. Names resolve by a table, and only our own server is ever contacted."""

import gzip
import json

import pytest
from aiohttp import web

from agent.bounded.runner import ProcessError, run_bounded
from agent.messages import tool_call
from agent.tools.addresses import AddressGuard
from agent.tools.page_text import extract_article
from agent.tools.registry import ToolError, ToolRegistry
from agent.tools.web import SearchService, fetch_tool, search_tool
from tests.fakes.server import Server

ARTICLE = (
    "<p>" + "The café opens at nine and closes at five on every day of the week. " * 8 + "</p>"
)
PAGE = f"<html><meta charset=latin-1><nav>Menu</nav><script>track()</script><article>{ARTICLE}</article></html>"


def resolving(**table):
    async def resolve(host):
        return table.get(host.removesuffix(".test"), [host])

    return resolve


@pytest.fixture
async def site():
    async def answer(request):
        server.seen.append(request)
        pages = {
            "/page": {"body": PAGE.encode("latin-1"), "content_type": "text/html"},
            "/bomb": {
                "body": gzip.compress(b"0" * 6_000_000),
                "content_type": "text/plain",
                "headers": {"content-encoding": "gzip"},
            },
            "/packed": {
                "body": gzip.compress("Café. ".encode("cp1252") * 50_000),
                "headers": {
                    "content-encoding": "gzip",
                    "content-type": "text/plain;charset=cp1252",
                },
            },
            "/torn": {
                "body": b"no gzip",
                "content_type": "text/plain",
                "headers": {"content-encoding": "gzip"},
            },
            "/odd": {
                "body": "Café".encode(),
                "headers": {"content-type": "text/plain;charset=hex"},
            },
            "/film": {"body": b"x", "content_type": "video/mp4"},
            "/to": {"status": 302, "headers": {"location": request.query.get("url", "/to")}},
            "/search": {"text": json.dumps(results | {"web": results})},
        }
        return web.Response(**pages.get(request.path, {"status": 404}))

    results = {
        "results": [
            {
                "title": "Cafés",
                "url": "https://e.org",
                "content": "<strong>Open</strong> &amp; warm",
            }
        ]
    }
    server = Server()
    server.seen = []
    server.app.router.add_get("/{path:.*}", answer)
    async with server:
        server.named = server.url.replace("127.0.0.1", "shop.test")
        yield server


async def use(tool, **arguments):
    return await ToolRegistry([tool]).run(
        tool_call("1", tool.schema["name"], json.dumps(arguments))
    )


def fetcher(allowed=("shop.test",)):
    return fetch_tool(AddressGuard(allowed, resolving(shop=["127.0.0.1"], inner=["127.0.0.1"])))


@pytest.mark.parametrize(
    "address",
    "127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 :: fe80::1 "  # noqa: SIM905
    "fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::1 ::10.0.0.1".split(),
)
async def test_a_name_with_any_private_address_is_refused(address):
    guard = AddressGuard((), resolving(mixed=["93.184.216.34", address], public=["93.184.216.34"]))
    assert await guard.addresses_of("public") == ["93.184.216.34"]
    with pytest.raises(ToolError, match="private address"):
        await guard.addresses_of("mixed")


async def test_a_page_comes_as_readable_text_from_the_address_that_was_checked(site):
    result = await use(fetcher(), url=f"{site.named}/to?url=/page")
    assert (
        "The café opens at nine" in result.text
        and "track()" not in result.text
        and "<p>" not in result.text
    )
    assert site.seen[-1].host == site.named.removeprefix("http://")


async def test_loopback_needs_the_owners_leave_also_after_a_redirect(site):
    inner = site.url.replace("127.0.0.1", "inner.test")
    for url in (f"{site.url}/page", f"{inner}/page", f"{site.named}/to?url={inner}/page"):
        assert "private address" in (await use(fetcher(), url=url)).text
    assert [request.path for request in site.seen] == ["/to"]
    assert not (await use(fetcher(["127.0.0.0/8"]), url=f"{inner}/page")).is_error


@pytest.mark.parametrize(
    ("path", "told"),
    [
        ("/bomb", "larger than"),
        ("/torn", "damaged"),
        ("/film", "video/mp4"),
        ("/none", "404"),
        ("/to", "keeps redirecting"),
        ("/to?url=file:///a", "Only http"),
    ],
)
async def test_what_is_no_page_is_a_plain_error(site, path, told):
    assert told in (await use(fetcher(), url=site.named + path)).text


@pytest.mark.parametrize("name", ["searxng", "brave"])
async def test_search(site, name):
    found = await use(search_tool(SearchService(name, f"{site.url}/search", "key")), query="a&b #c")
    assert found.text == "Cafés\nhttps://e.org\nOpen & warm" and site.seen[0].query["q"] == "a&b #c"
    assert ("x-subscription-token" in site.seen[0].headers) == (name == "brave")
    assert "answered 404" in (await use(search_tool(SearchService(name, site.url)), query="a")).text


@pytest.mark.parametrize(
    ("path", "text"), [("/packed", "Café. " * 50_000), ("/odd", "Café")], ids=["packed", "odd"]
)
async def test_plain_text_is_unpacked_and_decoded(site, path, text):
    assert (await use(fetcher(), url=site.named + path)).text == f"[{site.named}{path}]\n{text}"


async def test_a_page_too_heavy_for_its_article_to_be_found_comes_as_plain_text(site, monkeypatch):
    async def run(call, **limits):
        if call.func is extract_article:
            raise ProcessError("It takes too long.")
        return await run_bounded(call, **limits)

    monkeypatch.setattr("agent.tools.web.run_bounded", run)
    result = await use(fetcher(), url=f"{site.named}/page")
    assert "opens at nine" in result.text and "<p>" not in result.text
