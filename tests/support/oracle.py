"""What workers must have made of a partition: the work of one engine that reads the same records and never fails."""

from collections import Counter

from setpoint.core.engine.engine import Engine
from setpoint.worker.routing import Forward, Router
from setpoint_schemas import Refused, decode_command, encode
from setpoint_schemas.events import Event
from setpoint_schemas.rejected import Rejected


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

    def _keep(self, effects):
        assert not effects.faults, repr(effects.faults)
        self.commands |= set(map(encode, effects.commands))
        self.events |= {(None, encode(message)) for message in effects.messages}
        self.specs |= {accepted.owner: accepted for accepted in effects.specs}


def conflicting_ids(published):
    """The ids that stand on two different commands."""
    ids = Counter(decode_command(value).id for value in set(published))
    return sorted(name for name, count in ids.items() if count > 1)
