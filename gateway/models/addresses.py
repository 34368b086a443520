"""A model server's address, read from the forms in which people have it at hand."""

import re
from urllib.parse import unquote, urlsplit

from agent.providers.servers import PROVIDERS
from gateway.config.problems import ConfigError

_OLLAMA_PORT = 11_434
_EVERY_INTERFACE = ("", "0.0.0.0", "::")  # A server listens there, and a client cannot call it.
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}(/|$)")
_REQUEST_PATH = re.compile(r"/(chat/completions|responses|models)/?$")
_AZURE_PATH = re.compile(r"/(openai|models|api/projects)(/.*)?$")
_AZURE_DEPLOYMENT = re.compile(r"/deployments/([^/]+)")
_NO_AZURE_ADDRESS = (
    "Azure needs an address, such as https://NAME.openai.azure.com. Copy it from the portal."
)


def read_server_address(typed: str) -> str:
    """The base URL in `host:port`, in a base URL, or in the full address of a request.

    Anything else comes back as it is, for the settings to refuse.
    """
    address = f"http://{typed}" if _HOST_AND_PORT.match(typed) else typed
    return _REQUEST_PATH.sub("", address)


def read_azure_address(typed: str) -> tuple[str, str]:
    """The base URL, and the deployment's name or else "", in what Azure's portal shows.

    That is a resource's endpoint, a project's endpoint or a deployment's target URI.
    """
    if "." not in typed and ":" not in typed:  # It may be the key, pasted one question early.
        raise ConfigError(_NO_AZURE_ADDRESS)
    try:
        url = urlsplit(typed if "://" in typed else f"https://{typed}")
    except ValueError:
        raise ConfigError(_NO_AZURE_ADDRESS) from None
    prefix = _AZURE_PATH.sub("", url.path).rstrip("/")  # A gateway in front of Azure may have one.
    deployment = _AZURE_DEPLOYMENT.search(url.path)
    base_url = f"{url.scheme}://{url.netloc}{prefix}{PROVIDERS['azure'].api_path}"
    return base_url, unquote(deployment[1]) if deployment else ""


def read_ollama_host(value: str) -> str:
    """The base URL that OLLAMA_HOST stands for, without any password. Empty if it is no address.

    As in Ollama, the port is 11434 unless a port or a scheme is given.
    """
    value = value.strip("\"' ")
    has_scheme = "://" in value
    if not has_scheme and value.count(":") > 1 and "[" not in value:
        value = f"[{value}]"
    try:
        url = urlsplit(value if has_scheme else f"http://{value}")
        port = url.port or (None if has_scheme else _OLLAMA_PORT)
    except ValueError:
        return ""
    host = url.hostname or ""
    if host in _EVERY_INTERFACE:
        host = "127.0.0.1"
    elif ":" in host:
        host = f"[{host}]"
    netloc = f"{host}:{port}" if port else host
    return f"{url.scheme}://{netloc}{url.path.rstrip('/').removesuffix('/v1')}/v1"
