"""A JSON object whose texts arrive in pieces."""

from dataclasses import dataclass, field

from agent.messages import Json


@dataclass
class PartialObject:
    """Its texts are joined once, at the end. Adding to a string would copy it for each piece."""

    fields: Json = field(default_factory=dict)
    _pieces: dict[str, list[str]] = field(default_factory=dict)

    def append(self, key: str, piece: str) -> None:
        if key not in self._pieces:
            self._pieces[key] = [self.fields.get(key) or ""]
        self._pieces[key].append(piece)

    def finish(self) -> Json:
        return self.fields | {key: "".join(pieces) for key, pieces in self._pieces.items()}
