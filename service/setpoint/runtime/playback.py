"""Plays the lines of a log through `Replay`, up to a given time and perhaps under other specs."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec import to_builtins

from setpoint.runtime.policy_runner import Policies
from setpoint.runtime.replay import Replay, read_stamped
from setpoint_schemas.commands import Command
from setpoint_schemas.errors import Refused
from setpoint_schemas.events import Apply, Delete
from setpoint_schemas.times import format_duration, format_time

_MAX_LEAD_S = 300.0  # How far a line may be ahead of those that follow it.
_MAX_JUMP_S = 366 * 86_400.0
_WITNESSES = 20


class Playback:
    def __init__(self, policies: Policies, specs: list[dict[str, Any]], until: float | None) -> None:
        self._replay = Replay(policies)
        self._until = until
        self._unapplied = specs
        self._replaced = {Apply(ts=0, spec=spec).owner for spec in specs}
        self._last: float | None = None

    @property
    def unknown(self) -> int:
        return self._replay.dropped().get("unknown", 0)

    def play(self, line: bytes, following: Iterable[bytes] = ()) -> list[Command]:
        """Plays one line, or raises `Refused`. The lines `following` it are read only if the time has jumped."""
        event, stamp = read_stamped(line)
        at = stamp.time_of(event)
        if self._until is not None and at > self._until:
            return []
        if self._last is None or at > self._last + _MAX_LEAD_S:
            self._check_jump(at, following)
        commands = []
        if not self._replaced:
            commands = self._replay.send(line)
        elif not event.from_worker and not (isinstance(event, Apply | Delete) and event.owner in self._replaced):
            # What a worker wrote followed from the old specs, so it is made afresh.
            self._apply_specs(at)
            commands = self._replay.send({**to_builtins(event), "at": at})
        self._last = max(at, self._last or 0)
        return commands

    def finish(self) -> list[Command]:
        end = self._last if self._until is None else self._until
        if end is None:
            return []
        self._apply_specs(end)
        return self._replay.advance(end)

    def _check_jump(self, at: float, following: Iterable[bytes]) -> None:
        """Refuses a line with a wrong time. The clock never runs back, so that line would make all later ones old."""
        times = sorted(_times(islice(following, _WITNESSES)))
        if times and (lead_s := at - times[len(times) // 2]) > _MAX_LEAD_S and (self._last or len(times) > 1):
            raise Refused(f"ts: {format_time(at)} is {format_duration(lead_s)} ahead of the lines that follow")
        if self._last is not None and at - self._last > _MAX_JUMP_S:
            raise Refused(f"ts: {format_time(at)} is more than a year after the line before")

    def _apply_specs(self, at: float) -> None:
        specs, self._unapplied = self._unapplied, []
        for spec in specs:
            self._replay.send(Apply(ts=at, spec=spec, force=True))


def _times(lines: Iterable[bytes]) -> Iterable[float]:
    for line in lines:
        with suppress(Refused):
            event, stamp = read_stamped(line)
            yield stamp.time_of(event)
