"""The screen of `setpoint explain`: the answer first, then the details."""

from collections.abc import Iterator

from setpoint.cli.screens import deployment, pool
from setpoint.cli.screens.layout import age, deadline, labelled, title
from setpoint.cli.screens.overview import warned
from setpoint.console.explanation import Explanation


def screen(explanation: Explanation) -> Iterator[str]:
    yield from warned(explanation.warning)
    yield title(explanation.headline)
    yield labelled("Why", explanation.why)
    for cause in explanation.causes:
        of = "" if cause.of == explanation.name else f" in pool {cause.of}"
        yield labelled("Cause", f"{cause.type}{of}, for {age(cause.since, explanation.now)}: {cause.message}", "yellow")
        yield labelled("", f"-> {cause.remedy}")
    for wait in explanation.waiting:
        until = "" if wait.until is None else f", until {deadline(wait.until, explanation.now)}"
        yield labelled("Waiting", f"{wait.what}{until}", "cyan")
    if not (explanation.causes or explanation.waiting or explanation.warning):
        yield labelled("Waiting", "for nothing", "green")
    yield ""
    if explanation.deployment:
        yield from deployment.details(explanation.deployment, explanation.learned, explanation.now)
    elif explanation.pool:
        yield from pool.details(explanation.pool, explanation.now)
    if explanation.deployment and explanation.pool:
        causes = {cause.type for cause in explanation.causes}
        if "BudgetLimited" in causes:
            yield from pool.division(explanation.pool)
        if "WaitingForCapacity" in causes:
            yield from pool.launch_errors(explanation.pool, explanation.now)
