"""The library's bot and its connections, changed so that no response is misread or logged."""

import json
import re
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import httpx
from telegram import Bot, User, error
from telegram.request import HTTPXRequest

from agent.http import client_options
from agent.messages import Json
from gateway.config.platforms import TelegramSettings
from gateway.platforms.telegram.errors import BadToken, StatusError, translate_errors

_MAX_IDLE_CONNECTIONS = 16
_UPLOAD_TIMEOUT = 120
_TOKEN = re.compile(r"\d+:[\w-]+")
# With these, Telegram gives a reason that the library reads correctly.
_EXPLAINED = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.CONFLICT,
    HTTPStatus.TOO_MANY_REQUESTS,
)


class Pool(HTTPXRequest):
    """Connections to the Bot API, which tell its own answers from a proxy's."""

    def __init__(self, size: int, timeout: float) -> None:
        limits = httpx.Limits(max_connections=size, max_keepalive_connections=_MAX_IDLE_CONNECTIONS)
        super().__init__(
            read_timeout=timeout,
            connect_timeout=10,
            media_write_timeout=_UPLOAD_TIMEOUT,
            pool_timeout=timeout,
            httpx_kwargs=client_options(limits),
        )

    async def do_request(self, *args: Any, **options: Any) -> tuple[int, bytes]:
        status, body = await super().do_request(*args, **options)
        if not httpx.codes.is_success(status):
            is_telegrams = _read_answer(body) is not None
            if not (is_telegrams and status in _EXPLAINED):
                raise StatusError(status, is_telegrams)
        return status, body

    @staticmethod
    def parse_json_payload(payload: bytes) -> Json:
        """Parse an answer. The library would log a broken one, with the messages in it."""
        answer = _read_answer(payload)
        if answer is None:
            raise error.NetworkError("the answer is not the Bot API's. Check any proxy")
        return answer


class Api(Bot):
    """The library's bot, with a way to call a method and get its result unparsed."""

    def __init__(self, settings: TelegramSettings, sending: Pool, polling: Pool) -> None:
        super().__init__(
            settings.token or "",
            base_url=_api_url(settings.base_url, "/bot"),
            base_file_url=_api_url(
                settings.base_file_url or _server_root(settings.base_url), "/file/bot"
            ),
            request=sending,
            get_updates_request=polling,
        )

    async def call(self, method: str, read_timeout: float | None = None, **fields: Any) -> Any:
        """Call a method whose result holds people's messages.

        The library's own methods fail as a whole if they cannot parse one of those. That would
        lose a batch of updates, or have a reply sent again that has arrived.
        """
        timeout: dict[str, Any] = {"read_timeout": read_timeout} if read_timeout else {}
        return await self._post(method, fields, **timeout)

    async def check_token(self) -> User:
        """Ask who the bot is. This alone raises `BadToken`, and only on Telegram's own word.

        Telegram answers 401 to a wrong token, and 404 to what is not shaped like one.
        """
        with translate_errors():
            try:
                return await self.get_me()
            except StatusError as answer:
                is_wrong = answer.status == HTTPStatus.UNAUTHORIZED
                is_malformed = answer.status == HTTPStatus.NOT_FOUND and not self._has_token_shape
                if answer.is_telegrams and (is_wrong or is_malformed):
                    raise BadToken from None
                raise

    @property
    def _has_token_shape(self) -> bool:
        return bool(_TOKEN.fullmatch(self.token))


def _read_answer(body: bytes) -> Json | None:
    """A response's body, or None if it does not have the Bot API's form."""
    try:
        answer = json.loads(body.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    is_answer = isinstance(answer, dict) and ("result" in answer or answer.get("ok") is False)
    return answer if is_answer else None


def _server_root(url: str | None) -> str | None:
    """A Bot API server's address without its `/bot`."""
    return url and url.rstrip("/").removesuffix("/bot")


def _api_url(url: str | None, path: str) -> str:
    """The address to use, by default Telegram's own. `path` is added if it has none."""
    url = (url or "https://api.telegram.org").rstrip("/")
    return url if urlsplit(url).path else url + path
