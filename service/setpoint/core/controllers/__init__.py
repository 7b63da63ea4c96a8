"""Controllers bring what runs to a deployment's target, and keep what the actuator reports about it.

A deployment has one `Controller` (protocol.py), chosen by its `control`: count.py holds a platform to a number, and
replicas/ starts and stops each replica itself. Beside either, config/ keeps the backend's settings in step.

A controller never chooses the target. It records reports in `fold`, and sends commands only in `reconcile` and
`retire`, which compare its whole state with the target. So a lost command or a repeated report needs no special case.
`fact`, `status`, `conditions` and `waits` change nothing.
"""
