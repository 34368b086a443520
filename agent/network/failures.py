"""Finding a certificate or a proxy behind a failed connection, whichever library wrapped it."""

import ssl
from collections.abc import Iterator

from agent.network.proxies import ProxyFailure

# OpenSSL's reasons for refusing a certificate that trusting its issuer would not cure.
_OUT_OF_DATE = (9, 10)
_FOR_ANOTHER_HOST = (62, 64)


def explain_certificate_error(error: BaseException) -> str | None:
    """Cause and cure if a certificate was refused, which no retry mends. Otherwise None."""
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return _explain_refusal(cause)
    return None


def explain_proxy_error(error: BaseException) -> str | None:
    """Cause and cure if a proxy could not be reached or refused to connect. Otherwise None."""
    return next((str(each) for each in _causes(error) if isinstance(each, ProxyFailure)), None)


def explain_connection_error(error: BaseException) -> str | None:
    """Cause and cure if a certificate or a proxy is to blame. Otherwise None."""
    return explain_certificate_error(error) or explain_proxy_error(error)


def _explain_refusal(refusal: ssl.SSLCertVerificationError) -> str:
    code = getattr(refusal, "verify_code", None)
    if code in _OUT_OF_DATE:
        return (
            "The server's certificate has expired or is not valid yet. "
            "Check this machine's clock, or have the certificate renewed."
        )
    if code in _FOR_ANOTHER_HOST:
        return "The server's certificate is for another host. Use the name that it was issued for."
    reason = getattr(refusal, "verify_message", None) or "unknown issuer"
    return (
        f"The server's certificate is not trusted ({reason}). If it is your own or your proxy's, "
        "set SSL_CERT_FILE to a PEM file with its issuer's certificate."
    )


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Yield the error and all that lie behind it: in its chain, its arguments or its group."""
    pending: list[object] = [error]
    seen = set()
    while pending:
        each = pending.pop()
        if isinstance(each, BaseException) and id(each) not in seen:
            seen.add(id(each))
            yield each
            pending += [each.__context__, each.__cause__, *each.args]
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
