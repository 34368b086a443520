"""The way out: sending the outbox, and previews of a reply that is being written."""
