"""What `setpoint.client` offers. It runs inside other people's programs."""
