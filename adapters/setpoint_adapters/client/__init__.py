"""The classes behind `setpoint.client`, which run inside users' own programs."""
