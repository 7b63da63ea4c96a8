"""Every decision that Setpoint makes. The core is deterministic: it has no I/O, clock or randomness.

Events fold into state and send nothing. At a tick, a deployment's `metrics` become a reading, its policy (`policies`)
recommends a count, `target` turns that into the target, and its controller (`controllers`) sends the commands.
`apps` runs those steps for each deployment, `pools` finds room for replicas, and `engine` gives each app and pool its
events and ticks. `plan` tries an apply on a copy of the state. A package imports only `base` and those named before it.
"""
