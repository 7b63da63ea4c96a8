class Refused(ValueError):
    """Input that Setpoint will not take. The message names the cause, and nothing has changed."""
