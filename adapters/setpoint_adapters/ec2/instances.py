"""The parameters of a launch on EC2, and the status of its instances. Tags are the only state that is kept."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from setpoint_adapters.ec2.notices import END_STATUSES
from setpoint_schemas import Refused
from setpoint_schemas.commands import InstanceLaunch
from setpoint_schemas.convert import convert
from setpoint_schemas.events import InstanceStatus
from setpoint_schemas.values import NAME_PATTERN, Opaque

INSTALLATION_TAG = "setpoint:installation"
POOL_TAG = "setpoint:pool"
NODE_TYPE_TAG = "setpoint:node-type"
REQUEST_TAG = "setpoint:request"

_RESERVED_PARAMETERS = ("MinCount", "MaxCount", "ClientToken", "DryRun")

Instance = Mapping[str, Any]


class _Tagging(Struct, rename="pascal"):
    resource_type: str
    tags: list[dict[str, str]] = []


class _Market(Struct, rename="pascal"):
    market_type: str = ""
    spot_options: Opaque = {}


class _Template(Struct, rename="pascal"):
    """The parts of a node type's template that are read before botocore checks the whole."""

    user_data: str = ""
    tag_specifications: list[_Tagging] = []
    instance_market_options: _Market | None = None


def pool_tags(installation: str, pool: str) -> dict[str, str]:
    return {INSTALLATION_TAG: installation, POOL_TAG: pool}


def tags_of(instance: Instance) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in instance.get("Tags", ())}


def zone_of(instance: Instance) -> str:
    return str(instance.get("Placement", {}).get("AvailabilityZone", ""))


def launch_token(installation: str, command: InstanceLaunch, node_type: str) -> str:
    """EC2's idempotency token: the same for every delivery of a command, and as long as EC2 allows."""
    return hashlib.sha256("/".join((installation, command.pool, node_type, command.request_id)).encode()).hexdigest()


def launch_parameters(installation: str, command: InstanceLaunch, node_type: str) -> Opaque:
    """The parameters of `RunInstances`. Raises `Refused` if the node type's template cannot be used."""
    spec = command.node_types[node_type]
    if taken := [key for key in _RESERVED_PARAMETERS if key in spec.template]:
        raise Refused(f"Setpoint sets {taken[0]} itself")
    if not spec.template.keys() & {"InstanceType", "LaunchTemplate"}:
        raise Refused("it needs InstanceType or LaunchTemplate")
    template = convert(spec.template, _Template, ignore_unknown=True)
    ours = pool_tags(installation, command.pool) | {NODE_TYPE_TAG: node_type, REQUEST_TAG: command.request_id}
    parameters = spec.template | {
        "MinCount": 1,
        "MaxCount": command.shape[node_type],
        "ClientToken": launch_token(installation, command, node_type),
        "TagSpecifications": _tagged(template.tag_specifications, ours),
    }
    market = template.instance_market_options or _Market()
    if market.market_type == "spot" and spec.market != "spot":
        raise Refused("it asks for spot, so the node type needs `market: spot`")
    if spec.market == "spot":
        # A persistent request would relaunch what the pool has terminated.
        once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        parameters["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": market.spot_options | once}
    return parameters


def _tagged(theirs: list[_Tagging], ours: dict[str, str]) -> list[Opaque]:
    tags: dict[str, list[dict[str, str]]] = {"instance": []}
    for tagging in theirs:
        tags.setdefault(tagging.resource_type, []).extend(tag for tag in tagging.tags if tag.get("Key") not in ours)
    tags["instance"] += [{"Key": key, "Value": value} for key, value in ours.items()]
    return [{"ResourceType": kind, "Tags": each} for kind, each in tags.items()]


def status_of(instance: Instance, pool: str, now: float) -> InstanceStatus:
    """The event for a listed instance. One that someone tagged into the pool may lack the other tags."""
    tags = tags_of(instance)
    node_type, state = tags.get(NODE_TYPE_TAG, ""), instance["State"]["Name"]
    return InstanceStatus(
        ts=now,
        pool=pool,
        cloud_id=instance["InstanceId"],
        node_type=node_type if re.match(NAME_PATTERN, node_type) else instance["InstanceType"],
        status=END_STATUSES.get(state) or ("running" if state == "running" else "pending"),
        request_id=tags.get(REQUEST_TAG, "")[:253] or None,
    )
