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
from agent.http import blocking_client, explain_certificate_error, explain_proxy_error
from agent.messages import Json
from agent.providers.errors import ErrorKind, ProviderError
from agent.redaction import register_secret

CLIENT_ID = "app_EMoamEEZ73f0CkXaXp7hrann"

_RENEWAL_MARGIN = 120  # Seconds before its end at which a token is renewed.
_DEFAULT_TOKEN_TTL = 3_600
_REQUEST_TIMEOUT = 20
_TOKEN_FIELDS = ("access_token", "refresh_token")


def _login_error(why: str) -> ProviderError:
    """An error whose cure is to log in."""
    return ProviderError(ErrorKind.AUTH, f"{why} {Cure.LOG_IN}")


def _exchange_error(error: Exception) -> ProviderError:
    """The error for a login server that gave no tokens. Only a refused certificate is final."""
    failed = "ChatGPT's login server failed"
    if untrusted := explain_certificate_error(error):
        return ProviderError(ErrorKind.REFUSED, f"{failed}. {untrusted}")
    cure = explain_proxy_error(error) or "Try again later."
    return ProviderError(ErrorKind.TRANSIENT, f"{failed} ({type(error).__name__}). {cure}")


@dataclass(frozen=True)
class ChatGptLogin:
    """A ChatGPT login: OAuth tokens in a file, which every process that uses them shares."""

    file: Path
    auth_url: str

    async def headers(self) -> dict[str, str]:
        """The headers that authorise a request, renewed first if they are about to expire."""
        saved = self.read()
        if saved["expires_at"] - _RENEWAL_MARGIN <= time.time():
            saved = await asyncio.to_thread(self._refresh, saved["access_token"])
        account = {"chatgpt-account-id": saved["account_id"]} if saved.get("account_id") else {}
        bearer = f"Bearer {saved['access_token']}"
        return {"authorization": bearer, "originator": "threadkeep", **account}

    async def renew(self, refused: dict[str, str]) -> None:
        """Get a new access token, after the server has refused these headers."""
        await asyncio.to_thread(self._refresh, refused["authorization"].removeprefix("Bearer "))

    def read(self) -> Json:
        """The saved tokens, which are masked in logs from now on. It fails if there are none."""
        try:
            saved: Json = json.loads(self.file.read_bytes())
            saved["expires_at"] = float(saved["expires_at"])
            for name in _TOKEN_FIELDS:
                register_secret(saved[name])
        except FileNotFoundError:
            raise _login_error("`provider: openai-codex` needs a ChatGPT login.") from None
        except (OSError, ValueError, LookupError, TypeError):
            raise _login_error(f"{self.file} cannot be read.") from None
        return saved

    def redeem(self, **grant: str) -> None:
        """Exchange a new login's code for tokens."""
        with self._lock():
            self._exchange({}, grant_type="authorization_code", **grant)

    def _refresh(self, stale: str) -> Json:
        """Replace a stale access token under the file's lock, and return what is then saved.

        It runs on a thread, so that not even a cancelled turn can lose the new token.
        """
        with self._lock():
            saved = self.read()
            if saved["access_token"] != stale:  # Someone else has just done it.
                return saved
            if saved.get("ended"):
                raise _login_error("The ChatGPT login has ended.")
            grant = {"grant_type": "refresh_token", "refresh_token": saved["refresh_token"]}
            return self._exchange(saved, **grant)

    def _lock(self) -> FileLock:
        return FileLock(f"{self.file}.lock")

    def _exchange(self, old: Json, **grant: str) -> Json:
        """Trade a grant for tokens, and save and return them.

        If a refresh is refused, the old login is marked as ended, so that it is not tried again.
        """
        url = f"{self.auth_url.rstrip('/')}/oauth/token"
        form = {"client_id": CLIENT_ID, **grant}
        try:
            with blocking_client(timeout=_REQUEST_TIMEOUT) as client:
                response = client.post(url, data=form)
            if response.status_code in (400, 401):
                if old:
                    self._save(old | {"ended": True, "expires_at": 0})
                raise _login_error(f"The ChatGPT login has {'ended' if old else 'been refused'}.")
            return self._save(_to_saved_form(response.raise_for_status().json(), old))
        except (httpx.HTTPError, ValueError, LookupError) as error:
            raise _exchange_error(error) from error

    def _save(self, saved: Json) -> Json:
        write_atomically(self.file, json.dumps(saved).encode(), private=True)
        return self.read()


def _to_saved_form(answer: Json, old: Json) -> Json:
    """The login server's answer as it is saved, with what it leaves out taken from `old`."""
    access_claims = _read_claims(answer["access_token"])
    claims = _read_claims(answer.get("id_token", "")) | access_claims
    about = claims.get("https://api.openai.com/auth") or claims
    return {
        "access_token": answer["access_token"],
        "refresh_token": answer.get("refresh_token") or old["refresh_token"],
        "account_id": about.get("chatgpt_account_id") or old.get("account_id"),
        "expires_at": access_claims.get("exp")
        or time.time() + answer.get("expires_in", _DEFAULT_TOKEN_TTL),
    }


def _read_claims(token: str) -> Json:
    """A JWT's claims, or none if it is no JWT. Checking them is the server's business."""
    with suppress(ValueError, IndexError, TypeError):
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    return {}
