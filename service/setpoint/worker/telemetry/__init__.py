"""The worker's own metrics and traces."""
