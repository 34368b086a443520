"""The tools that a conversation offers its model."""
