"""All that an app has accepted must fit in one record of the specs topic, or it would not outlast the store."""

from collections.abc import Mapping

from setpoint.core.apps.deployment import Deployment
from setpoint_schemas import Refused, encode
from setpoint_schemas.specs import AppSpec, DeploymentSpec
from setpoint_schemas.values import MAX_DEPLOYMENTS

MAX_RECORD_BYTES = 800 * 1024  # The rest of a record's 900 KB is for `MAX_CAUSES` ids.
MAX_CAUSES = 50
_PIN_BYTES = 160


def check_record_size(spec: AppSpec, deployments: Mapping[str, Deployment]) -> None:
    """Refuses `spec` if the record could outgrow its limit before the next apply."""
    lingering = {name for name, each in deployments.items() if each.spec.control == "replicas"}
    if (count := len(lingering | spec.deployments.keys())) > MAX_DEPLOYMENTS:
        raise Refused(
            f"deployments: with those that have yet to stop there are {count}, and the limit is {MAX_DEPLOYMENTS}"
        )
    size = len(encode(spec))
    for name, deployment in deployments.items():
        last_good = len(encode(deployment.control.last_good()))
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
    """At most, if it becomes the version to return to."""
    return len(encode(spec)) if spec.control == "replicas" else 0
