"""A model that runs inside this process, through mistral.rs (the `local` extra)."""

import asyncio
import json
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from agent.errors import Cure, ThreadkeepError
from agent.events import TextDelta
from agent.http import explain_connection_error, route_hub_downloads
from agent.messages import Json
from agent.providers.chat_completions import to_wire
from agent.providers.chat_reply import ReplyBuilder
from agent.providers.chat_template import ChatTemplate
from agent.providers.endpoint import Endpoint
from agent.providers.errors import classify
from agent.providers.model import Model
from agent.providers.text_tools import with_calls_from_text, with_tools_as_text
from agent.providers.windows import ModelLimits
from agent.providers.wire import Request, Stream

FALLBACK_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_MODEL_FILES = ["*.json", "*.safetensors", "*.jinja"]
_DEFAULT_WINDOW = 8_192  # A CPU takes minutes to read more than this.
_MAX_REPLY_TOKENS = 1_024  # Unless the user asks for more.
_DEFAULT_TEMPERATURE = 0.7  # Left alone, a small model soon wanders off into noise.
_MIN_BYTES_FOR_TOOLS = 2 * 10**9  # Of weights: a billion parameters.
_MEMORY_PER_BYTE = 2.5  # 16-bit weights become 32-bit, and the attention cache comes on top.


class Unavailable(ThreadkeepError):
    """This model cannot be run here, though a smaller one might."""


def load(endpoint: Endpoint, context_length: int | None = None) -> Model:
    """Download the model if need be, and load it. This blocks."""
    os.environ.setdefault("RUST_LOG", "error")
    try:
        from mistralrs import ModelDType, Runner, Which
    except ImportError as error:
        raise ThreadkeepError(
            f"The embedded model needs the `local` extra. {Cure.INSTALL_LOCAL}"
        ) from error

    folder = _fetch_model(endpoint.model)
    try:
        which: Any = Which.Plain(model_id=str(folder), dtype=ModelDType.F32)
        runner = Runner(which=which, prefix_cache_n=2)
    except ValueError as error:
        raise Unavailable(f"{endpoint.model} could not be loaded: {error}") from error
    window = min(context_length or _DEFAULT_WINDOW, runner.max_sequence_length() or _DEFAULT_WINDOW)
    template = ChatTemplate.read(folder)
    limits = ModelLimits(
        window,
        "setting" if context_length else "server",
        max_output=max(_MAX_REPLY_TOKENS, endpoint.tuning.max_tokens or 0),
        tools=_takes_tools(folder, template),
    )
    return Model(endpoint, limits, _EmbeddedWire(runner, template).stream)


def _takes_tools(folder: Path, template: ChatTemplate) -> bool:
    """Whether its template has a place for tools, or it is large enough to be told of them.

    The template alone does not settle it: SmolLM2-1.7B is trained to call tools and SmolLM2-135M
    is not, and they have the same one.
    """
    return template.shows_tools or _weight_bytes(folder) >= _MIN_BYTES_FOR_TOOLS


def _weight_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*.safetensors"))


def _fetch_model(name: str) -> Path:
    """Return the folder that holds the model, after downloading it if need be.

    Its size is checked against free memory before the download.
    """
    import huggingface_hub

    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _find_in_cache(name)
    if folder.is_dir():
        _require_memory(name, _weight_bytes(folder))
        return folder
    route_hub_downloads()
    try:
        files = huggingface_hub.snapshot_download(name, allow_patterns=_MODEL_FILES, dry_run=True)
        _require_memory(name, sum(file.file_size or 0 for file in files))
        folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=_MODEL_FILES))
    except Unavailable:
        raise
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        problem = f"{name} could not be fetched ({type(error).__name__})."
        raise Unavailable(f"{problem} {explain_connection_error(error) or ''}".strip()) from error
    return folder


def _find_in_cache(name: str) -> Path:
    """The model's folder in the hub's cache if no file is missing, or else the name as a path."""
    import huggingface_hub

    try:
        found = huggingface_hub.snapshot_download(
            name, allow_patterns=_MODEL_FILES, local_files_only=True
        )
    except (OSError, ValueError):
        return Path(name)
    index = Path(found, "model.safetensors.index.json")
    weights = ["model.safetensors"]
    if index.exists():
        weights = json.loads(index.read_text(encoding="utf-8"))["weight_map"].values()
    needed = {*weights, "config.json", "tokenizer.json", "tokenizer_config.json"}
    return Path(found if all(Path(found, file).exists() for file in needed) else name)


def _require_memory(name: str, weight_bytes: int) -> None:
    """Raise `Unavailable` unless a model with weights of that size fits in free memory."""
    import psutil

    needed = weight_bytes * _MEMORY_PER_BYTE
    free = psutil.virtual_memory().available
    if needed > free:
        raise Unavailable(
            f"{name} does not fit in memory: it needs about {needed / 1e9:.1f} GB "
            f"and {free / 1e9:.1f} GB is free."
        )


class _EmbeddedWire:
    """A loaded model behind the `Wire` interface. It generates one reply at a time."""

    def __init__(self, runner: Any, template: ChatTemplate) -> None:
        self._runner = runner
        self._template = template
        self._one_at_a_time = threading.Lock()

    async def stream(self, endpoint: Endpoint, request: Request) -> Stream:
        """Generate on a thread, and yield the text as it comes and then the whole reply."""
        loop = asyncio.get_running_loop()
        abandoned = threading.Event()
        chunks: asyncio.Queue[Json | Exception | None] = asyncio.Queue()

        def put(item: Json | Exception | None) -> bool:
            if not abandoned.is_set():
                loop.call_soon_threadsafe(chunks.put_nowait, item)
            return not abandoned.is_set()

        threading.Thread(target=self._generate, args=(endpoint, request, put), daemon=True).start()
        builder = ReplyBuilder()
        try:
            while (chunk := await chunks.get()) is not None:
                if isinstance(chunk, Exception):
                    raise classify(endpoint.server.label, 400, str(chunk)) from chunk
                if text := builder.add(chunk):
                    yield TextDelta(text)
        finally:
            abandoned.set()
        yield with_calls_from_text(builder.reply(endpoint), request.tools)

    def _generate(
        self, endpoint: Endpoint, request: Request, put: Callable[[Json | Exception | None], bool]
    ) -> None:
        """Pass each chunk, or the error, to `put`, and then None.

        It stops early once `put` returns False, which means that nobody is reading.
        """
        try:
            ask = self._build_request(endpoint, request)
            with self._one_at_a_time:
                for chunk in self._runner.send_chat_completion_request(ask):
                    if not put(_as_json(chunk)):
                        break
        except Exception as error:
            put(error)
        finally:
            put(None)

    def _build_request(self, endpoint: Endpoint, request: Request) -> Any:
        """The request as mistral.rs takes it, which is with no `tool_calls` in its messages."""
        from mistralrs import ChatCompletionRequest, ToolChoice

        thinks = request.reasoning_effort not in (None, "none")
        if thinks and not self._template.switches_thinking:
            # `Model` takes this as any server's refusal: it drops the setting, and says so.
            raise ValueError("its chat template has no switch for thinking")
        request = with_tools_as_text(replace(request, alternating=True), self._template)
        tools = [json.dumps({"type": "function", "function": tool}) for tool in request.tools]
        temperature = request.temperature
        return ChatCompletionRequest(
            messages=to_wire(request, endpoint),
            model="default",
            max_tokens=request.max_tokens,
            stream=True,
            temperature=_DEFAULT_TEMPERATURE if temperature is None else temperature,
            top_p=0.8,
            top_k=20,
            tool_schemas=tools or None,
            tool_choice=ToolChoice.Auto if tools else None,
            enable_thinking=thinks,
            repetition_penalty=1.1,
        )


def _as_json(chunk: Any) -> Json:
    """A chunk from mistral.rs as the chat completions protocol would send it."""
    choice = chunk.choices[0]
    calls = [
        {"id": c.id, "function": {"name": c.function.name, "arguments": c.function.arguments}}
        for c in choice.delta.tool_calls or []
    ]
    delta = {"content": choice.delta.content, "tool_calls": calls}
    usage = chunk.usage and {
        "prompt_tokens": chunk.usage.prompt_tokens,
        "completion_tokens": chunk.usage.completion_tokens,
    }
    return {"choices": [{"delta": delta, "finish_reason": choice.finish_reason}], "usage": usage}
