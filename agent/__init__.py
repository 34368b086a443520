"""The agent core: a library that knows no chat platform, no database and no command."""
