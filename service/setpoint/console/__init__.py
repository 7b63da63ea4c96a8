"""What an operator is told of the fleet. The command line and the dashboard both draw on it."""
