"""The way in: storing what arrives, and giving each message its turn."""
