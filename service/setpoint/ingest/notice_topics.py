"""Reads a topic of EC2's events, and publishes `instance.status` for the instances that pools hold."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

import structlog

from setpoint.ingest.records import RecordCounter, group_of, offsets_of, process_each
from setpoint_adapters.bus import Bus
from setpoint_adapters.ec2.notices import InstanceNotice, read_notice
from setpoint_schemas.events import InstanceStatus
from setpoint_schemas.ports import Consumer, Record

InstancePools = Callable[[], Awaitable[Mapping[str, tuple[str, str]]]]  # The pool and node type, by cloud id.

logger = structlog.get_logger()


class NoticeTopic:
    def __init__(self, bus: Bus, topic: str, instance_pools: InstancePools) -> None:
        self._bus = bus
        self._topic = topic
        self._instance_pools = instance_pools
        self._counter = RecordCounter(bus, topic)
        self._unpositioned: set[int] = set()

    async def revoked(self) -> None:
        self._unpositioned = set()

    def assigned(self, partitions: Collection[int]) -> None:
        self._unpositioned = set(partitions)

    async def run(self) -> None:
        """Runs until cancelled, or the log or store fails. An offset is committed once its events are acknowledged."""
        await offsets_of(self._bus, self._topic)
        self._unpositioned = set()
        async with self._bus.log.join(self._topic, group_of(self._bus, self._topic), self) as consumer:
            while True:
                while self._unpositioned:
                    await self._resume(consumer, self._unpositioned.pop())
                if batches := await consumer.poll(0.5):
                    await self._translate([record for batch in batches.values() for record in batch])
                    await consumer.commit({partition: batch[-1].offset + 1 for partition, batch in batches.items()})

    async def _resume(self, consumer: Consumer, partition: int) -> None:
        """Seeks to the group's offset. A new group starts at the end: what was stopped last week may run now."""
        held = (await offsets_of(self._bus, self._topic))[partition]
        committed = await consumer.committed(partition)
        offset = held.stop if committed is None else min(max(committed, held.start), held.stop)
        await consumer.commit({partition: offset})
        consumer.seek(partition, offset)
        logger.info("reading a foreign topic", topic=self._topic, partition=partition, offset=offset)

    async def _translate(self, records: Sequence[Record]) -> None:
        notices: list[InstanceNotice] = []
        failures = process_each(records, lambda data: notices.extend(filter(None, [read_notice(data)])))
        instance_pools = await self._instance_pools() if notices else {}
        # The time is ours: EC2's is cut to seconds and may be before the actuator's last `running`, which would win.
        now = self._bus.clock.now()
        await self._bus.publish(
            InstanceStatus(
                ts=now, id=each.id, pool=held[0], node_type=held[1], cloud_id=each.cloud_id, status=each.status
            )
            for each in notices
            if (held := instance_pools.get(each.cloud_id))
        )
        await self._counter.add(len(records), failures)
