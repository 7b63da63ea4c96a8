"""Runs a reader for each foreign topic, beside a worker. No failure of theirs stops the worker."""

import asyncio
from collections import defaultdict

from setpoint.ingest.metric_topics import MetricTopic
from setpoint.ingest.notice_topics import NoticeTopic
from setpoint.ingest.specs import Specs
from setpoint.storage.reader import StateReader
from setpoint_adapters.bus import Bus
from setpoint_adapters.metric_formats.settings import Route
from setpoint_adapters.retry import retry_forever
from setpoint_adapters.settings import Settings
from setpoint_schemas.pool_status import PoolStatus
from setpoint_schemas.ports import Store


async def translate_topics(settings: Settings, bus: Bus, store: Store) -> None:
    """Runs until cancelled, or returns at once if there are no routes."""
    by_topic: dict[str, list[Route]] = defaultdict(list)
    for route in settings.ingest:
        by_topic[route.topic].append(route)
    if not by_topic:
        return
    specs, state = Specs(bus), StateReader(store, bus.partitions)

    async def instance_pools() -> dict[str, tuple[str, str]]:
        statuses = [await state.status(name) for name, accepted in (await bus.specs()).items() if accepted.pool]
        return {
            cloud_id: (status.pool, node_type)
            for status in statuses
            if isinstance(status, PoolStatus)
            for cloud_id, node_type in status.cloud_ids.items()
        }

    readers = [
        NoticeTopic(bus, topic, instance_pools)
        if own[0].format == "ec2"
        else MetricTopic(bus, specs, own, settings.mappings)
        for topic, own in by_topic.items()
    ]
    async with asyncio.TaskGroup() as group:
        for work in (specs.follow, *(reader.run for reader in readers)):
            group.create_task(retry_forever(work, bus.clock, errors=(Exception,)))
