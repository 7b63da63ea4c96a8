"""What a deployment remembers of the sources that it has no room for."""

from zlib import crc32

from msgspec import Struct, field

from setpoint_schemas.conditions import Condition

_SLOTS = 1 << 15


class Overflow(Struct, gc=False):
    """The names that were turned away lately, in a table of fixed size.

    An invented name comes once and a real source comes again, so a name earns its place at its second report.
    """

    limit: int
    since: float
    last_at: float
    evict_at: float = 0.0  # Until then, no source is dropped to make room for another.
    tags: bytearray = field(default_factory=lambda: bytearray(_SLOTS))

    def has_returned(self, name: str, now: float) -> bool:
        """Notes a name, and returns whether it was noted before. About one new name in 255 passes by chance."""
        digest = crc32(name.encode())
        slot, tag = digest % _SLOTS, digest // _SLOTS % 255 + 1
        known, self.tags[slot], self.last_at = self.tags[slot] == tag, tag, now
        return known

    def condition(self) -> Condition:
        message = f"More than {self.limit} sources report. Those that report steadily count, and the rest are dropped."
        return Condition("TooManySources", self.since, message)
