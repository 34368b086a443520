"""The kinds of model server, each with its address, its key and its quirks."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")  # Each server takes one or the other.


@dataclass(frozen=True)
class Server:
    """A kind of model server: one row of `PROVIDERS`, or of `_UNNAMED`.

    docs/adding-a-provider.md explains how to add one.
    """

    name: str  # The value of `model.provider`.
    label: str  # What messages call it.
    base_url: str = ""
    key_variable: str = ""  # The environment variable that holds its key.
    default_model: str = ""  # It gives way to a successor once the server no longer lists it.
    transcriber: str = "whisper-1"  # Its model for voice notes. Most servers know this name.
    aliases: tuple[str, ...] = ()  # Other ways in which people write its name.
    model_pattern: str = ""  # A regular expression for how its models' names begin.
    key_prefix: str = ""  # How its keys begin.
    domains: tuple[str, ...] = ()  # Where its hosts are, if each customer has their own.
    catalogue_id: str = ""  # Its name in genai-prices, if that is another.
    self_hosted: bool = False  # It needs no key, and its window is whatever has been loaded.
    relayed: bool = False  # `provider: auto` may take an unknown address for a relay to it.

    # Quirks
    api_mode: str = "chat_completions"  # Its wire protocol.
    api_path: str = "/v1"  # Added to its own address, if that is written with no path.
    key_header: str = ""  # The header for its key, if that is no bearer token.
    lists_models: bool = True  # /models has the names that requests may use.
    max_tokens_field: str = "max_tokens"  # Empty if the server refuses any limit.
    effort_field: str = "reasoning_effort"  # A dot leads into an object.
    no_reasoning: dict[str, Any] = field(default_factory=dict)  # In place of the effort `none`.
    session_field: str = ""  # Keeps a conversation on the machine that holds its cache.
    extra_body: dict[str, Any] = field(default_factory=dict)  # Added to every request.
    refuses: tuple[str, ...] = ()  # Fields that are left out of every request.
    every_reply_needs: str = ""  # A field that must be present even on another model's replies.
    foreign_call_needs: dict[str, Any] = field(default_factory=dict)  # On another model's calls.
    call_id_length: int = 0  # Ids of tool calls must be this many letters and digits.
    alternating: bool = False  # The user and the assistant must take turns.
    caches_claude: bool = False  # It honours cache markers for Claude.
    large_aliases: tuple[str, ...] = ()  # Models whose name may end in LARGE_SUFFIX.

    def owns_model(self, model: str) -> bool:
        """Whether the name looks like that of one of this provider's models."""
        return bool(self.model_pattern and re.match(self.model_pattern, model))

    def is_at(self, base_url: str) -> bool:
        """Whether the address is on this service's host. Any server may be on localhost."""
        host = urlsplit(base_url).hostname or ""
        if self.self_hosted or not host:
            return False
        return host == urlsplit(self.base_url).hostname or host.endswith(self.domains)


# Every value of `model.provider`, in the order in which `provider: auto` looks for a key.
PROVIDERS = {
    server.name: server
    for server in [
        Server(
            "anthropic",
            "Anthropic",
            "https://api.anthropic.com",
            "ANTHROPIC_API_KEY",
            "claude-sonnet-5-5",
            model_pattern=r"claude-",
            key_prefix="sk-ant-",
            relayed=True,
            api_mode="anthropic_messages",
            caches_claude=True,
        ),
        Server(
            "openai",
            "OpenAI",
            "https://api.openai.com/v1",
            "OPENAI_API_KEY",
            "gpt-5.6-terra",
            transcriber="gpt-transcribe",
            model_pattern=r"(gpt-|o)\d",
            key_prefix="sk-",
            relayed=True,
            api_mode="codex_responses",
            max_tokens_field="max_completion_tokens",
            session_field="prompt_cache_key",
        ),
        Server(
            "openrouter",
            "OpenRouter",
            "https://openrouter.ai/api/v1",
            "OPENROUTER_API_KEY",
            "anthropic/claude-sonnet-5.5",
            model_pattern=r"(anthropic|openai|google|x-ai|deepseek|openrouter)/",
            key_prefix="sk-or-",
            relayed=True,
            effort_field="reasoning.effort",
            session_field="session_id",
            # Left on, this cuts the middle out of prompts on small windows without a word.
            extra_body={"plugins": [{"id": "context-compression", "enabled": False}]},
            caches_claude=True,
        ),
        Server(
            "nous",
            "Nous Research",
            "https://inference-api.nousresearch.com/v1",
            "NOUS_API_KEY",
            "deepseek/deepseek-v4-pro",  # Nous advises against its own Hermes models for tools.
            model_pattern=r"Hermes-",
            relayed=True,
        ),
        Server(
            "openai-codex",
            "ChatGPT",
            "https://chatgpt.com/backend-api/codex",
            default_model="gpt-5.6-terra",
            catalogue_id="openai",  # A plan is shown at the API's prices.
            api_mode="codex_responses",
            max_tokens_field="",
            large_aliases=("gpt-5.6-sol", "gpt-5.6-terra", "gpt-5.6-luna", "gpt-5.4"),
        ),
        Server(
            "gemini",
            "Gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_API_KEY",
            "gemini-3.8-flash",
            aliases=("google",),
            model_pattern=r"gemini-",
            key_prefix="AIza",
            catalogue_id="google",
            api_path="/v1beta/openai",
            foreign_call_needs={
                "extra_content": {
                    "google": {"thought_signature": "skip_thought_signature_validator"}
                }
            },
        ),
        Server(
            "deepseek",
            "DeepSeek",
            "https://api.deepseek.com/v1",
            "DEEPSEEK_API_KEY",
            "deepseek-flash",
            model_pattern=r"deepseek-",
            no_reasoning={"thinking": {"type": "disabled"}},
            every_reply_needs="reasoning_content",
        ),
        Server(
            "xai",
            "xAI",
            "https://api.x.ai/v1",
            "XAI_API_KEY",
            "grok-4.7",
            aliases=("x-ai", "x.ai"),
            model_pattern=r"grok-",
            key_prefix="xai-",
            catalogue_id="x-ai",
        ),
        Server(
            "groq",
            "Groq",
            "https://api.groq.com/openai/v1",
            "GROQ_API_KEY",
            "openai/gpt-oss-120b",
            transcriber="whisper-large-v3-turbo",
            model_pattern=r"openai/gpt-oss|groq/",
            key_prefix="gsk_",
            api_path="/openai/v1",
        ),
        Server(
            "mistral",
            "Mistral",
            "https://api.mistral.ai/v1",
            "MISTRAL_API_KEY",
            "mistral-large-latest",
            transcriber="voxtral-mini-latest",
            model_pattern=r"\w+[sx]tral-",
            refuses=("stream_options",),
            call_id_length=9,
            alternating=True,
        ),
        Server(
            "azure",
            "Azure OpenAI",
            key_variable="AZURE_OPENAI_API_KEY",
            default_model="gpt-5.6-terra",  # A deployment has its model's name unless renamed.
            aliases=("azure-openai",),
            domains=(".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com"),
            api_mode="codex_responses",
            api_path="/openai/v1",
            key_header="api-key",
            lists_models=False,  # It lists what could be deployed.
            max_tokens_field="max_completion_tokens",
        ),
        Server("ollama", "Ollama", "http://localhost:11434/v1", "OLLAMA_API_KEY", self_hosted=True),
        Server(
            "lmstudio",
            "LM Studio",
            "http://localhost:1234/v1",
            "LM_API_TOKEN",
            aliases=("lm-studio",),
            self_hosted=True,
        ),
        Server("local", "the embedded model", default_model="Qwen/Qwen3-1.7B", api_mode="embedded"),
        Server("custom", "the model server", self_hosted=True),
    ]
}

# Servers that need no name in the settings. `provider: custom` recognises them by their host.
_UNNAMED = [
    Server("github-copilot", "GitHub Copilot", "https://api.githubcopilot.com", api_path=""),
]


def provider_name(written: str) -> str:
    """The table's name for a provider as someone has written it. An unknown one comes back."""
    name = re.sub(r"[\s_]+", "-", written.strip().lower())
    return next((row.name for row in PROVIDERS.values() if name in row.aliases), name)


def find_server(provider: str, base_url: str) -> Server:
    """The named provider's row; for `custom`, the row of the address's host, if it has one."""
    if provider in PROVIDERS and provider != "custom":
        return PROVIDERS[provider]
    rows = [*PROVIDERS.values(), *_UNNAMED]
    return next((row for row in rows if row.is_at(base_url)), PROVIDERS["custom"])
