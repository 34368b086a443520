"""A session's state as the JSON in `sessions.state`."""

from agent.messages import Json
from agent.session.state import SessionState

# Stored names are part of the format, so they do not follow the code's.
# For each piece: the object that holds it, and those of its fields that have another name there.
_STORED_AS: dict[str, tuple[str, dict[str, str]]] = {
    "meter": ("meter", {"counted": "through"}),
    "cache": ("rhythm", {"answered_at": "at"}),
    "backoff": ("guard", {}),
    "loop_guard": ("progress", {}),
    "notices": ("notices", {}),
    "server": ("route", {"thread": "codex_thread", "boundary": "codex_boundary"}),
    "codex": ("route", {"last_message": "codex_has", "needs_rules": "codex_needs_rules"}),
    "fallback": ("route", {"model": "fallback", "until": "fallback_until"}),
}


def state_to_json(state: SessionState) -> Json:
    stored: Json = {}
    for name, piece in vars(state).items():
        holder, renamed = _STORED_AS[name]
        values = {renamed.get(field, field): value for field, value in vars(piece).items()}
        stored.setdefault(holder, {}).update(values)
    return stored


def state_from_json(stored: Json) -> SessionState:
    """Whatever is missing keeps its default."""
    state = SessionState()
    for name, piece in vars(state).items():
        holder, renamed = _STORED_AS[name]
        values = stored.get(holder, {})
        for field, default in vars(piece).items():
            setattr(piece, field, values.get(renamed.get(field, field), default))
    return state
