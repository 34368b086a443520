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

_FIND = "Write to the bot, and the log shows your id"


class Section(BaseModel):
    """A section of the settings. It cannot be changed, and refuses names that it does not have."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


def one_of(*choices: str) -> GetPydanticSchema:
    """An annotation that works as `Literal` does, for choices that come from a table."""
    return GetPydanticSchema(lambda _type, _handler: core_schema.literal_schema(list(choices)))


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _off(value: Any) -> Any:
    return "off" if value is False or _lower(value) == "false" else _lower(value)


def _names(value: Any) -> list[str]:
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.findall(r"[^\s,;\[\]\"']+", text)


def _users(value: Any) -> list[str]:
    """Ids, and usernames with an @ in front."""
    entries = value if isinstance(value, list) else re.split("[,;]", str(value).strip("[] "))
    words = [str(entry).strip("\"' ").split() for entry in entries]
    for entry in words:
        if len(entry) > 1 and not all(word.isdigit() or word.startswith("@") for word in entry):
            raise ValueError(
                f"{' '.join(entry)!r} is a display name, which anyone can take. {_FIND}"
            )
    return [_user(word) for entry in words for word in entry]


def _user(word: str) -> str:
    if found := re.fullmatch(r"(?:<@!?|tg://user\?id=|id:?)?([0-9]+)>?", word, re.IGNORECASE):
        return str(int(found[1]))
    if word.startswith("+"):
        raise ValueError(f"{word!r} is a phone number, which a bot never sees. {_FIND}")
    if word.startswith("-"):
        raise ValueError(f"{word!r} is a group. It belongs under `allowed_chats`")
    name = re.fullmatch(r"(?:@|(?:https?://)?t\.me/)?([\w.]{2,32})(?:#0)?/?", word, re.ASCII)
    if not name or re.fullmatch(r"[0-9.]+(e[0-9]+)?", word, re.IGNORECASE):
        raise ValueError(f"{word!r} is neither an id nor a username. {_FIND}")
    return f"@{name[1].lower()}"


def _ids(value: Any) -> list[str]:
    found = {word: re.fullmatch(r"(?:<#|<@&)?(-?[0-9]+)>?", word) for word in _names(value)}
    for word in (word for word in found if not found[word]):
        raise ValueError(f"{word!r} is not a numeric id. Names can change, so copy the id")
    return [str(int(match[1])) for match in found.values() if match]


def host_and_port(address: str) -> tuple[str, int]:
    """A bare port means loopback."""
    host, _, port = address.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise ValueError("should be a port, or a host and a port such as 127.0.0.1:8080")
    return host.strip("[]") or "127.0.0.1", int(port)


def _address(value: str) -> str:
    host_and_port(value)
    return value


def time_zone(name: str) -> str:
    """The zone's proper name, from that or its city in any letter case."""
    wanted, zones = name.strip().replace(" ", "_").lower(), sorted(available_timezones())
    cities = {
        zone.rpartition("/")[2].lower(): zone for zone in zones if not zone.startswith("Etc/")
    }
    known = cities | {zone.lower(): zone for zone in zones}
    if wanted not in known:
        guess = next(
            (known[close] for close in get_close_matches(wanted, known, 1)), "Europe/Paris"
        )
        raise ValueError(f"should be the name of a time zone, such as {guess}")
    return known[wanted]


def postgres_url(value: str) -> str:
    if not (found := re.match(r"postgres(ql)?(\+\w+)?://", value := value.strip())):
        raise ValueError("should be an address such as postgresql://user:password@host/threadkeep")
    urlsplit(value)
    return "postgresql://" + value[found.end() :]


def _folder(value: str) -> str:
    if not (path := Path(value).expanduser()).is_absolute():
        raise ValueError("should be a full path")
    return str(path)


def _url(value: str) -> str:
    url = urlsplit(value)
    if url.scheme not in ("http", "https", "ws", "wss") or not url.hostname or url.port == 0:
        raise ValueError("should be a full address, such as http://localhost:11434/v1")
    return value


def clean_secret(value: str) -> str:
    if not re.fullmatch(r"[!-~]+", value.strip()):
        raise ValueError("has a space or an unusual character in it. Paste it again")
    return value.strip()


Lower = BeforeValidator(_lower)
Url = Annotated[str, AfterValidator(_url)]
Secret = Annotated[str, AfterValidator(clean_secret)]
Names = Annotated[list[str], BeforeValidator(_names)]
Users = Annotated[list[str], BeforeValidator(_users)]
Ids = Annotated[list[str], BeforeValidator(_ids)]
Address = Annotated[str, AfterValidator(_address)]
Tokens = Annotated[int, Field(gt=0)]
OrOff = BeforeValidator(_off)
Zone = Annotated[str, AfterValidator(time_zone)]
Folder = Annotated[str, AfterValidator(_folder)]
AddressOrOff = Annotated[str, OrOff, AfterValidator(lambda v: v if v == "off" else _address(v))]
PostgresUrl = Annotated[str, AfterValidator(postgres_url)]
