"""A session's transcript, and the state that is saved with it."""
