"""Bringing over another program's settings and history."""
