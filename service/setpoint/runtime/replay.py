"""The engine with no servers: events in, commands out."""

import traceback
import warnings
from math import inf, nextafter
from typing import Any

import msgspec
from msgspec import Struct

from setpoint.core.engine.engine import Engine
from setpoint.runtime.local_driver import LocalDriver
from setpoint.runtime.policy_runner import Policies
from setpoint_schemas.codec import convert_event, decode_event, decode_json
from setpoint_schemas.commands import Command
from setpoint_schemas.convert import convert
from setpoint_schemas.errors import Refused
from setpoint_schemas.events import Event, Metric
from setpoint_schemas.json_values import to_builtins
from setpoint_schemas.messages import Tick
from setpoint_schemas.times import parse_time
from setpoint_schemas.values import Count, Timestamp


class Stamp(Struct, frozen=True):
    """Where the broker put an event. A recording has these fields beside the event's own."""

    at: Timestamp | None = None
    first_at: Timestamp | None = None
    partition: Count | None = None

    def time_of(self, event: Event) -> float:
        """When the event reached the log. Its own `ts` stands in where that was not recorded."""
        return event.ts if self.at is None else self.at


_UNSTAMPED = Stamp()


class Replay:
    """Decides exactly as a worker does, in the time of the events that it is sent.

    With `auto_tick` it also writes the ticks that a worker would. Events from `setpoint record` name their partition
    and bring their own ticks, messages and policy answers, so none are added to those.
    """

    def __init__(self, policies: Policies | None = None, auto_tick: bool = True) -> None:
        self._driver = LocalDriver(policies or {}, _warn)
        self._auto_tick = auto_tick
        self._recorded: dict[int, Engine] = {}

    def send(self, event: dict[str, Any] | bytes | str | Event) -> list[Command]:
        """Runs the ticks due before the event, then folds it. A refused event raises a `ValueError`."""
        event, stamp = read_stamped(event)
        at = stamp.time_of(event)
        if stamp.partition is not None:
            self._play_back(self._recorded.setdefault(stamp.partition, Engine()), event, at, stamp.first_at)
            return self._driver.drain()
        if self._auto_tick and self._driver.engine.next_due() < at:
            self._driver.engine.check(event, at)
            self._driver.run_until(nextafter(at, -inf))
        if isinstance(event, Tick):
            self._driver.tick(at, msgspec.structs.replace(event, budgets=True))
        else:
            # With no stamp, a spec counts in the order of its `ts`, and a metric is as fresh as the moment it is sent.
            by_ts = stamp.at is None and not isinstance(event, Metric)
            self._driver.engine.fold(event, at, event.ts if by_ts else stamp.first_at)
        return self._driver.drain()

    def advance(self, ts: float | str) -> list[Command]:
        """Runs the ticks due up to and including `ts`."""
        until = parse_time(ts)
        if self._auto_tick:
            self._driver.run_until(until)
        self._driver.engine.clock = max(self._driver.engine.clock, until)
        return self._driver.drain()

    def restart(self) -> None:
        """Encodes all state as Redis would hold it, drops it, and loads it again."""
        self._driver.engine = _restarted(self._driver.engine)
        self._recorded = {partition: _restarted(engine) for partition, engine in self._recorded.items()}

    def status(self, name: str) -> dict[str, Any]:
        """The status document of an app or a pool."""
        engine = next((each for each in self._recorded.values() if name in each), self._driver.engine)
        status: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(engine.status(name)))
        return status

    def dropped(self) -> dict[str, int]:
        """How many events changed nothing, by cause: `unknown`, `outdated`, `excess` or `passed_over`."""
        return dict(sum((engine.dropped for engine in self._recorded.values()), self._driver.engine.dropped))

    def _play_back(self, engine: Engine, event: Event, at: float, first_at: float | None) -> None:
        if isinstance(event, Tick):
            self._driver.commands += engine.tick(at, event).commands
        else:
            engine.fold(event, at, first_at)


def _warn(owner: str, error: BaseException) -> None:
    report = "".join(traceback.format_exception(error))
    warnings.warn(f"Setpoint failed while deciding for {owner}:\n{report}", RuntimeWarning, stacklevel=1)


def read_stamped(given: object) -> tuple[Event, Stamp]:
    """Validates an event given as JSON, a dict or a struct, and returns the event with its stamp."""
    if isinstance(given, str):
        given = given.encode(errors="surrogatepass")
    if isinstance(given, bytes | bytearray | memoryview):
        data = bytes(given)
        return decode_event(data), _stamp(decode_json(data)) if b'"at"' in data else _UNSTAMPED
    if isinstance(given, Struct):  # Building a struct checks nothing, so a struct is validated as a dict is.
        try:
            given = to_builtins(given)
        except TypeError as error:
            raise Refused(str(error)) from None
    return convert_event(given), _stamp(given)


def _stamp(written: Any) -> Stamp:
    if "at" not in written:
        return _UNSTAMPED
    try:
        return msgspec.convert(written, Stamp)
    except msgspec.ValidationError:
        return convert(written, Stamp, ignore_unknown=True)


def _restarted(engine: Engine) -> Engine:
    fresh = Engine()
    fresh.clock, fresh.dropped = engine.clock, engine.dropped
    for name in engine.names():
        fresh.restore(name, engine.snapshot(name) or b"")
    return fresh
