"""Which addresses a model may make us fetch."""

import asyncio
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from agent.tools.registry import ToolError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# IPv6 addresses whose last 32 bits are an IPv4 address, which is where the packets end up.
_CARRIERS = [ipaddress.ip_network(each) for each in ("::ffff:0:0/96", "64:ff9b::/96")]


async def look_up(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


@dataclass(frozen=True)
class AddressGuard:
    allowed: Sequence[str] = ()  # Private hosts, addresses and networks that the owner allows.
    resolve: Callable[[str], Awaitable[list[str]]] = look_up

    async def addresses_of(self, host: str) -> list[str]:
        """Connect to these and not to the name, which may resolve otherwise the next time."""
        try:
            found = await self.resolve(host)
            addresses = list(map(ipaddress.ip_address, found))
        except (OSError, ValueError) as error:
            raise ToolError(f"There is no host named {host}.") from error
        named = host.lower().rstrip(".") in map(str.lower, self.allowed)
        if not named and not all(map(self._permits, addresses)):
            raise ToolError(
                f"{host} is a private address. The owner can list it in `web.allowed_private`."
            )
        return found

    def _permits(self, address: Address) -> bool:
        if any(address in carrier for carrier in _CARRIERS):
            address = ipaddress.IPv4Address(int(address) % 2**32)
        for entry in self.allowed:
            with suppress(ValueError):
                if address in ipaddress.ip_network(entry, strict=False):
                    return True
        six = isinstance(address, ipaddress.IPv6Address) and (
            address.sixtofour or address.is_site_local
        )
        return address.is_global and not (address.is_multicast or address.is_reserved or six)
