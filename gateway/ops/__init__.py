"""Running the daemon: health, backups and imports."""
