"""The certificate authorities that are trusted: Mozilla's, the system's and the owner's own."""

import os
import ssl
import sys
from functools import cache
from pathlib import Path

from agent.errors import ThreadkeepError

CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")

_HASHED_NAME = "????????.[0-9]"  # OpenSSL reads such a file from its folder when it needs it.
_PLAIN_NAMES = ("*.pem", "*.crt")


def ssl_context() -> ssl.SSLContext:
    """The context for every TLS connection. Loading it is slow, so all clients share one."""
    return _build_context(*_owners_places())


def bundle() -> bytes:
    """The same authorities as one PEM file, for a library that takes nothing else."""
    import certifi

    file, folders = _owners_places()
    files = [Path(certifi.where()), Path(ssl.get_default_verify_paths().openssl_cafile), Path(file)]
    for folder in _existing_folders(folders):
        files += _files_in(folder, _HASHED_NAME) or _files_in(folder, *_PLAIN_NAMES)
    return b"\n".join(each.read_bytes() for each in dict.fromkeys(files) if each.is_file())


def _owners_places() -> tuple[str, str]:
    file, folders = (os.environ.get(name, "").strip() for name in CERTIFICATE_VARIABLES)
    return file, folders


@cache
def _build_context(file: str, folders: str) -> ssl.SSLContext:
    import certifi

    context = _system_context()
    context.load_verify_locations(certifi.where())
    if file:
        _load_file(context, Path(file), "SSL_CERT_FILE")
    for folder in _existing_folders(folders):
        context.load_verify_locations(capath=folder)
        if not _files_in(folder, _HASHED_NAME):
            for each in _files_in(folder, *_PLAIN_NAMES):
                _load_file(context, each, "SSL_CERT_DIR")
    return context


def _system_context() -> ssl.SSLContext:
    """A context that trusts the system's store, which OpenSSL would let the variables replace."""
    if sys.platform in ("darwin", "win32"):
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    system = ssl.get_default_verify_paths()
    if any(Path(system.openssl_capath).glob(_HASHED_NAME)):
        context.load_verify_locations(capath=system.openssl_capath)
    elif Path(system.openssl_cafile).is_file():
        context.load_verify_locations(system.openssl_cafile)
    return context


def _load_file(context: ssl.SSLContext, file: Path, variable: str) -> None:
    try:
        context.load_verify_locations(file)
    except OSError as error:
        problem = "It is not in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise ThreadkeepError(
            f"{variable}: {file} cannot be used. {problem}. Name a file of certificates that "
            "each start with -----BEGIN CERTIFICATE-----, or unset the variable."
        ) from None


def _existing_folders(listed: str) -> list[Path]:
    """The folders in SSL_CERT_DIR, which is a list like PATH. At least one has to exist."""
    folders = [Path(each) for each in listed.split(os.pathsep) if each and Path(each).is_dir()]
    if listed and not folders:
        raise ThreadkeepError(
            f"SSL_CERT_DIR: {listed} is no folder. Name one that holds certificates, "
            "or unset the variable."
        )
    return folders


def _files_in(folder: Path, *patterns: str) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern))
