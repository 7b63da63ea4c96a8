"""The screen of `setpoint explain`: the answer first, then the evidence."""

from collections.abc import Iterator

from setpoint.cli.screens import deployment, pool
from setpoint.cli.screens.layout import age, deadline, labelled, title
from setpoint.cli.screens.overview import warned
from setpoint.console.explanation import Explanation


def screen(told: Explanation) -> Iterator[str]:
    yield from warned(told.warning)
    yield title(told.headline)
    yield labelled("Why", told.why)
    for cause in told.causes:
        of = "" if cause.of == told.name else f" in pool {cause.of}"
        yield labelled("Cause", f"{cause.type}{of}, for {age(cause.since, told.now)}: {cause.message}", "yellow")
        yield labelled("", f"-> {cause.remedy}")
    for wait in told.waiting:
        until = "" if wait.until is None else f", until {deadline(wait.until, told.now)}"
        yield labelled("Waiting", f"{wait.what}{until}", "cyan")
    if not (told.causes or told.waiting or told.warning):
        yield labelled("Waiting", "for nothing", "green")
    yield ""
    if told.deployment:
        yield from deployment.evidence(told.deployment, told.now)
    elif told.pool:
        yield from pool.evidence(told.pool, told.now)
    if told.deployment and told.pool and any(cause.type == "WaitingForCapacity" for cause in told.causes):
        yield from pool.launch_errors(told.pool, told.now)
