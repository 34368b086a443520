"""Putting the proxy and certificate variables where every library and child process reads them."""

import os
import ssl
from collections.abc import Mapping
from pathlib import Path

from agent.atomic_write import write_atomically
from agent.errors import ThreadkeepError
from agent.network.certificates import CERTIFICATE_VARIABLES, bundle, ssl_context
from agent.network.proxies import PROXY_VARIABLES, Proxy, split_exceptions
from gateway.config.problems import ConfigError

NETWORK_VARIABLES = (*PROXY_VARIABLES, "NO_PROXY", *CERTIFICATE_VARIABLES)

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def export_network_variables(saved: Mapping[str, str], env_file: Path) -> None:
    """Check the variables of the environment and of .env, and export them in their plainest form.

    The environment overrides .env, in whichever case either spells a name.
    """
    exported = False
    for name in (*PROXY_VARIABLES, *CERTIFICATE_VARIABLES):
        inherited = _inherited(name)
        if value := inherited or saved.get(name):
            try:
                _export(name, value, Path() if inherited else env_file.parent)
            except ThreadkeepError as error:
                where = "In the environment" if inherited else f"In {env_file}"
                raise ConfigError(f"{where}, {error}") from None
            exported = True
    if exported:
        listed = split_exceptions(_inherited("NO_PROXY") or saved.get("NO_PROXY", ""))
        exceptions = ["*"] if "*" in listed else dict.fromkeys([*listed, *_THIS_MACHINE])
        _set_variable("NO_PROXY", ",".join(exceptions))
        os.environ.setdefault("HF_HUB_DISABLE_XET", "1")  # That downloader has rules of its own.


def share_certificates(cache: Path) -> None:
    """Have `requests`, which tiktoken downloads with, trust what our own clients trust."""
    if "REQUESTS_CA_BUNDLE" in os.environ or "CURL_CA_BUNDLE" in os.environ:
        return
    if any(map(_inherited, CERTIFICATE_VARIABLES)):
        cache.mkdir(exist_ok=True)
        write_atomically(cache / "certificates.pem", bundle())
        os.environ["REQUESTS_CA_BUNDLE"] = str(cache / "certificates.pem")
    elif system := ssl.get_default_verify_paths().cafile:
        os.environ["REQUESTS_CA_BUNDLE"] = system


def _inherited(name: str) -> str:
    """A variable of the environment. Lower case comes first, as it does for curl and Python."""
    return os.environ.get(name.lower(), os.environ.get(name, "")).strip()


def _export(name: str, value: str, folder: Path) -> None:
    """Export one variable, or raise if it cannot be used. A relative path starts at `folder`."""
    if name in PROXY_VARIABLES:
        _set_variable(name, Proxy.parse(name, value).url)
        return
    paths = [folder / Path(each).expanduser() for each in value.split(os.pathsep) if each]
    os.environ[name] = os.pathsep.join(map(str, paths))
    ssl_context()


def _set_variable(name: str, value: str) -> None:
    """Set a variable, and its lower-case twin if that exists, as it would take precedence."""
    os.environ[name] = value
    if name.lower() in os.environ:
        os.environ[name.lower()] = value
