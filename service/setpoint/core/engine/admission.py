"""Every check of a spec that needs no stored state."""

from collections.abc import Iterator
from contextlib import contextmanager

from setpoint.core.controllers.config.sync import check_config
from setpoint.core.target.schedules import check_schedule
from setpoint_schemas import Refused, parse_spec
from setpoint_schemas.specs import AppSpec, Spec


def validate_spec(written: object) -> Spec:
    spec = parse_spec(written)
    if isinstance(spec, AppSpec):
        for name, deployment in spec.deployments.items():
            with about_deployment(name):
                check_config(None, deployment)
                for index, schedule in enumerate(deployment.schedules):
                    check_schedule(schedule, f"schedules[{index}]")
    return spec


@contextmanager
def about_deployment(name: str) -> Iterator[None]:
    """Completes the path at the start of a refusal."""
    try:
        yield
    except Refused as error:
        raise Refused(f"deployments.{name}.{error}") from None
