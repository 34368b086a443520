"""Reading and writing config.yaml and .env, in the forms in which people save them."""

import codecs
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dotenv import set_key
from dotenv.parser import Binding, parse_stream
from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from agent.atomic_write import write_atomically
from gateway.config.problems import ConfigError

_MAX_DEPTH = 30
# The parts of an unquoted value inside `{}` or `[]`, up to the `$` of a reference and after it.
_BEFORE_REFERENCE = re.compile(r"(?:[^,:\[\]{}]|:(?! )){0,500}\$\Z")
_FROM_REFERENCE = re.compile(r"\{[^{}\n]*\}(?: *(?:\$\{[^{}\n]*\}|[^\s,\[\]{}#]))*")
_NEEDS_NO_QUOTES = re.compile(r"[^\s#'\"\\]*")


def read_yaml(file: Path) -> dict[str, Any]:
    """The file as a mapping that remembers its comments. A missing file is an empty mapping."""
    try:
        data = parse_yaml(_read_text(file))
    except (MaxDepthExceededError, RecursionError):
        raise ConfigError(
            f"{file} is nested too deeply. The limit is {_MAX_DEPTH} levels."
        ) from None
    except (YAMLError, ValueError, TypeError, LookupError) as error:
        raise _syntax_error(file, error) from None
    if data is not None and not isinstance(data, dict):
        raise ConfigError(f"{file}: expected `name: value` lines, such as `model:`.")
    return data or {}


def parse_yaml(text: str) -> Any:
    """Parse YAML, and also `[${A}, ${B}]`, where YAML itself would want quotes."""
    while True:
        try:
            return _yaml().load(text)
        except MarkedYAMLError as error:
            position = error.problem_mark.index if error.problem_mark else 0
            line_start = text.rfind("\n", 0, position) + 1
            before = _BEFORE_REFERENCE.search(text, line_start, position)
            after = _FROM_REFERENCE.match(text, position)
            if not (before and after and str(error.context).startswith("while parsing a flow")):
                raise
            value = text[before.start() : after.end()].strip()
            if value.startswith(("'", '"')):
                raise
            quoted = "'" + value.replace("'", "''") + "'"
            text = f"{text[: before.start()]} {quoted}{text[after.end() :]}"


def write_yaml(file: Path, data: dict[str, Any]) -> None:
    """Write back a mapping that `read_yaml` gave, with its comments."""
    text = io.StringIO()
    if not read_yaml(file):  # The parser drops the comments of a file with nothing else.
        comments = [line for line in _read_text(file).splitlines() if "#" in line]
        text.writelines(f"{line}\n" for line in comments)
    _yaml().dump(data, text)
    with _explain_write_errors(file):
        _write_text(file, text.getvalue())


def read_variables(file: Path) -> dict[str, str]:
    """The variables of a .env file that have a value, by their names in upper case."""
    values = {}
    for line in _parse_env(file):
        if line.error or (line.key and line.value is None):
            blank_lines = len(line.original.string) - len(line.original.string.lstrip("\n"))
            raise ConfigError(
                f"{file}, line {line.original.line + blank_lines}: expected NAME=value, "
                "with any quotes closed."
            )
        if line.key and line.value:
            values[line.key.upper()] = line.value
    return values


def write_variables(file: Path, values: Mapping[str, str]) -> None:
    """Set variables in a .env file, and leave its other lines alone.

    `set_key` reads one encoding, keeps the file's mode and tells upper case from lower. So the file
    is first saved as private UTF-8, and a name is set in each spelling that the file has.
    """
    present = {line.key for line in _parse_env(file) if line.key}
    with _explain_write_errors(file):
        _write_text(file, _read_text(file))
        for name, value in values.items():
            spellings = [key for key in present if key.upper() == name] or [name]
            for spelling in spellings:
                set_key(file.resolve(), spelling, _quote(value), quote_mode="never")


def _quote(value: str) -> str:
    """A value as .env has to hold it to give it back unchanged."""
    if _NEEDS_NO_QUOTES.fullmatch(value):
        return value
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _parse_env(file: Path) -> Iterator[Binding]:
    return parse_stream(io.StringIO(_read_text(file)))


def _yaml() -> YAML:
    """A parser that writes a file back as it was laid out."""
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4_096
    yaml.max_depth = _MAX_DEPTH
    return yaml


def _syntax_error(file: Path, error: Exception) -> ConfigError:
    """The parser's complaint in our words. Its own text quotes the line, which may hold a key."""
    mark = error.problem_mark if isinstance(error, MarkedYAMLError) else None
    where = f"{file}, line {mark.line + 1}" if mark else file
    said = getattr(error, "problem", None) or "a value cannot be read, so put it in quotes"
    problem = str(said).partition(" with value")[0]
    return ConfigError(
        f"{where}: {problem}. Write `name: value`, once each, and indent with spaces."
    )


def _read_text(file: Path) -> str:
    """The text of a UTF-8 or UTF-16 file, with plain line ends. A missing file is empty."""
    try:
        data = file.read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_utf16 else "utf-8-sig").replace("\r\n", "\n")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise ConfigError(f"{file} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is in an unknown encoding. Save it as UTF-8.") from None


def _write_text(file: Path, text: str) -> None:
    """Replace the file, or the one that it links to. It is private, as it may hold secrets."""
    write_atomically(file.resolve(), text.encode(), private=True)


@contextmanager
def _explain_write_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"{file} cannot be written: {error.strerror}.") from error
