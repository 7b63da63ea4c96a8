"""The status of a deployment's managed replicas and of its backend's config."""

from msgspec import Struct


class FleetStatus(Struct, frozen=True, kw_only=True):
    version: str | None


class ConfigStatus(Struct, frozen=True, kw_only=True):
    in_step: bool | None
