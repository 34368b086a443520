"""What any part of the daemon may use: lanes, rate limits, metrics and logging."""
