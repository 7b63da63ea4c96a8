"""Plays the lines of a log through `Replay`, up to a given time and perhaps under other specs."""

from typing import Any

from msgspec import to_builtins

from setpoint.runtime.policy_runner import Policies
from setpoint.runtime.replay import Replay, read_stamped
from setpoint_schemas.commands import Command
from setpoint_schemas.events import Apply, Delete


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

    def play(self, line: bytes) -> list[Command]:
        event, stamp = read_stamped(line)
        at = event.ts if stamp.at is None else stamp.at
        if self._until is not None and at > self._until:
            return []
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

    def _apply_specs(self, at: float) -> None:
        specs, self._unapplied = self._unapplied, []
        for spec in specs:
            self._replay.send(Apply(ts=at, spec=spec))
