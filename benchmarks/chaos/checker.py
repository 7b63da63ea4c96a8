"""Checks a run's topics against an oracle: one engine that reads the same events and never fails.

A flush rightly changes what is decided, so the oracle starts again from the first state stored after each flush.
"""

from collections import defaultdict
from dataclasses import dataclass

from setpoint.storage.formats import OUTBOX, Position
from setpoint.worker.partition import Partition
from setpoint_adapters.bus import Bus
from setpoint_schemas import decode_command
from setpoint_schemas.ports import Record, Stored
from setpoint_schemas.topics import partition_of
from support.oracle import Oracle, conflicting_ids, rebuilt


@dataclass
class Flush:
    """One FLUSHALL. By partition: the state that it destroyed, and the first that was seen stored afterwards."""

    before: list[Stored]
    after: dict[int, Stored]


@dataclass
class Evidence:
    """All that a run left to check. `last` was stored before `commands` were read, and after the last command."""

    bus: Bus
    events: dict[int, list[Record]]
    commands: list[bytes]
    flushes: list[Flush]
    last: list[Stored]
    left_running: list[str]
    unconverged: list[str]
    errors: list[dict]


def findings(evidence):
    """What went wrong, by kind; and the commands from just after a flush, of which only the ids could be checked."""
    oracle, excused, gaps, diverged = Oracle(), set(), defaultdict(list), []
    for number, records in evidence.events.items():
        partition = Partition(evidence.bus, number, Position(), Stored())
        for flush in evidence.flushes:
            diverged += oracle.follow(partition, records, flush.before[number], evidence.bus, number)
            # An outbox is lost with Redis, if its worker is lost too.
            excused |= {record.value for record in OUTBOX.decode_or_none(flush.before[number].outbox) or ()}
            ended_at, partition = partition.router.clock, rebuilt(evidence.bus, number, records, flush.after[number])
            gaps[number].append((ended_at, partition.router.clock))
        diverged += oracle.follow(partition, records, evidence.last[number], evidence.bus, number)
    published = set(evidence.commands)
    unjudged = {value for value in published - oracle.commands if _within(gaps, value, evidence.bus.partitions)}
    wrong = {
        "lost": sorted(oracle.commands - published - excused),
        "stray": sorted(published - oracle.commands - unjudged),
        "conflicting": conflicting_ids(published),
        "diverged": diverged,
        "leaked": evidence.left_running,
        "unconverged": evidence.unconverged,
        "errors": evidence.errors,
    }
    return wrong, unjudged | (oracle.commands - published) & excused


def _within(gaps, value, partitions):
    command = decode_command(value)
    return any(start <= command.ts <= end for start, end in gaps[partition_of(command.owner, partitions)])
