"""The names of the topics, and the partition that an owner lives on."""

from functools import lru_cache
from struct import iter_unpack

from msgspec import Struct

from setpoint_schemas.ports import Topic

DEFAULT_PARTITIONS = 12


class Topics(Struct, frozen=True):
    """The names of one installation's topics and consumer group."""

    prefix: str = "setpoint"

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def commands(self) -> str:
        return f"{self.prefix}.commands"

    @property
    def specs(self) -> str:
        return f"{self.prefix}.specs"

    @property
    def rejected(self) -> str:
        return f"{self.prefix}.rejected"

    @property
    def meta(self) -> str:
        """The topic for the few facts about the installation that must outlive Redis."""
        return f"{self.prefix}.meta"

    @property
    def workers(self) -> str:
        """The workers' consumer group."""
        return f"{self.prefix}.workers"

    def wanted(self, partitions: int) -> list[Topic]:
        return [
            Topic(name=self.events, partitions=partitions, append_time=True),
            Topic(name=self.commands, partitions=partitions),
            Topic(name=self.specs, partitions=1, compacted=True),
            Topic(name=self.rejected, partitions=1),
            Topic(name=self.meta, partitions=1, compacted=True),
        ]


def partition_of(key: str | bytes, partitions: int) -> int:
    """The partition of a key, as Kafka's Java client chooses it."""
    return (_murmur2(key) & 0x7FFFFFFF) % partitions


@lru_cache(maxsize=1 << 17)
def _murmur2(key: str | bytes) -> int:
    data = key.encode() if isinstance(key, str) else key
    factor, mask, whole = 0x5BD1E995, 0xFFFFFFFF, len(data) & ~3
    mixed = 0x9747B28C ^ len(data)
    for (word,) in iter_unpack("<I", data[:whole]):
        word = word * factor & mask
        mixed = (mixed * factor ^ (word ^ word >> 24) * factor) & mask
    if tail := data[whole:]:
        mixed = (mixed ^ int.from_bytes(tail, "little")) * factor & mask
    mixed = (mixed ^ mixed >> 13) * factor & mask
    return mixed ^ mixed >> 15
