"""The second step of a decision: from a reading to a recommended count.

A policy is a struct whose fields are its memory, which is stored, so a restart changes no decision. The policy's
settings come from the spec with each call. A policy knows nothing of pins, spares, schedules or stale metrics, because
`target` applies those around every policy alike. To add one, subclass `base.Policy`, and list it in `registry`.
"""
