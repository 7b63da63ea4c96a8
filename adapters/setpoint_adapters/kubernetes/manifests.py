"""The Pods that make up a managed replica."""

import copy
import hashlib
import re
from collections.abc import Mapping

from msgspec import Struct

from setpoint_schemas import Refused
from setpoint_schemas.commands import ReplicaStart
from setpoint_schemas.convert import convert
from setpoint_schemas.values import Opaque

# Labels
INSTALLATION = "setpoint/installation"
APP = "setpoint/app"
DEPLOYMENT = "setpoint/deployment"
REPLICA = "setpoint/replica"
ROLE = "setpoint/role"
INDEX = "setpoint/index"
ORDINAL = "setpoint/ordinal"
LEADER = "setpoint/leader"
# Annotations, which can hold any text
REPLICA_ID = "setpoint/replica-id"
VERSION = "setpoint/version"
MEMBERS = "setpoint/members"
CLOUD_ID = "setpoint/cloud-id"

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")


class _TemplateMetadata(Struct):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Template(Struct, kw_only=True):
    metadata: _TemplateMetadata | None = None
    spec: Opaque


def owner_labels(installation: str, app: str, deployment: str) -> dict[str, str]:
    return {INSTALLATION: label_value(installation), APP: label_value(app), DEPLOYMENT: label_value(deployment)}


def selector(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def label_value(text: str) -> str:
    return text if _LABEL_VALUE.fullmatch(text) else f"{_slug(text, 52)}-{_digest(text)}"


def pods_for(start: ReplicaStart, installation: str, node_names: Mapping[str, str]) -> list[Opaque]:
    """The Pods of one replica, the leader first.

    Names depend only on the command, so a repeat asks for the same Pods.
    """
    members: list[tuple[str | None, int]] = [
        (name, index) for name, role in start.roles.items() for index in range(role.count)
    ] or [(None, 0)]
    places = {(place.role, place.index): place.cloud_id for place in start.placement}
    identity = _digest("/".join([installation, start.app, start.deployment, start.replica]))
    group = f"{_slug(f'{start.app}-{start.deployment}', 24)}-{start.ordinal}-{identity}"
    pods: list[Opaque] = []
    for role, index in members:
        template = _template(start, role)
        metadata = template.metadata or _TemplateMetadata()
        name = group if role is None else f"{group}-{_role_slug(role)}-{index}"
        metadata.labels |= owner_labels(installation, start.app, start.deployment) | {
            REPLICA: label_value(start.replica),
            "setpoint/group": group,
            ORDINAL: str(start.ordinal),
            LEADER: "false" if pods else "true",
            "setpoint/market": start.market,
        }
        metadata.annotations |= {REPLICA_ID: start.replica, VERSION: start.version, MEMBERS: str(len(members))}
        if role is not None:
            metadata.labels |= {ROLE: label_value(role), INDEX: str(index)}
            metadata.annotations[ROLE] = role
        if cloud_id := places.get((role, index)):
            metadata.annotations[CLOUD_ID] = cloud_id
            _require_node(template.spec, node_names[cloud_id])
        if "subdomain" in template.spec:
            template.spec.setdefault("hostname", name)  # Gives it a name in the headless Service's DNS.
        named = {"name": name, "labels": metadata.labels, "annotations": metadata.annotations}
        pods.append({"apiVersion": "v1", "kind": "Pod", "metadata": named, "spec": template.spec})
    return pods


def _template(start: ReplicaStart, role: str | None) -> _Template:
    own = role is not None and start.roles[role].template
    written = copy.deepcopy(own or start.template)
    try:
        return convert({"spec": written} if "containers" in written else written, _Template, ignore_unknown=True)
    except Refused as error:
        raise Refused(f"{f'roles.{role}.' if own else ''}template is not a Pod template: {error}") from None


def _require_node(spec: Opaque, node: str) -> None:
    """Tie a Pod to a Node by affinity. `nodeName` would skip the scheduler's checks of taints and volumes."""
    try:
        affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
        required["nodeSelectorTerms"] = required.get("nodeSelectorTerms") or [{}]
        for term in required["nodeSelectorTerms"]:
            term.setdefault("matchFields", []).append({"key": "metadata.name", "operator": "In", "values": [node]})
    except (AttributeError, TypeError):
        raise Refused("the template's spec.affinity is not a valid affinity") from None


def _role_slug(role: str) -> str:
    slug = _slug(role, 15)
    return slug if slug == role else f"{_slug(role, 8)}-{_digest(role)[:6]}"


def _slug(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-") or "x"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
