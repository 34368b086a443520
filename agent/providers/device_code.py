"""Logging in to ChatGPT with a code that the user types in a browser."""

import asyncio
from collections.abc import Callable

import httpx

from agent.clock import REAL_TIME, Clock
from agent.errors import Cure, ThreadkeepError
from agent.http import async_client, explain_connection_error
from agent.messages import Json
from agent.providers.chatgpt_login import CLIENT_ID, ChatGptLogin

_CODE_TTL = 15 * 60
_DEFAULT_POLL_INTERVAL = 5
_PENDING_STATUSES = (403, 404, 429)


async def log_in(login: ChatGptLogin, say: Callable[[str], None], clock: Clock = REAL_TIME) -> None:
    """Run the device-code flow: show a code, wait until the user enters it, save the tokens."""
    root = login.auth_url.rstrip("/")
    try:
        async with async_client(base_url=f"{root}/api/accounts/deviceauth/") as client:
            asked = await client.post("usercode", json={"client_id": CLIENT_ID})
            device = asked.raise_for_status().json()
            say(f"Open {root}/codex/device and enter the code {device['user_code']}")
            granted = await _poll_for_grant(client, device, clock)
        code = {"code": granted["authorization_code"], "code_verifier": granted["code_verifier"]}
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        if explained := explain_connection_error(error):
            raise ThreadkeepError(f"The login at {root} failed. {explained}") from error
        status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else ""
        raise ThreadkeepError(
            f"The login at {root} failed ({status or type(error).__name__}). Check the connection, "
            "and that ChatGPT's security settings allow device codes for Codex."
        ) from error
    await asyncio.to_thread(login.redeem, **code, redirect_uri=f"{root}/deviceauth/callback")


async def _poll_for_grant(client: httpx.AsyncClient, device: Json, clock: Clock) -> Json:
    """Ask at intervals whether the code has been entered, and return the grant once it has."""
    deadline = clock.monotonic() + _CODE_TTL
    while clock.monotonic() < deadline:
        await clock.sleep(max(float(device.get("interval") or _DEFAULT_POLL_INTERVAL), 1))
        which = {name: device[name] for name in ("device_auth_id", "user_code")}
        answer = await client.post("token", json=which)
        if answer.status_code not in _PENDING_STATUSES and not answer.is_server_error:
            return dict(answer.raise_for_status().json())
    raise ThreadkeepError(f"The code was not entered within 15 minutes. {Cure.LOG_IN_AGAIN}")
