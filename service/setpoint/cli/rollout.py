"""`setpoint rollout`."""

import time

from typer import Typer

from setpoint.cli.connection import connects
from setpoint.cli.submit import DEFAULT_TIMEOUT, Target, Timeout, app_and_deployment, submit_and_report
from setpoint_adapters.settings import Settings
from setpoint_schemas.events import RolloutRetry

app = Typer(name="rollout", help="Steer a rollout.", no_args_is_help=True)


@app.command()
@connects
async def retry(settings: Settings, target: Target, timeout: Timeout = DEFAULT_TIMEOUT) -> None:
    """Try a version that was rolled back once more.

    Example: setpoint rollout retry chat/llm
    """
    app, deployment = app_and_deployment(target)
    event = RolloutRetry(ts=time.time(), app=app, deployment=deployment)
    await submit_and_report(settings, {target: event}, timeout, lambda _: "trying the version again")
