"""Pure functions on lists of messages."""
