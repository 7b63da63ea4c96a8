"""Inventories: which replicas or instances have vanished without a word, and whether the actuator is alive."""

from collections.abc import Iterable

from msgspec import Struct

from setpoint_schemas.events import Inventory

ACTUATOR_SILENT_S = 120.0  # Actuators report at least every 30 s.


class InventoryDiff(Struct, frozen=True):
    listed: set[str]
    gone: list[str]


class InventoryTracker(Struct):
    heard_at: float | None = None
    listing_ts: float = -1.0
    pages: dict[int, list[str]] = {}
    missed_once: list[str] = []

    def take(self, inventory: Inventory, seen: Iterable[str], now: float) -> InventoryDiff | None:
        """None until the last page is in. `seen` names the live ones that the actuator has reported before."""
        self.heard_at = now
        if inventory.ts < self.listing_ts:
            return None
        if inventory.ts > self.listing_ts:
            self.listing_ts, self.pages = inventory.ts, {}
        self.pages[inventory.page] = list(inventory.ids)
        if len(self.pages) < inventory.pages:
            return None
        listed = {name for page in self.pages.values() for name in page}
        missing, before = [name for name in seen if name not in listed], set(self.missed_once)
        self.pages, self.missed_once = {}, [name for name in missing if name not in before]
        return InventoryDiff(listed, [name for name in missing if name in before])

    def silent(self, now: float) -> bool:
        """Inventories came, and have stopped. A time-out would then blame the wrong party."""
        return self.heard_at is not None and now - self.heard_at >= ACTUATOR_SILENT_S
