"""A conversation, and one turn in it."""
