"""What workers must have made of a partition: the work of one engine that reads the same records and never fails."""

from collections import Counter

from setpoint.core.engine.engine import Engine
from setpoint.storage.formats import CHECKPOINT
from setpoint.worker.partition import Partition
from setpoint.worker.recovery import FromCheckpoint
from setpoint.worker.routing import Forward, Router
from setpoint_schemas import Refused, decode_command, encode
from setpoint_schemas.events import Event
from setpoint_schemas.rejected import Rejected
from support.differences import differences, spelled_out


class Oracle:
    """Collects the commands, events, specs and rejections that are expected from all the partitions it reads."""

    def __init__(self):
        self.commands, self.events, self.specs, self.rejected = set(), set(), {}, set()

    def read(self, engine: Engine, router: Router, records):
        for record in records:
            match router.route(record):
                case Forward(copy=copy):
                    self.events.add((copy.partition, copy.value))
                case Rejected():
                    self.rejected.add((record.partition, record.offset))
                case Event(owner=None) as tick:
                    self._keep(engine.tick(router.clock, tick))
                case Event() as event:
                    try:
                        engine.fold(event, router.clock, router.first_at)
                    except Refused:
                        self.rejected.add((record.partition, record.offset))

    def follow(self, partition: Partition, records, stored, bus, number):
        """Reads as far as the workers had when they wrote `stored`. Returns each owner's first difference from it."""
        theirs = rebuilt(bus, number, records, stored)
        self.read(partition.engine, partition.router, records[partition.router.offset : theirs.router.offset])
        names = sorted({*partition.engine.names(), *theirs.engine.names()})
        states = [(name, _state(partition.engine, name), _state(theirs.engine, name)) for name in names]
        return [next(differences(ours, found, name), name) for name, ours, found in states if ours != found]

    def _keep(self, effects):
        assert not effects.faults, repr(effects.faults)
        self.commands |= set(map(encode, effects.commands))
        self.events |= {(None, encode(message)) for message in effects.messages}
        self.specs |= {accepted.owner: accepted for accepted in effects.specs}


def rebuilt(bus, number, records, stored):
    """A partition as a worker would load it from `stored`."""
    checkpoint = CHECKPOINT.decode(stored.checkpoint)
    rebuild = FromCheckpoint(Partition(bus, number, checkpoint.resume, stored), stored.snapshots, checkpoint.processed)
    rebuild.read(records[checkpoint.resume.offset : checkpoint.processed])
    return rebuild.partition


def _state(engine, name):
    owner = engine.owner(name)
    return owner and spelled_out(owner) | {"as_of": None}


def conflicting_ids(published):
    """The ids that stand on two different commands."""
    ids = Counter(decode_command(value).id for value in set(published))
    return sorted(name for name, count in ids.items() if count > 1)
