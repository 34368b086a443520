"""Full-text search over the original messages."""
