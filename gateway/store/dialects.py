"""`of`, under the name by which the released migration 0001 imports it. That file is frozen."""

from gateway.store.db.dialects import of

__all__ = ["of"]
