"""Connections through a proxy, made by python-socks. It is imported only if one is needed.

httpx's own SOCKS support lacks version 4, and waits for ever on a proxy that says nothing.
"""

from importlib import import_module
from typing import Any

from python_socks import ProxyConnectionError, ProxyType
from python_socks.async_.anyio.v2 import Proxy as AsyncTunnel
from python_socks.sync.v2 import Proxy as BlockingTunnel

from agent.network.certificates import ssl_context
from agent.network.proxies import Proxy, ProxyFailure

_PROTOCOLS = {"http": ProxyType.HTTP, "socks4": ProxyType.SOCKS4, "socks5": ProxyType.SOCKS5}


def tunnel_options(proxy: Proxy) -> dict[str, Any]:
    """A proxy as the arguments of python-socks, and of the libraries that are built on it."""
    return {
        "proxy_type": next(kind for name, kind in _PROTOCOLS.items() if name in proxy.scheme),
        "host": proxy.host,
        "port": proxy.port,
        "username": proxy.username or None,
        "password": proxy.password or None,
        "rdns": proxy.scheme != "socks4",  # It alone cannot carry a name.
        "proxy_ssl": ssl_context() if proxy.scheme == "https" else None,
    }


def tunnel_failure(proxy: Proxy, host: str, error: Exception) -> ProxyFailure:
    """An error of python-socks, bare or wrapped, in our words."""
    is_down = any(isinstance(each, ProxyConnectionError) for each in (error, error.__cause__))
    return proxy.unreachable() if is_down else proxy.refused(host)


class AsyncBackend:
    """A network backend for `core`, which is httpcore or httpcore2, that connects by a proxy."""

    def __init__(self, proxy: Proxy, core: str) -> None:
        self._proxy = proxy
        self._as_stream = import_module(f"{core}._backends.anyio").AnyIOStream

    async def connect_tcp(self, host: str, port: int, **options: Any) -> Any:
        tunnel = AsyncTunnel(**tunnel_options(self._proxy))
        try:
            opened = await tunnel.connect(host, port, timeout=options.get("timeout"))
        except Exception as error:  # A proxy that hangs up gives anyio's errors, of no one kind.
            raise tunnel_failure(self._proxy, host, error) from error
        return self._as_stream(opened.anyio_stream)


class BlockingBackend:
    """The same as `AsyncBackend`, for use off the event loop."""

    def __init__(self, proxy: Proxy, core: str) -> None:
        self._proxy = proxy
        self._as_stream = import_module(f"{core}._backends.sync").SyncStream

    def connect_tcp(self, host: str, port: int, **options: Any) -> Any:
        tunnel = BlockingTunnel(**tunnel_options(self._proxy))
        try:
            opened = tunnel.connect(host, port, timeout=options.get("timeout"))
        except Exception as error:
            raise tunnel_failure(self._proxy, host, error) from error
        return self._as_stream(opened.socket)
