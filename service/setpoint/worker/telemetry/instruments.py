"""The worker's counters and histograms. None is touched once for each metric event."""

from opentelemetry import metrics

SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 60]

meter = metrics.get_meter("setpoint")

events = meter.create_counter("setpoint.events", "{record}", "Records read from the events topic.")
forwarded = meter.create_counter("setpoint.events.forwarded", "{event}", "Events that came on the wrong partition.")
dropped = meter.create_counter("setpoint.events.dropped", "{event}", "Valid events that changed nothing.")
rejections = meter.create_counter("setpoint.rejections", "{event}", "Events that were refused.")
unsent = meter.create_counter("setpoint.unsent", "{record}", "Records dropped because their topic cannot be written.")
commands = meter.create_counter("setpoint.commands", "{command}", "Commands decided.")
faults = meter.create_counter("setpoint.faults", "{fault}", "Errors of Setpoint's own, each confined to one owner.")
fenced = meter.create_counter("setpoint.fenced", "{partition}", "Partitions dropped, to be loaded again.")
recoveries = meter.create_counter("setpoint.recoveries", "{owner}", "Owners rebuilt from the specs topic.")
tick_lateness = meter.create_histogram(
    "setpoint.tick.lateness",
    "s",
    "From when a decision was due until it was made.",
    explicit_bucket_boundaries_advisory=SECONDS,
)
commit_duration = meter.create_histogram(
    "setpoint.commit.duration",
    "s",
    "To commit the state and publish the outbox.",
    explicit_bucket_boundaries_advisory=SECONDS,
)
