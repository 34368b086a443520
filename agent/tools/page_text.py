"""From a web page's bytes to its text. These functions run in a bounded process.

They import trafilatura themselves, so that the daemon never loads it.
"""

from agent.bounded.child import require_memory

_NO_TEXT = "The page has no text without scripts."
_MEMORY_PER_BYTE = 60  # trafilatura keeps several copies of the tree.


def decode(data: bytes, charset: str | None) -> str:
    """Text in the encoding that the server named, or in UTF-8 if that is of no use."""
    try:
        return data.decode(charset or "utf-8", "replace")
    except (LookupError, ValueError):
        return data.decode("utf-8", "replace")


def extract_article(data: bytes, charset: str | None, url: str) -> str:
    """An HTML page's main content as Markdown, or all its text if no part stands out."""
    require_memory(_MEMORY_PER_BYTE * len(data))
    import trafilatura

    page = _source(data, charset)
    main = trafilatura.extract(page, url=url, output_format="markdown", include_links=True)
    return main or extract_all_text(data, charset)


def extract_all_text(data: bytes, charset: str | None) -> str:
    """All of an HTML page's text, with no formatting. It is much cheaper than the article."""
    require_memory(_MEMORY_PER_BYTE * len(data))
    import trafilatura

    return trafilatura.html2txt(_source(data, charset)) or _NO_TEXT


def _source(data: bytes, charset: str | None) -> str | bytes:
    """The page for trafilatura, which finds the encoding itself if it is given bytes."""
    return decode(data, charset) if charset else data
