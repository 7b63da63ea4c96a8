"""EC2's events, as EventBridge delivers them."""

from typing import Literal

from msgspec import Struct, field

from setpoint_schemas.codec import decode_json
from setpoint_schemas.convert import convert
from setpoint_schemas.values import Id

EndStatus = Literal["interrupted", "terminated"]

# A stopped instance serves nothing and is still billed for its disks, so the pool must replace and terminate it.
END_STATUSES: dict[str, EndStatus] = {
    "stopping": "interrupted",
    "stopped": "interrupted",
    "shutting-down": "terminated",
    "terminated": "terminated",
}

_STATE_CHANGE = "EC2 Instance State-change Notification"
_INTERRUPTION = "EC2 Spot Instance Interruption Warning"


class InstanceNotice(Struct, frozen=True):
    """EC2's notice that an instance has ended, or is about to."""

    id: str | None
    cloud_id: str
    status: EndStatus


class _Envelope(Struct):
    kind: str = field(name="detail-type")


class _Detail(Struct, rename="kebab"):
    instance_id: Id
    state: str = ""


class _AboutInstance(Struct):
    detail: _Detail
    id: Id | None = None


def read_notice(data: bytes) -> InstanceNotice | None:
    """The notice in an event, if the event is about an instance's end.

    Only the actuator reports an instance as running, because it may be waiting for more than EC2.
    """
    written = decode_json(data)
    kind = convert(written, _Envelope, ignore_unknown=True).kind
    if kind not in (_STATE_CHANGE, _INTERRUPTION):
        return None
    event = convert(written, _AboutInstance, ignore_unknown=True)
    status = "interrupted" if kind == _INTERRUPTION else END_STATUSES.get(event.detail.state)
    return InstanceNotice(event.id, event.detail.instance_id, status) if status else None
