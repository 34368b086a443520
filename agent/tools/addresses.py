"""Which addresses a model may make us fetch."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from agent.tools.registry import ToolError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# IPv6 addresses whose last 32 bits are an IPv4 address, which is where the packets end up.
_IPV4_IN_IPV6 = [ipaddress.ip_network(each) for each in ("::ffff:0:0/96", "64:ff9b::/96")]
# Names that mean something only inside a network: one word, or a suffix that is kept for that.
_INTERNAL_NAME = re.compile(
    r"[^.]*|.*\.(localhost|localdomain|local|internal|intranet|lan|home|corp|arpa|svc|[0-9]\w*)"
)
_PUBLIC_NAME = "example.com"  # It is only looked up, to learn whether public names resolve here.


class UnknownHost(ToolError):
    """A name that does not resolve on this machine."""


async def look_up(host: str) -> list[str]:
    """Resolve a host's name to its addresses, each once."""
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


@dataclass(frozen=True)
class AddressGuard:
    """The guard against server-side request forgery: it permits only public addresses."""

    allowed: Sequence[str] = ()  # Private hosts, addresses and networks that the owner allows.
    resolve: Callable[[str], Awaitable[list[str]]] = look_up

    async def addresses_of(self, host: str) -> list[str]:
        """Return the host's addresses, or raise `ToolError` if any of them is not permitted.

        Connect to these and not to the name, which may resolve otherwise the next time.
        """
        try:
            found = await self.resolve(host)
            addresses = list(map(ipaddress.ip_address, found))
        except (OSError, ValueError) as error:
            raise UnknownHost(f"There is no host named {host}.") from error
        if not self._is_listed(host) and not all(map(self._permits, addresses)):
            raise _private_address(host)
        return found

    async def addresses_behind_proxy(self, host: str) -> list[str]:
        """The same for a host that a proxy will reach. It is empty if the proxy has to resolve it.

        That is left to the proxy only where no public name resolves. Elsewhere a name server
        could get past the guard by failing our question and answering the proxy's.
        """
        try:
            return await self.addresses_of(host)
        except UnknownHost:
            if self._is_listed(host):
                return []
            if await self._resolves(_PUBLIC_NAME):
                raise
        if _INTERNAL_NAME.fullmatch(host.lower().rstrip(".")):
            raise _private_address(host)
        return []

    async def _resolves(self, host: str) -> bool:
        with suppress(OSError):
            return bool(await self.resolve(host))
        return False

    def _is_listed(self, host: str) -> bool:
        return host.lower().rstrip(".") in map(str.lower, self.allowed)

    def _permits(self, address: Address) -> bool:
        """Whether the address is public, or lies in a network that the owner allows."""
        if any(address in network for network in _IPV4_IN_IPV6):
            address = ipaddress.IPv4Address(int(address) % 2**32)
        for entry in self.allowed:
            with suppress(ValueError):
                if address in ipaddress.ip_network(entry, strict=False):
                    return True
        private_v6 = isinstance(address, ipaddress.IPv6Address) and (
            address.sixtofour or address.is_site_local
        )
        return address.is_global and not (address.is_multicast or address.is_reserved or private_v6)


def _private_address(host: str) -> ToolError:
    return ToolError(
        f"{host} is a private address. The owner can list it in `web.allowed_private`."
    )
