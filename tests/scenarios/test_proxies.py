"""Proxies and certificates on every connection. Names under .test exist only for the fake proxy."""

import asyncio
import json
import os
import socket
import ssl
import sys
from contextlib import AsyncExitStack

import httpx
import pytest
import requests
import trustme
from aiohttp import web

from agent.errors import ThreadkeepError
from agent.http import (
    async_client,
    blocking_client,
    explain_certificate_error,
    explain_proxy_error,
    route_hub_downloads,
)
from agent.messages import tool_call
from agent.network.proxies import ProxyRules
from agent.providers.chatgpt_login import ChatGptLogin
from agent.providers.connections import close_connections
from agent.providers.device_code import log_in
from agent.providers.endpoint import Endpoint
from agent.providers.model import Model
from agent.providers.windows import ModelLimits
from agent.providers.wire import Request
from agent.redaction import hide_known
from agent.tools.addresses import AddressGuard
from agent.tools.mcp import McpServer, McpSettings
from agent.tools.registry import ToolError, ToolRegistry
from agent.tools.web import SearchService, fetch_tool, search_tool
from gateway.config.platforms import DiscordSettings, TelegramSettings
from gateway.config.problems import ConfigError
from gateway.platforms.base import TryLater
from gateway.platforms.discord.adapter import Discord
from gateway.platforms.telegram.adapter import Telegram
from tests.fakes.chatgpt_auth import FakeAuth
from tests.fakes.proxy import FakeProxy, TlsFront
from tests.fakes.server import Server, until
from tests.support import ROOT, configure, free_port, serving, threadkeep, user

PUBLIC = "93.184.216.34"  # Only ever said to the fake proxy.
NAMES = ("site.test", "model.test", "telegram.test", "discord.test", "ws.test", "cdn.test")


def proxy_for(url):
    proxy = ProxyRules.from_environment().choose(url)
    return str(proxy) if proxy else None


@pytest.fixture(autouse=True)
def only_loopback(isolated, monkeypatch):
    """As on a machine with no DNS and no way out but the proxy."""
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def numeric_only(host, port, family=0, type=0, proto=0, flags=0):  # noqa: A002
        host = "127.0.0.1" if host in ("localhost", b"localhost") else host
        return look_up(host, port, family, type, proto, flags | socket.AI_NUMERICHOST)

    def connect_to_loopback(self, address):
        assert address[0] == "127.0.0.1"
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", numeric_only)
    monkeypatch.setattr(socket.socket, "connect", connect_to_loopback)
    monkeypatch.delenv("HTTPS_PROXY")
    monkeypatch.delenv("NO_PROXY")


@pytest.fixture
async def proxy():
    async with FakeProxy() as fake:
        yield fake


@pytest.fixture
async def site():
    async def answer(request):
        if "to" in request.query:
            raise web.HTTPFound(request.query["to"])
        return web.json_response({"host": request.url.host, "results": []})

    server = Server()
    server.app.router.add_get("/{path:.*}", answer)
    async with server:
        yield server


@pytest.fixture
async def secure(home):
    """Gives a fake an HTTPS address under a name. The authority is the home's ca.pem."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(home.path / "ca.pem")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", *NAMES).configure_cert(tls)
    async with AsyncExitStack() as stack:

        async def address(url, name="127.0.0.1"):
            front = await stack.enter_async_context(TlsFront(httpx.URL(url).port, tls))
            return f"https://{name}:{front.port}"

        yield address


def named(server, name="site.test"):
    return server.url.replace("127.0.0.1", name)


def start(home, *lines):
    home.env_file.write_text("\n".join(lines))
    home.load()


async def get(url):
    async with async_client() as client:
        return (await client.get(url)).json()["host"]


async def get_blocking(url):
    def run():
        with blocking_client() as client:
            return client.get(url).json()["host"]

    return await asyncio.to_thread(run)


async def use(tool, **arguments):
    call = tool_call("1", tool.schema["name"], json.dumps(arguments))
    return (await ToolRegistry([tool]).run(call)).text


@pytest.mark.parametrize(
    "scheme", ["", "http://", "socks://", "SOCKS5://", "socks5h://", "socks4a://"]
)
async def test_every_kind_of_proxy_carries_both_kinds_of_client(home, proxy, site, secure, scheme):
    start(home, f"all_proxy={scheme}{proxy.address}", "SSL_CERT_FILE=ca.pem")
    for url in (named(site), await secure(site.url, "site.test")):
        assert await get(url) == await get_blocking(url) == "site.test"
    assert await get(site.url) and await get(named(site, "localhost"))
    assert proxy.hosts == ["site.test"] * 4


async def test_socks4_is_given_an_address(home, proxy, site):
    start(home, f"ALL_PROXY=socks4://{proxy.address}")
    assert await get(named(site, "192.0.2.1")) == proxy.hosts[0]


async def test_a_proxy_may_itself_use_tls(home, proxy, site, secure):
    start(home, f"HTTPS_PROXY={await secure(f'http://{proxy.address}')}", "SSL_CERT_DIR=.")
    assert await get(await secure(site.url, "site.test")) == "site.test"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_credentials_are_sent_and_never_shown(home, proxy, site, scheme):
    proxy.login = "ada:p@ss/word-1"
    start(home, f"ALL_PROXY={scheme}://ada:p@ss%2Fword-1@{proxy.address}")
    assert await get(named(site)) == "site.test"
    assert "word-1" not in hide_known(f"{os.environ['ALL_PROXY']} p@ss/word-1")
    assert "ada" not in proxy_for(named(site))
    proxy.login = "somebody:else"
    for fetch in (get, get_blocking):
        with pytest.raises(httpx.ProxyError, match="did not connect to site") as raised:
            await fetch(named(site))
        assert "ALL_PROXY" in explain_proxy_error(raised.value) and "word-1" not in str(
            raised.value
        )


@pytest.mark.parametrize(
    ("exceptions", "url", "direct"),
    [
        ("*", "https://a.test", True),
        ("b.test, .A.test", "https://x.a.test", True),
        ("*.a.test", "wss://a.test", True),
        ("a.test", "https://extra.test", False),
        ("a.test:8080", "http://a.test:8080", True),
        ("a.test:8080", "http://a.test", False),
        ("10.0.0.0/8;[fd00::1]", "http://10.1.2.3:11434", True),
        ("10.0.0.0/8;[fd00::1]", "http://[fd00::1]", True),
        ("10.0.0.0/8", "http://192.0.2.1", False),
        ("", "http://127.0.0.2:1", True),
        ("", "http://[::1]:1", True),
    ],
)
def test_no_proxy(home, exceptions, url, direct):
    start(home, "ALL_PROXY=proxy.test:3128", f"no_proxy={exceptions}")
    assert proxy_for(url) == (None if direct else "http://proxy.test:3128")


def test_the_environment_beats_dot_env_in_either_case(home, monkeypatch):
    monkeypatch.setenv("https_proxy", "mine.test:1")
    start(home, "HTTPS_PROXY=saved.test:1", "ALL_PROXY=all.test:1")
    assert proxy_for("https://a.test") == "http://mine.test:1"
    assert proxy_for("http://a.test") == "http://all.test:1"


@pytest.mark.parametrize(
    "value",
    ["ftp://hush:21", "http://", "hush:port", "http://[hush", "a hush", "http://u:1#hush@h:1"],
)
def test_a_malformed_proxy_is_one_line_without_its_value(home, value):
    with pytest.raises(ConfigError, match=r"\.env, ALL_PROXY should be") as raised:
        start(home, f"ALL_PROXY={value}")
    assert "hush" not in str(raised.value).replace(str(home.path), "")


@pytest.mark.parametrize("line", ["SSL_CERT_FILE=gone", "SSL_CERT_FILE=.env", "SSL_CERT_DIR=gone"])
async def test_unusable_certificates_are_one_line(home, line):
    home.env_file.write_text(line)
    ran = await threadkeep("chat")
    assert ran.code == 1 and ran.err.count("\n") == 1 and line.partition("=")[0] in ran.err


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_whole_daemon_works_behind_a_proxy(
    home, model, telegram, discord, proxy, secure, clock, scheme
):
    home.env_file.write_text(f"ALL_PROXY={scheme}://{proxy.address}\nSSL_CERT_FILE=ca.pem")
    websocket = (await secure(discord.url, "ws.test")).replace("https", "wss")
    access = {
        "telegram": {"base_url": await secure(telegram.url, "telegram.test")},
        "discord": {
            "base_url": await secure(discord.url, "discord.test"),
            "gateway_url": f"{websocket}/gateway",
        },
    }
    server = {"base_url": await secure(model.url, "model.test")}
    config = configure(
        home, model, "custom", telegram, discord, access=access, model_settings=server
    )
    platforms = [Telegram(config.settings.telegram), Discord(config.settings.discord)]
    file = discord.attach("a.txt", b"the gate is green")
    file["attachments"][0]["url"] = f"{await secure(discord.url, 'cdn.test')}/cdn/a.txt"
    async with serving(config, platforms, clock):
        assert await telegram.ask("hello") == "re: hello"
        await until(lambda: discord.identified)
        await discord.ask("read this", **file)
    assert "the gate is green" in model.turns[-1].text
    assert set(proxy.hosts) == set(NAMES) - {"site.test"}


async def complaints(home, url, clock):
    """What each part says when it cannot connect to that address."""
    said = [await use(search_tool(SearchService("searxng", url)), query="a")]
    said.append(await use(fetch_tool(AddressGuard(["127.0.0.1"])), url=url))
    telegram = Telegram(TelegramSettings(token="1:a", base_url=url))
    discord = Discord(DiscordSettings(token="a", base_url=url))
    server = McpServer("far", McpSettings(url=url))
    login = ChatGptLogin(home.login_file, url)
    model = Model(Endpoint.of("custom", "m", url), ModelLimits(9_000), clock=clock)
    for attempt in (
        telegram.identify,
        discord.identify,
        server.describe,
        lambda: model.complete(Request([user("hi")])),
        lambda: log_in(login, print, clock),
        lambda: asyncio.to_thread(login.redeem, code="1"),
    ):
        with pytest.raises((TryLater, ToolError, ThreadkeepError)) as raised:
            await attempt()
        said.append(str(raised.value))
    for each in (telegram, discord, server):
        await each.close()
    await close_connections()
    return said


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_proxy_that_is_down_is_named_everywhere(home, clock, scheme):
    start(home, f"HTTPS_PROXY={scheme}://127.0.0.1:{free_port()}")
    for said in await complaints(home, "https://site.test", clock):
        assert "cannot be reached. Start it, or correct HTTPS_PROXY." in said


@pytest.mark.parametrize("scheme", [None, "http", "socks5"])
async def test_an_untrusted_certificate_is_named_everywhere(
    home, clock, proxy, site, secure, scheme
):
    start(home, f"ALL_PROXY={scheme}://{proxy.address}" if scheme else "")
    url = await secure(site.url, "site.test" if scheme else "127.0.0.1")
    for said in await complaints(home, url, clock):
        assert "certificate is not trusted" in said and "SSL_CERT_FILE" in said
    assert clock.slept == []


async def test_a_certificate_for_another_name_has_another_cure(home, site, secure):
    start(home, "SSL_CERT_FILE=ca.pem")
    with pytest.raises(httpx.ConnectError) as raised:
        await get(await secure(site.url, "localhost"))
    assert "for another host" in explain_certificate_error(raised.value)
    assert explain_certificate_error(httpx.ConnectError("refused")) is None


async def test_the_systems_store_counts_beside_the_owners(home, site, secure, monkeypatch):
    paths = ssl.get_default_verify_paths()._replace(
        openssl_cafile=str(home.path / "ca.pem"), openssl_capath=str(home.path)
    )
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    trustme.CA().cert_pem.write_to_path(home.path / "other.pem")
    start(home, "SSL_CERT_FILE=other.pem")
    assert await get(await secure(site.url))


async def test_a_refused_websocket_is_named_without_a_traceback(
    home, model, discord, proxy, clock, caplog
):
    home.env_file.write_text(f"ALL_PROXY={proxy.address}")
    proxy.blocked.add("ws.test")
    access = {"discord": {"gateway_url": discord.gateway_url.replace("127.0.0.1", "ws.test")}}
    config = configure(home, model, discord=discord, access=access)
    async with serving(config, [Discord(config.settings.discord)], clock):
        await until(lambda: "did not connect to ws.test" in caplog.text, 10)
    assert "Traceback" not in caplog.text


async def test_the_chatgpt_login_uses_the_proxy(home, model, proxy, clock):
    start(home, f"ALL_PROXY=socks://{proxy.address}")
    async with FakeAuth(model) as auth:
        auth.url = named(auth)
        await log_in(ChatGptLogin(home.login_file, auth.url), print, clock)
    assert home.login_file.exists() and proxy.hosts


async def test_an_mcp_server_is_reached_through_the_proxy(home, proxy):
    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    script = ROOT / "tests/fakes/mcp_server.py"
    process = await asyncio.create_subprocess_exec(sys.executable, "-P", script, str(port))
    start(home, f"ALL_PROXY=socks4a://{proxy.address}")
    settings = McpSettings(
        url=f"http://site.test:{port}/mcp", headers={"Host": f"127.0.0.1:{port}"}
    )
    server = McpServer("calc", settings)
    try:
        await until(is_up)
        assert (await server.describe())[0]["name"] == "add" and proxy.hosts
    finally:
        await server.close()
        process.kill()
        await process.wait()


@pytest.mark.parametrize("scheme", ["socks", "socks4a"])
async def test_the_libraries_that_download_use_the_proxy(home, proxy, site, secure, scheme):
    hub = pytest.importorskip("huggingface_hub")
    start(home, f"ALL_PROXY={scheme}://{proxy.address}", "SSL_CERT_FILE=ca.pem")
    home.use_for_tokenizer_cache()
    route_hub_downloads()
    url = await secure(site.url, "site.test")
    for download in (requests.get, hub.get_session().get):
        assert (await asyncio.to_thread(download, url)).json()["host"] == "site.test"
    hub.close_session()


def resolving(table):
    async def resolve(host):
        if host not in table:
            raise socket.gaierror
        return [table[host]]

    return fetch_tool(AddressGuard(["nas.test"], resolve))


async def test_a_page_is_checked_here_and_fetched_by_the_proxy(home, proxy, site, secure):
    start(home, f"ALL_PROXY={proxy.address}", "SSL_CERT_FILE=ca.pem")
    local = {"inner.test": "127.0.0.1", "nas.test": "127.0.0.1"}
    tool = resolving({"site.test": PUBLIC, "example.com": PUBLIC} | local)
    for url in (named(site), await secure(site.url, "site.test")):
        assert '"host": "site.test"' in await use(tool, url=url)
    assert '"host": "nas.test"' in await use(tool, url=named(site, "nas.test"))
    assert "private address" in await use(
        tool, url=f"{named(site)}/?to={named(site, 'inner.test')}"
    )
    assert "no host named" in await use(tool, url=named(site, "silent.test"))
    assert proxy.hosts == [PUBLIC, "site.test", PUBLIC]


async def test_without_dns_the_proxy_resolves_public_names_only(home, proxy, site):
    start(home, f"ALL_PROXY=socks5://{proxy.address}")
    tool = fetch_tool(AddressGuard())
    assert '"host": "site.test"' in await use(tool, url=named(site))
    for host in ("127.0.0.1", "localhost", "2130706433", "127.1", "router", "wiki.internal."):
        assert "private address" in await use(tool, url=named(site, host))
    assert proxy.hosts == ["site.test"]
