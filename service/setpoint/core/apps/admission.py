"""The checks that an app's spec must pass, beyond those of its schema. Each raises `Refused`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from setpoint.core.apps.deployment import Deployment
from setpoint.core.controllers.config.sync import check_config
from setpoint.core.target.schedules import check_schedule
from setpoint_schemas import Refused, encode, parse_spec
from setpoint_schemas.specs import AppSpec, DeploymentSpec, Spec
from setpoint_schemas.values import MAX_DEPLOYMENTS

MAX_RECORD_BYTES = 800 * 1024  # The rest of a record's 900 KB is for `MAX_CAUSES` ids.
MAX_CAUSES = 50
_PIN_BYTES = 160


def validate_spec(written: object) -> Spec:
    """Parses the spec of an app or a pool, and makes every check that needs no stored state."""
    spec = parse_spec(written)
    if isinstance(spec, AppSpec):
        for name, deployment in spec.deployments.items():
            with _under_deployment(name):
                check_config(None, deployment)
                for index, schedule in enumerate(deployment.schedules):
                    check_schedule(schedule, f"schedules[{index}]")
    return spec


def check_update(spec: AppSpec, deployments: Mapping[str, Deployment]) -> None:
    """Checks that `spec` may follow the one from which `deployments` were made."""
    for name, wanted in spec.deployments.items():
        if deployment := deployments.get(name):
            with _under_deployment(name):
                deployment.check(wanted)
    _check_record_size(spec, deployments)


@contextmanager
def _under_deployment(name: str) -> Iterator[None]:
    """Completes the path with which a refusal starts."""
    try:
        yield
    except Refused as error:
        raise Refused(f"deployments.{name}.{error}") from None


def _check_record_size(spec: AppSpec, deployments: Mapping[str, Deployment]) -> None:
    """Checks that the app's record in the specs topic cannot outgrow its limit before the next apply.

    That record is all that outlasts a loss of the store.
    """
    managed = {name for name, each in deployments.items() if each.spec.control == "replicas"}
    if (count := len(managed | spec.deployments.keys())) > MAX_DEPLOYMENTS:
        raise Refused(
            f"deployments: with those that have yet to stop there are {count}, and the limit is {MAX_DEPLOYMENTS}"
        )
    size = len(encode(spec))
    for name, deployment in deployments.items():
        last_good = len(encode(deployment.controller.last_good()))
        if wanted := spec.deployments.get(name):
            size += _PIN_BYTES + max(last_good, _revision_bytes(deployment.spec), _revision_bytes(wanted))
        else:
            size += _PIN_BYTES + last_good + len(encode(deployment.spec))
    if size > MAX_RECORD_BYTES:
        raise Refused(
            f"deployments: with those that are still stopping and the versions to return to, they come to"
            f" {size // 1024} KB, and the limit is {MAX_RECORD_BYTES // 1024} KB; apply it once those have ended"
        )


def _revision_bytes(spec: DeploymentSpec) -> int:
    """The most that a spec adds to the record if it becomes the last good version."""
    return len(encode(spec)) if spec.control == "replicas" else 0
