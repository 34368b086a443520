"""Which proxy an address is reached through, as the usual environment variables say."""

import ipaddress
import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote, urlsplit

from agent.errors import ThreadkeepError
from agent.redaction import register_secret

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")

_SOCKS_SCHEMES = ("socks4", "socks4a", "socks5", "socks5h")
_DEFAULT_PORTS = {"http": 80, "https": 443} | dict.fromkeys(_SOCKS_SCHEMES, 1080)
_WEBSOCKET_SCHEMES = {"ws": "http", "wss": "https"}


class ProxyFailure(OSError):
    """A connection that failed at the proxy. Its text names the cause and the cure."""


@dataclass(frozen=True)
class Proxy:
    """One proxy server. As a string it is its address without the credentials."""

    variable: str  # The one that names it.
    scheme: str
    host: str
    port: int
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, variable: str, text: str) -> Self:
        """Read a variable's value, and have its password masked from now on.

        No scheme means `http://`, and `socks://`, which desktops write, means SOCKS5.
        """
        text = text.strip().strip("\"'")
        try:
            url = urlsplit(text if "://" in text else f"http://{text}")
            scheme = "socks5" if url.scheme == "socks" else url.scheme
            port = url.port or _DEFAULT_PORTS[scheme]
            host = (url.hostname or "").encode("idna").decode()
        except (ValueError, KeyError):
            raise _malformed(variable) from None
        has_host = (
            re.fullmatch(r"[\w.:%-]+", host) and "@" not in url.path + url.query + url.fragment
        )
        if scheme not in _DEFAULT_PORTS or not has_host:
            raise _malformed(variable)
        username, password = unquote(url.username or ""), unquote(url.password or "")
        if password:
            basic = b64encode(f"{username}:{password}".encode()).decode()
            for form in (password, url.password, quote(password, safe=""), basic):
                register_secret(form)
        return cls(variable, scheme, host, port, username, password)

    def __str__(self) -> str:
        return f"{self.scheme}://{self._address}"

    @property
    def _address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_socks(self) -> bool:
        return self.scheme in _SOCKS_SCHEMES

    @property
    def url(self) -> str:
        """The address with the credentials, in the form that every library reads alike.

        SOCKS5 is always left to resolve names, as whoever needs a proxy may have no other DNS.
        """
        scheme = "socks5h" if self.scheme == "socks5" else self.scheme
        login = f"{quote(self.username, safe='')}:{quote(self.password, safe='')}@"
        return f"{scheme}://{'' if login == ':@' else login}{self._address}"

    def unreachable(self) -> ProxyFailure:
        """The failure for when nothing answers at the proxy's address."""
        return ProxyFailure(
            f"The proxy {self} cannot be reached. Start it, or correct {self.variable}."
        )

    def refused(self, host: str) -> ProxyFailure:
        """The failure for when the proxy answers, and does not connect us to the host."""
        return ProxyFailure(
            f"The proxy {self} did not connect to {host}. Check the scheme, user name and "
            f"password in {self.variable}, or list the host in NO_PROXY."
        )


@dataclass(frozen=True)
class ProxyRules:
    """The proxies that are set, and the hosts that are reached without them."""

    proxies: Mapping[str, Proxy]  # By variable.
    exceptions: tuple[str, ...]

    @classmethod
    def from_environment(cls) -> Self:
        """Read the variables in either case, or on macOS and Windows the system's settings."""
        from urllib.request import getproxies  # Commands that connect to nothing do without it.

        found = {f"{kind.upper()}_PROXY": text.strip() for kind, text in getproxies().items()}
        return cls(
            {name: Proxy.parse(name, found[name]) for name in PROXY_VARIABLES if found.get(name)},
            split_exceptions(found.get("NO_PROXY", "")),
        )

    def choose(self, url: str) -> Proxy | None:
        """The proxy for that address, or None if it is reached directly, as this machine is."""
        if not self.proxies:
            return None
        target = urlsplit(url)
        scheme = _WEBSOCKET_SCHEMES.get(target.scheme, target.scheme)
        host = (target.hostname or "").rstrip(".")
        port = target.port or _DEFAULT_PORTS.get(scheme)
        if _is_this_machine(host) or any(_covers(each, host, port) for each in self.exceptions):
            return None
        return self.proxies.get(f"{scheme.upper()}_PROXY") or self.proxies.get("ALL_PROXY")


def split_exceptions(text: str) -> tuple[str, ...]:
    """The entries of NO_PROXY."""
    return tuple(re.findall(r"[^\s,;\"']+", text.lower()))


def _malformed(variable: str) -> ThreadkeepError:
    """The error for a value that is no proxy's address. It may hold a password, so is not shown."""
    return ThreadkeepError(
        f"{variable} should be a proxy's address, such as http://host:3128 or "
        "socks5://user:password@host:1080. In a password, write / as %2F, # as %23 and ? as %3F."
    )


def _is_this_machine(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


def _covers(entry: str, host: str, port: int | None) -> bool:
    """Whether an entry of NO_PROXY covers a host: `*`, a network, or a domain and maybe a port."""
    if entry == "*":
        return True
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    with suppress(ValueError):
        listed = urlsplit(entry if "://" in entry else f"//{entry}")
        domain = (listed.hostname or "").strip("*.")
        return listed.port in (None, port) and f".{host}".endswith(f".{domain}")
    return False
