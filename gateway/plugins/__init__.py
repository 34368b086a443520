"""The plugins that the settings select, and the events that they hear."""
