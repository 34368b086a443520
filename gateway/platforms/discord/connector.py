"""Proxies and certificates for discord.py, which by itself reads neither from the environment."""

from typing import Any

import aiohttp
from aiohttp.connector import Connection

from agent.network.certificates import ssl_context
from agent.network.failures import explain_certificate_error
from agent.network.proxies import Proxy, ProxyRules


class RoutingConnector(aiohttp.TCPConnector):
    """Opens each connection directly or through its proxy: calls, websocket and attachments."""

    def __init__(self) -> None:
        super().__init__(limit=0, ssl=ssl_context())
        self._rules = ProxyRules.from_environment()
        self._tunnels: dict[Proxy, aiohttp.BaseConnector] = {}

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **options: Any) -> Connection:
        proxy = self._rules.choose(str(req.url))
        if not proxy:
            return await super().connect(req, *args, **options)
        from aiohttp_socks import ProxyConnector

        from agent.network.tunnels import tunnel_failure, tunnel_options

        if proxy not in self._tunnels:
            self._tunnels[proxy] = ProxyConnector(
                limit=0, ssl=ssl_context(), **tunnel_options(proxy)
            )
        try:
            return await self._tunnels[proxy].connect(req, *args, **options)
        except Exception as error:  # The library's errors have no common base.
            if explain_certificate_error(error):
                raise
            raise tunnel_failure(proxy, req.host, error) from error

    async def close(self, **options: Any) -> None:
        while self._tunnels:
            await self._tunnels.popitem()[1].close()
        await super().close(**options)
