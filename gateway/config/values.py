"""The kinds of value that settings have, read as people write them."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
)
from pydantic_core import core_schema

_HOW_TO_FIND_ID = "Write to the bot, and the log shows your id"


class Section(BaseModel):
    """A section of the settings. It cannot be changed, and refuses names that it does not have."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


def one_of(*choices: str) -> GetPydanticSchema:
    """An annotation that works as `Literal` does, for choices that come from a table."""
    return GetPydanticSchema(lambda _type, _handler: core_schema.literal_schema(list(choices)))


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _false_as_off(value: Any) -> Any:
    """The value in lower case, with `false` read as `off`."""
    return "off" if value is False or _lower(value) == "false" else _lower(value)


def _parse_names(value: Any) -> list[str]:
    """The words of a list, or of a text that separates them by spaces, commas or semicolons."""
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.findall(r"[^\s,;\[\]\"']+", text)


def _parse_users(value: Any) -> list[str]:
    """A list of people as ids, and as usernames with an @ in front. Display names are refused."""
    entries = value if isinstance(value, list) else re.split("[,;]", str(value).strip("[] "))
    words = [str(entry).strip("\"' ").split() for entry in entries]
    for entry in words:
        if len(entry) > 1 and not all(word.isdigit() or word.startswith("@") for word in entry):
            raise ValueError(
                f"{' '.join(entry)!r} is a display name, which anyone can take. {_HOW_TO_FIND_ID}"
            )
    return [_parse_user(word) for entry in words for word in entry]


def _parse_user(word: str) -> str:
    """One id or @username, from any form in which it gets pasted: a mention or a link, say."""
    if found := re.fullmatch(r"(?:<@!?|tg://user\?id=|id:?)?([0-9]+)>?", word, re.IGNORECASE):
        return str(int(found[1]))
    if word.startswith("+"):
        raise ValueError(f"{word!r} is a phone number, which a bot never sees. {_HOW_TO_FIND_ID}")
    if word.startswith("-"):
        raise ValueError(f"{word!r} is a group. It belongs under `allowed_chats`")
    name = re.fullmatch(r"(?:@|(?:https?://)?t\.me/)?([\w.]{2,32})(?:#0)?/?", word, re.ASCII)
    if not name or re.fullmatch(r"[0-9.]+(e[0-9]+)?", word, re.IGNORECASE):
        raise ValueError(f"{word!r} is neither an id nor a username. {_HOW_TO_FIND_ID}")
    return f"@{name[1].lower()}"


def _parse_ids(value: Any) -> list[str]:
    """The numeric ids of chats or roles, also from mentions such as `<#123>`."""
    ids = []
    for word in dict.fromkeys(_parse_names(value)):
        found = re.fullmatch(r"(?:<#|<@&)?(-?[0-9]+)>?", word)
        if not found:
            raise ValueError(f"{word!r} is not a numeric id. Names can change, so copy the id")
        ids.append(str(int(found[1])))
    return ids


def host_and_port(address: str) -> tuple[str, int]:
    """Split `host:port`. A bare port means loopback."""
    host, _, port = address.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise ValueError("should be a port, or a host and a port such as 127.0.0.1:8080")
    return host.strip("[]") or "127.0.0.1", int(port)


def _check_address(value: str) -> str:
    host_and_port(value)
    return value


def _check_address_or_off(value: str) -> str:
    return value if value == "off" else _check_address(value)


def time_zone(name: str) -> str:
    """The zone's proper name, from that or its city in any letter case."""
    wanted = name.strip().replace(" ", "_").lower()
    zones = sorted(available_timezones())
    cities = {
        zone.rpartition("/")[2].lower(): zone for zone in zones if not zone.startswith("Etc/")
    }
    known = cities | {zone.lower(): zone for zone in zones}
    if wanted not in known:
        close = get_close_matches(wanted, known, n=1)
        guess = known[close[0]] if close else "Europe/Paris"
        raise ValueError(f"should be the name of a time zone, such as {guess}")
    return known[wanted]


def postgres_url(value: str) -> str:
    """The address with the scheme `postgresql://`, whichever variant or driver it named."""
    value = value.strip()
    found = re.match(r"postgres(ql)?(\+\w+)?://", value)
    if not found:
        raise ValueError("should be an address such as postgresql://user:password@host/threadkeep")
    urlsplit(value)  # It raises ValueError if the rest is malformed.
    return "postgresql://" + value[found.end() :]


def _parse_folder(value: str) -> str:
    path = Path(value).expanduser()
    if not path.is_absolute():
        raise ValueError("should be a full path")
    return str(path)


def _check_url(value: str) -> str:
    url = urlsplit(value)
    if url.scheme not in ("http", "https", "ws", "wss") or not url.hostname or url.port == 0:
        raise ValueError("should be a full address, such as http://localhost:11434/v1")
    return value


def clean_secret(value: str) -> str:
    """The secret without space around it. Anything but printable ASCII inside is refused."""
    if not re.fullmatch(r"[!-~]+", value.strip()):
        raise ValueError("has a space or an unusual character in it. Paste it again")
    if re.fullmatch(r"\$[A-Z][A-Z0-9]*(_[A-Z0-9]+)+", value.strip()):
        raise ValueError("looks like a variable's name. Put that in braces: ${NAME}")
    return value.strip()


Lower = BeforeValidator(_lower)
Url = Annotated[str, AfterValidator(_check_url)]
Secret = Annotated[str, AfterValidator(clean_secret)]
Names = Annotated[list[str], BeforeValidator(_parse_names)]
Users = Annotated[list[str], BeforeValidator(_parse_users)]
Ids = Annotated[list[str], BeforeValidator(_parse_ids)]
Address = Annotated[str, AfterValidator(_check_address)]
Tokens = Annotated[int, Field(gt=0)]
OrOff = BeforeValidator(_false_as_off)
Zone = Annotated[str, AfterValidator(time_zone)]
Folder = Annotated[str, AfterValidator(_parse_folder)]
AddressOrOff = Annotated[str, OrOff, AfterValidator(_check_address_or_off)]
PostgresUrl = Annotated[str, AfterValidator(postgres_url)]
