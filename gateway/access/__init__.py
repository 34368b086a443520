"""Who may talk to the bot, and who may approve what it does."""
