"""The database itself: its tables, connections, dialects and migrations."""
