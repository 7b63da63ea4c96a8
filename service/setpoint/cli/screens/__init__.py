"""What `setpoint status` and `setpoint explain` print."""
