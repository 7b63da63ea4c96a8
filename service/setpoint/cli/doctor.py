"""`setpoint doctor`."""

from typing import Annotated

from typer import Exit, Option

from setpoint.cli.connection import connects
from setpoint.cli.output import printable
from setpoint_adapters.settings import Settings
from setpoint_schemas import encode


@connects
async def doctor(
    settings: Settings, as_json: Annotated[bool, Option("--json", help="Print one JSON list.")] = False
) -> None:
    """Check Kafka, the topics, the workers and Redis, and say how to mend what is wrong.

    It changes nothing. It exits 1 on an error, and 0 when there are only warnings.

    Example: setpoint doctor --config setpoint.yaml
    """
    from setpoint_adapters.diagnostics import check_installation

    findings = await check_installation(settings)
    if as_json:
        print(encode(findings).decode())
    else:
        for finding in findings:
            print(printable(f"{finding.level:8}{finding.subject}: {finding.text}"))
            if finding.remedy:
                print(printable(f"{'':8}-> {finding.remedy}"))
    if any(finding.level == "error" for finding in findings):
        raise Exit(1)
