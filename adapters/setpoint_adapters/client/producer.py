"""Sends events from a user's own program."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from setpoint_adapters.bus import Bus
from setpoint_adapters.clock import SystemClock
from setpoint_adapters.kafka import KafkaLog
from setpoint_adapters.settings_loader import load_settings
from setpoint_schemas import Refused
from setpoint_schemas.codec import convert_event
from setpoint_schemas.events import Event
from setpoint_schemas.json_values import to_builtins
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics


class Producer:
    """A client that sends events to Kafka.

    It connects at the first `send`, and needs no right but to write to the events topic.

    `settings` are those of the config file, such as `kafka` and `prefix`. They override `SETPOINT_*` variables, which
    override `config`.
    """

    def __init__(self, config: str | Path | None = None, **settings: Any) -> None:
        self._settings = load_settings(Path(config) if config else None, **settings)
        if self._settings.state:
            raise Refused("a Producer needs Kafka; to reach `setpoint run`, POST metrics to its /api/events")
        self._log = KafkaLog(self._settings)
        self._clock = SystemClock()
        self._bus: Bus | None = None

    async def send(self, *events: Mapping[str, Any] | Event) -> None:
        """Returns when Kafka has them all. `ts` defaults to now.

        Raises `Refused` for an event that is not valid, and sends none. After `Unreachable` they may still arrive.
        """
        now = self._clock.now()
        written = (to_builtins(event) if isinstance(event, Event) else event for event in events)
        checked = [convert_event({"ts": now, **event}) for event in written]
        self._bus = self._bus or await self._connect()
        await self._bus.publish(checked)

    async def aclose(self) -> None:
        await self._log.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _connect(self) -> Bus:
        """Open the bus once the events topic exists.

        A write might have the broker create it with the wrong settings.
        """
        topics = Topics(self._settings.prefix)
        if not (partitions := await self._log.partitions(topics.events)):
            raise Unreachable(f"the topic {topics.events} does not exist yet; `setpoint serve` creates it")
        return Bus(self._log, topics, partitions, Keyring(self._settings.signing_keys), self._clock)
