"""The texts that a compaction puts before a model."""

from importlib.resources import files


def _read(name: str) -> str:
    return files(__name__).joinpath(f"{name}.txt").read_text(encoding="utf-8").strip()


SUMMARISE = _read("summarise")
UPDATE = _read("update")
PREAMBLE = _read("preamble")
SECTIONS = _read("sections")
FROM_CACHE = _read("from_cache")
