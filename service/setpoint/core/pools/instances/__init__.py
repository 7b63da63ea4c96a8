"""Takes instances through their life cycle: launching, recording reports, timing out, and draining.

Every wait for the cloud has a time-out, which is paused while the actuator is silent. An instance counts against the
limits from when it is queued until it is gone. A busy instance that Setpoint did not launch is ended only because an
operator lowered a limit.
"""
