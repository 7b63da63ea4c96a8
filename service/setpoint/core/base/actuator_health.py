"""What an owner knows of its actuator: whether it is silent, what its inventories list, and why it cannot observe."""

from collections.abc import Iterable
from math import inf

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint_schemas.conditions import Condition
from setpoint_schemas.errors import MAX_ERROR_CHARS
from setpoint_schemas.events import Inventory, ObserveResult

ACTUATOR_SILENT_S = 120.0  # Actuators report at least every 30 s.


class ActuatorHealth(Struct, frozen=True, gc=False):
    """Whether an actuator is silent, and since when. Owners derive this from their state, and never store it."""

    reported_at: float | None  # The actuator's last periodic report, if there has been one.
    expected_since: float | None = None  # When a first report became due, if one has.

    @property
    def silent_at(self) -> float:
        """When the actuator counts as silent, unless it reports before then."""
        since = self.expected_since if self.reported_at is None else self.reported_at
        return inf if since is None else since + ACTUATOR_SILENT_S

    def silent(self, now: float) -> bool:
        return now >= self.silent_at

    def stopped_reporting(self, now: float) -> bool:
        """Whether reports came and have stopped. A time-out would then blame a replica for the actuator's outage."""
        return self.reported_at is not None and self.silent(now)

    def condition(self, message: str) -> Condition:
        return Condition("ActuatorSilent", self.silent_at, message)


class InventoryDiff(Struct, frozen=True):
    """What a complete inventory lists, and what was seen before and is now missing from two in a row."""

    listed: set[str]
    gone: list[str]


class InventoryTracker(Struct, rename=stored_names.INVENTORY_TRACKER):
    """Joins the pages of inventories, to find the replicas or instances that ended without a report."""

    received_at: float | None = None
    listing_ts: float = -1.0
    pages: dict[int, list[str]] = {}
    missed_once: list[str] = []

    def record(self, inventory: Inventory, seen: Iterable[str], now: float) -> InventoryDiff | None:
        """Returns None until the last page is in. `seen` names the live ones that the actuator has reported before."""
        self.received_at = now
        if inventory.ts < self.listing_ts and self.pages:  # Between listings, an older one means a clock set back.
            return None
        if inventory.ts != self.listing_ts:
            self.listing_ts, self.pages = inventory.ts, {}
        self.pages[inventory.page] = list(inventory.ids)
        if len(self.pages) < inventory.pages:
            return None
        listed = {name for page in self.pages.values() for name in page}
        missing, before = [name for name in seen if name not in listed], set(self.missed_once)
        self.pages, self.missed_once = {}, [name for name in missing if name not in before]
        return InventoryDiff(listed, [name for name in missing if name in before])


class ObserveError(Struct, gc=False, rename=stored_names.OBSERVE_ERROR):
    """Why the actuator cannot observe a deployment or a pool, and what it warns of, for as long as each lasts."""

    condition: Condition | None = None
    drain_warning: Condition | None = None

    def record(self, result: ObserveResult, now: float) -> None:
        since = self.condition.since if self.condition else now
        self.condition = None if result.error is None else Condition("ObserveFailed", since, quote(result.error))
        if result.drain_warning is not None:
            since = self.drain_warning.since if self.drain_warning else now
            self.drain_warning = Condition("WillNotDrain", since, quote(result.drain_warning))
        elif result.error is None:
            self.drain_warning = None

    def conditions(self) -> list[Condition]:
        return [each for each in (self.condition, self.drain_warning) if each]


def quote(error: str) -> str:
    """An actuator's error as the message of a condition."""
    return f"The actuator said: {error[:MAX_ERROR_CHARS]}"
