"""The tokens of a ChatGPT login. A refresh token works once, so only one refresh runs at a time."""

import asyncio
import base64
import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from filelock import FileLock

from agent.atomic_write import write_atomically
from agent.errors import Cure
from agent.http import blocking_client
from agent.messages import Json
from agent.providers.errors import ErrorKind, ProviderError
from agent.redaction import register_secret

CLIENT_ID = "app_EMoamEEZ73f0CkXaXp7hrann"

_EARLY = 120  # Seconds before its end at which a token is renewed.
_USUAL_LIFE = 3_600
_SECONDS = 20
_TOKENS = ("access_token", "refresh_token")


def _needed(why: str) -> ProviderError:
    return ProviderError(ErrorKind.AUTH, f"{why} {Cure.LOG_IN}")


@dataclass(frozen=True)
class ChatGptLogin:
    file: Path
    auth_url: str

    async def headers(self) -> dict[str, str]:
        if (saved := self.read())["expires_at"] - _EARLY <= time.time():
            saved = await asyncio.to_thread(self._refresh, saved["access_token"])
        account = {"chatgpt-account-id": saved["account_id"]} if saved.get("account_id") else {}
        bearer = f"Bearer {saved['access_token']}"
        return {"authorization": bearer, "originator": "threadkeep", **account}

    async def renew(self, refused: dict[str, str]) -> None:
        await asyncio.to_thread(self._refresh, refused["authorization"].removeprefix("Bearer "))

    def read(self) -> Json:
        try:
            saved: Json = json.loads(self.file.read_bytes())
            saved["expires_at"] = float(saved["expires_at"])
            for name in _TOKENS:
                register_secret(saved[name])
        except FileNotFoundError:
            raise _needed("`provider: openai-codex` needs a ChatGPT login.") from None
        except (OSError, ValueError, LookupError, TypeError):
            raise _needed(f"{self.file} cannot be read.") from None
        return saved

    def redeem(self, **grant: str) -> None:
        """Exchange a new login's code for tokens."""
        with self._lock():
            self._exchange({}, grant_type="authorization_code", **grant)

    def _refresh(self, stale: str) -> Json:
        """It runs on a thread, so that not even a cancelled turn can lose the new token."""
        with self._lock():
            saved = self.read()
            if saved["access_token"] != stale:  # Someone else has just done it.
                return saved
            if saved.get("ended"):
                raise _needed("The ChatGPT login has ended.")
            grant = {"grant_type": "refresh_token", "refresh_token": saved["refresh_token"]}
            return self._exchange(saved, **grant)

    def _lock(self) -> FileLock:
        return FileLock(f"{self.file}.lock")

    def _exchange(self, old: Json, **grant: str) -> Json:
        url, form = f"{self.auth_url.rstrip('/')}/oauth/token", {"client_id": CLIENT_ID, **grant}
        try:
            with blocking_client(timeout=_SECONDS) as client:
                response = client.post(url, data=form)
            if response.status_code in (400, 401):
                if old:
                    self._save(old | {"ended": True, "expires_at": 0})
                raise _needed(f"The ChatGPT login has {'ended' if old else 'been refused'}.")
            return self._save(_tokens(response.raise_for_status().json(), old))
        except (httpx.HTTPError, ValueError, LookupError) as error:
            problem = f"ChatGPT's login server failed ({type(error).__name__}). Try again later."
            raise ProviderError(ErrorKind.TRANSIENT, problem) from error

    def _save(self, saved: Json) -> Json:
        write_atomically(self.file, json.dumps(saved).encode(), private=True)
        return self.read()


def _tokens(answer: Json, old: Json) -> Json:
    claims = _claims(answer.get("id_token", "")) | _claims(answer["access_token"])
    about = claims.get("https://api.openai.com/auth") or claims
    return {
        "access_token": answer["access_token"],
        "refresh_token": answer.get("refresh_token") or old["refresh_token"],
        "account_id": about.get("chatgpt_account_id") or old.get("account_id"),
        "expires_at": _claims(answer["access_token"]).get("exp")
        or time.time() + answer.get("expires_in", _USUAL_LIFE),
    }


def _claims(token: str) -> Json:
    """What a JWT says of itself. Checking that is the server's business."""
    with suppress(ValueError, IndexError, TypeError):
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    return {}
