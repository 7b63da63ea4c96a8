"""What an operator is told of apps and pools. The command line and the dashboard both draw on it."""
