"""Fetching a message's attachments and reading each in its own way."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agent.bounded.runner import run_bounded
from agent.clock import Clock
from agent.errors import ThreadkeepError
from agent.history.images import UNSEEN
from agent.providers.endpoint import APP_SERVER, Endpoint
from agent.providers.http import upload
from agent.providers.model import Model
from gateway.config.home import Config
from gateway.envelopes import Attachment, Chat, Incoming
from gateway.media import AttachmentContent, unread
from gateway.media.decoding import decode_picture
from gateway.media.documents import read_document
from gateway.media.limits import MAX_DOWNLOAD_BYTES, too_large
from gateway.platforms.base import Platform, TryLater, Undeliverable
from gateway.runtime.retries import GaveUp, attempt

_MAX_TOKENS = 8_000
_PICTURE_SECONDS = 30


@dataclass(frozen=True)
class AttachmentReader:
    """Downloads attachments from their platform, and turns them into what a model can take."""

    config: Config
    platforms: Mapping[str, Platform]
    clock: Clock

    async def read(
        self, message: Incoming, model: Model, workspace: Path
    ) -> list[AttachmentContent]:
        """The content of each attachment. Files are saved in the workspace."""
        tokens = min(model.limits.window // 8, _MAX_TOKENS) // len(message.attachments)
        # Downloads wait in memory to be decoded, so the larger they are, the fewer run at once.
        largest = max(each.size or MAX_DOWNLOAD_BYTES for each in message.attachments)
        at_once = asyncio.Semaphore(max(1, MAX_DOWNLOAD_BYTES // largest))

        async def read_one(attachment: Attachment) -> AttachmentContent:
            async with at_once:
                return await self._read(attachment, message.chat, model, workspace, tokens)

        return await asyncio.gather(*map(read_one, message.attachments))

    async def _read(
        self, attachment: Attachment, chat: Chat, model: Model, workspace: Path, tokens: int
    ) -> AttachmentContent:
        if attachment.kind == "other" or too_large(attachment):  # The sender knows already.
            return unread(attachment)
        try:
            if attachment.kind == "voice":
                return await self._transcribe(attachment, chat)
            data = await self._download(attachment, chat)
            picture = await run_bounded(
                partial(decode_picture, data),
                owner=workspace,
                seconds=_PICTURE_SECONDS,
                cure="Send a smaller copy.",
            )
            if picture is None:
                return await read_document(attachment.name, data, workspace, tokens)
        except ThreadkeepError as error:
            return unread(attachment, str(error))
        blind = model.endpoint.api_mode in ("embedded", APP_SERVER)
        if blind or not model.endpoint.tuning.vision:
            return AttachmentContent(UNSEEN)
        return AttachmentContent(f"[Image: {attachment.name}]", image=picture)

    async def _download(self, attachment: Attachment, chat: Chat) -> bytes:
        """Fetch a file, and wait out any outage of its platform."""
        platform = self.platforms[chat.platform]
        forms = [partial(platform.download, attachment)]
        probe = partial(_is_reachable, platform, chat)
        try:
            data = await attempt(f"A download in {chat}", forms, self.clock, probe=probe)
        except GaveUp as cause:
            raise ThreadkeepError("The download failed. Send it again.") from cause
        if len(data) > MAX_DOWNLOAD_BYTES:
            raise ThreadkeepError(f"It has over {MAX_DOWNLOAD_BYTES // 10**6} MB.")
        return data

    async def _transcribe(self, attachment: Attachment, chat: Chat) -> AttachmentContent:
        settings = self.config.settings.auxiliary.transcription
        key = settings.api_key or (
            "" if settings.base_url else self.config.keys.get("OPENAI_API_KEY")
        )
        if not (key or settings.base_url):
            raise ThreadkeepError(
                "Voice notes need OPENAI_API_KEY, or `auxiliary.transcription.base_url` for "
                "another server."
            )
        provider = "custom" if settings.base_url else "openai"
        endpoint = Endpoint.of(provider, base_url=settings.base_url or "", api_key=key or "")
        model = settings.model or endpoint.server.transcriber
        file = attachment.name, await self._download(attachment, chat)
        heard = await upload(endpoint, "/audio/transcriptions", file, {"model": model})
        if not (text := str(heard.get("text") or "").strip()):
            raise ThreadkeepError("No words were heard in it.")
        return AttachmentContent("[That was a voice note, transcribed.]", spoken=text)


async def _is_reachable(platform: Platform, chat: Chat) -> bool:
    """Whether the platform answers a trivial call, even if with a refusal."""
    try:
        with suppress(Undeliverable):
            await platform.typing(chat.id)
    except TryLater:
        return False
    return True
