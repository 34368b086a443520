"""ChatGPT's login server: device codes, and refresh tokens that work once."""

import base64
import itertools
import json
import time

from aiohttp import web

from tests.fakes.models.codex_backend import ACCOUNT
from tests.fakes.server import Server

CLIENT = "app_EMoamEEZ73f0CkXaXp7hrann"
DEVICE = {"device_auth_id": "device-1", "user_code": "ABCD-1234"}


class FakeAuth(Server):
    """ChatGPT's login server: device codes, and refresh tokens that work once."""

    def __init__(self, model):
        super().__init__()
        self.pending = []  # The statuses of the polls before the user has entered the code.
        self.life = 3_600
        self.down = False
        self.refresh_token = None
        self.refreshes = 0
        self._model = model
        self._serial = itertools.count()
        self.app.router.add_post("/api/accounts/deviceauth/usercode", self._code)
        self.app.router.add_post("/api/accounts/deviceauth/token", self._poll)
        self.app.router.add_post("/oauth/token", self._token)

    async def _code(self, request):
        assert await request.json() == {"client_id": CLIENT}
        return web.json_response(DEVICE | {"interval": "1"})

    async def _poll(self, request):
        assert await request.json() == DEVICE
        if self.pending:
            return web.json_response({}, status=self.pending.pop(0))
        return web.json_response({"authorization_code": "code", "code_verifier": "verifier"})

    async def _token(self, request):
        form = dict(await request.post())
        assert form.pop("client_id") == CLIENT
        if self.down:
            return web.Response(status=503)
        if form.pop("grant_type") == "authorization_code":
            back = f"{self.url}/deviceauth/callback"
            assert form == {"code": "code", "code_verifier": "verifier", "redirect_uri": back}
        else:
            self.refreshes += 1
            if form["refresh_token"] != self.refresh_token:
                return web.json_response({"error": {"code": "refresh_token_reused"}}, status=401)
        serial = next(self._serial)
        claims = {
            "exp": time.time() + self.life,
            "https://api.openai.com/auth": {"chatgpt_account_id": ACCOUNT},
        }
        access = f"head.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.{serial}"
        self._model.keys = {access}
        self.refresh_token = f"refresh-token-{serial}"
        return web.json_response({"access_token": access, "refresh_token": self.refresh_token})
