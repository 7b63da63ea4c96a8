"""What the commands that change something share: they wait for a worker's answer, and report it."""

from collections.abc import Callable, Mapping
from typing import Annotated

from typer import Argument, Exit, Option

from setpoint.cli.flags import argument
from setpoint.cli.output import complain, printable
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.errors import shown
from setpoint_schemas.events import Event
from setpoint_schemas.rejected import Rejected
from setpoint_schemas.times import format_duration
from setpoint_schemas.values import Name, Period

Timeout = Annotated[str, Option(metavar="DURATION", help="How long to wait for a worker's answer.")]
Target = Annotated[str, Argument(metavar="APP/DEPLOYMENT", help="Such as chat/llm.")]
DEFAULT_TIMEOUT = "30s"


def app_and_deployment(written: str) -> tuple[str, str]:
    app, slash, deployment = written.partition("/")
    if not slash:
        raise Refused(f"expected APP/DEPLOYMENT, such as chat/llm, got {shown(written)}")
    return argument("APP", app, Name), argument("DEPLOYMENT", deployment, Name)


async def submit_and_report(
    settings: Settings,
    events: Mapping[str, Event],
    timeout: str,
    outcome: Callable[[AcceptedSpec], str],
    *,
    create: bool = False,
) -> None:
    """Prints a line for each event, under its key, and exits 1 unless all were accepted."""
    from setpoint_adapters.receipts import submit
    from setpoint_adapters.wiring import open_bus

    timeout_s = argument("--timeout", timeout, Period)
    async with open_bus(settings, create=create) as bus:
        receipts = await submit(bus, list(events.values()), timeout_s)
    for subject, receipt in zip(events, receipts, strict=True):
        match receipt:
            case AcceptedSpec():
                print(printable(f"{subject}: {outcome(receipt)}"))
            case Rejected():
                complain(f"{subject}: refused: {receipt.error}")
    if unanswered := [subject for subject, receipt in zip(events, receipts, strict=True) if receipt is None]:
        needed = (
            "`setpoint run` runs with the same --state"
            if settings.state
            else "`setpoint serve` runs with the same --kafka and --prefix, and can reach Redis"
        )
        complain(
            f"{', '.join(unanswered)}: no worker answered within {format_duration(timeout_s)}. It is in"
            f" {bus.topics.events}, and may still take effect. Check that {needed}: `setpoint doctor` looks at both"
        )
    if not all(isinstance(receipt, AcceptedSpec) for receipt in receipts):
        raise Exit(1)
