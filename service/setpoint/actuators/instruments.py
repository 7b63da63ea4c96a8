"""The actuator's metrics."""

from opentelemetry import metrics

_meter = metrics.get_meter("setpoint")

commands = _meter.create_counter(
    "setpoint.actuator.commands",
    description="By type and outcome: done, refused, retried, expired, superseded, dry_run, not_mine or unreadable.",
)
observations = _meter.create_counter(
    "setpoint.actuator.observations",
    description="Observations of a deployment or a pool, by outcome: reported or failed.",
)
