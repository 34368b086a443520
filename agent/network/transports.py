"""Transports for httpx and httpx2 that send each request directly or through its proxy."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import httpx

from agent.network.certificates import ssl_context
from agent.network.failures import explain_certificate_error
from agent.network.proxies import Proxy, ProxyFailure, ProxyRules

# A request's extension that overrides the rules, with a `Proxy`, or None for no proxy.
CHOSEN_PROXY = "threadkeep_proxy"

_CORES = {"httpx": "httpcore", "httpx2": "httpcore2"}


class _Router:
    """What both transports share: one of the library's own for each proxy, made on first need."""

    def __init__(self, library: ModuleType = httpx, **options: Any) -> None:
        self._library = library
        self._options = options
        self._rules = ProxyRules.from_environment()
        self._routes: dict[Proxy | None, Any] = {}

    def _choose(self, request: httpx.Request) -> Proxy | None:
        chosen: Proxy | None = request.extensions.get(
            CHOSEN_PROXY, self._rules.choose(str(request.url))
        )
        return chosen

    def _route(self, proxy: Proxy | None, blocking: bool = False) -> Any:
        if proxy not in self._routes:
            self._routes[proxy] = self._build_route(proxy, blocking)
        return self._routes[proxy]

    def _build_route(self, proxy: Proxy | None, blocking: bool) -> Any:
        kind = self._library.HTTPTransport if blocking else self._library.AsyncHTTPTransport
        if proxy and not proxy.is_socks:
            context = ssl_context() if proxy.scheme == "https" else None
            through = self._library.Proxy(proxy.url, ssl_context=context)
            return kind(verify=ssl_context(), proxy=through, **self._options)
        route = kind(verify=ssl_context(), **self._options)
        if proxy:
            from agent.network.tunnels import AsyncBackend, BlockingBackend

            backend = BlockingBackend if blocking else AsyncBackend
            # httpcore takes a backend, and httpx has no argument that passes one on.
            route._pool._network_backend = backend(proxy, _CORES[self._library.__name__])
        return route

    @contextmanager
    def _blaming(self, proxy: Proxy | None, host: str) -> Iterator[None]:
        """Raise a failure at the proxy as the library's `ProxyError`, with cause and cure."""
        library = self._library
        try:
            yield
        except ProxyFailure as failure:
            raise library.ProxyError(str(failure)) from failure
        except (library.ConnectError, library.ConnectTimeout, library.ProxyError) as error:
            if not proxy or proxy.is_socks or explain_certificate_error(error):
                raise
            answered = isinstance(error, library.ProxyError)
            cause = proxy.refused(host) if answered else proxy.unreachable()
            raise library.ProxyError(str(cause)) from cause


class AsyncTransport(_Router, httpx.AsyncBaseTransport):
    """The transport of every asynchronous client. It can be used again after it is closed."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        proxy = self._choose(request)
        with self._blaming(proxy, request.url.host):
            response: httpx.Response = await self._route(proxy).handle_async_request(request)
            if proxy and response.status_code == httpx.codes.PROXY_AUTHENTICATION_REQUIRED:
                await response.aclose()
                raise proxy.refused(request.url.host)
        return response

    async def aclose(self) -> None:
        while self._routes:
            await self._routes.popitem()[1].aclose()


class BlockingTransport(_Router, httpx.BaseTransport):
    """The transport of every client that runs off the event loop."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        proxy = self._choose(request)
        with self._blaming(proxy, request.url.host):
            response: httpx.Response = self._route(proxy, blocking=True).handle_request(request)
            if proxy and response.status_code == httpx.codes.PROXY_AUTHENTICATION_REQUIRED:
                response.close()
                raise proxy.refused(request.url.host)
        return response

    def close(self) -> None:
        while self._routes:
            self._routes.popitem()[1].close()
