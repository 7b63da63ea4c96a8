"""Creating and inspecting topics."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import structlog
from aiokafka import TopicPartition, errors
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from msgspec import Struct

from setpoint_adapters.kafka.brokers import NO_LEADER, Brokers, stop_quietly
from setpoint_adapters.kafka.internals import AdminClient, ConsumerClient
from setpoint_schemas import Refused
from setpoint_schemas.ports import Finding, Topic

DEFAULT_REPLICATION = 3
MIN_IN_SYNC = 2
COMPACT_AFTER_MS = 3_600_000
SEGMENT_MS = 3_600_000  # Only closed segments are compacted, and by default one stays open for a week.

logger = structlog.get_logger()

# Managed services keep some settings to themselves, so each attempt to create a topic leaves out more of those.
_LEFT_TO_THE_BROKER = ((), ("min.insync.replicas",), ("min.insync.replicas", "segment.ms"))
_REFUSED_SETTINGS = (errors.InvalidConfigurationError, errors.InvalidRequestError, errors.PolicyViolationError)

_CONSEQUENCES = {
    "message.timestamp.type": "a producer's clock would move Setpoint's",
    "cleanup.policy": "records would be lost",
}


class TopicState(Struct, frozen=True, kw_only=True):
    partitions: int
    replication: int
    configs: dict[str, str | None]
    offline: Sequence[int] = ()  # The partitions that have no leader.


class Admin:
    """Creates and describes topics.

    It connects at its first call, and again after a failure, when all the brokers that it knew may have moved.
    """

    def __init__(self, brokers: Brokers, replication: int | None) -> None:
        self._brokers = brokers
        self._replication = replication
        self._clients: tuple[_Client, ConsumerClient] | None = None
        self._connecting = asyncio.Lock()

    async def create(self, topics: Sequence[Topic]) -> None:
        names = [topic.name for topic in topics]
        client, _ = await self._connected()
        async with self._brokers.call():
            existing = await client.layouts(names)
            if missing := [topic for topic in topics if topic.name not in existing]:
                await self._create(client, missing)
        found = await self.describe(names, wait=True)
        for topic in topics:
            for finding in misconfigurations(topic, found[topic.name]):
                raise Refused(f"{finding.subject}: {finding.text}; run {finding.remedy}")

    async def describe(self, names: Sequence[str], *, wait: bool = False) -> dict[str, TopicState]:
        """The state of those topics that exist. With `wait`, it waits for all: a new topic takes a moment to appear."""
        client, _ = await self._connected()
        async with self._brokers.call():
            while True:
                layouts = await client.layouts(names)
                configs = await client.configs(list(layouts))
                if len(configs) == len(names) or not wait:
                    break
                await asyncio.sleep(0.05)
        return {
            name: TopicState(
                partitions=len(layouts[name]),
                replication=len(layouts[name][0]["replicas"]),
                configs=own,
                offline=_offline(layouts[name]),
            )
            for name, own in configs.items()
        }

    async def partitions(self, topic: str) -> int:
        client, _ = await self._connected()
        async with self._brokers.call():
            return len((await client.layouts([topic])).get(topic, ()))

    async def offsets(self, topic: str, only: Collection[int] | None) -> Mapping[int, range]:
        client, consumer = await self._connected()
        async with self._brokers.call():
            layout = (await client.layouts([topic])).get(topic, [])
            layout = [each for each in layout if only is None or each["partition"] in only]
            for offline in _offline(layout):
                raise self._brokers.no_leader(topic, offline)
            partitions = sorted(TopicPartition(topic, each["partition"]) for each in layout)
            first, end = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
        return {each.partition: range(first[each], end[each]) for each in partitions}

    async def members(self, group: str) -> int:
        client, _ = await self._connected()
        async with self._brokers.call():
            [reply] = await client.describe_consumer_groups([group])
            [described] = reply.to_object()["groups"]
            _check(described["error_code"], group, errors.GroupIdNotFound)
        return len(described["members"])

    async def close(self) -> None:
        clients, self._clients = self._clients, None
        if clients:
            await stop_quietly(clients[0].close())
            await stop_quietly(clients[1].stop())

    async def _create(self, client: "_Client", topics: Sequence[Topic]) -> None:
        replication = self._replication or min(DEFAULT_REPLICATION, len((await client.describe_cluster())["brokers"]))
        for left_out in _LEFT_TO_THE_BROKER:
            new = [
                NewTopic(each.name, each.partitions, replication, None, _configs(each, replication, left_out))
                for each in topics
            ]
            refusals = await client.try_create(new)
            if not (topics := [each for each in topics if each.name in refusals]):
                return
            logger.warning("the broker refused a topic's settings", cause=refusals[topics[0].name], left_out=left_out)
        needed = _configs(topics[0], replication, _LEFT_TO_THE_BROKER[-1])
        raise Refused(
            f"{self._brokers.name} refused to create {topics[0].name}: {refusals[topics[0].name]}; create it by hand,"
            f" with {topics[0].partitions} partitions and {', '.join(map('='.join, needed.items()))}"
        )

    async def _connected(self) -> tuple["_Client", ConsumerClient]:
        async with self._connecting:
            if self._clients and self._clients[0].failed:
                await self.close()
            if not self._clients:
                client, consumer = _Client(**self._brokers.options()), ConsumerClient(**self._brokers.options())

                async def stop() -> None:
                    await asyncio.gather(client.close(), consumer.stop())

                await self._brokers.start(client.start, stop)
                await self._brokers.start(consumer.start, stop)
                self._clients = client, consumer
            return self._clients


def misconfigurations(topic: Topic, state: TopicState) -> list[Finding]:
    """The settings of an existing topic that differ from those that Setpoint needs."""
    return [
        Finding(
            topic.name,
            "error",
            f"{name} is {state.configs.get(name)} and must be {value}, or {_CONSEQUENCES[name]}",
            f"kafka-configs.sh --bootstrap-server BROKER --alter --topic {topic.name} --add-config {name}={value}",
        )
        for name, value in _required(topic).items()
        if state.configs.get(name) != value
    ]


def _offline(layout: list[dict[str, Any]]) -> list[int]:
    return sorted(each["partition"] for each in layout if each["leader"] == NO_LEADER)


def _required(topic: Topic) -> dict[str, str]:
    required = {"cleanup.policy": "compact" if topic.compacted else "delete"}
    if topic.append_time:
        required["message.timestamp.type"] = "LogAppendTime"
    return required


def _configs(topic: Topic, replication: int, left_out: Collection[str]) -> dict[str, str]:
    configs = _required(topic) | {"min.insync.replicas": str(MIN_IN_SYNC if replication > MIN_IN_SYNC else 1)}
    if topic.compacted:
        configs |= {"segment.ms": str(SEGMENT_MS), "min.compaction.lag.ms": str(COMPACT_AFTER_MS)}
    return {name: value for name, value in configs.items() if name not in left_out}


def _check(code: int, subject: str, *harmless: type) -> bool:
    """Whether a reply's code is that of success. Raises unless it is one of `harmless`."""
    if code and (error := errors.for_code(code)) not in harmless:
        raise error(subject)
    return not code


class _Client(AdminClient):
    failed = False

    async def layouts(self, names: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
        """The partitions of each of these topics that exists."""
        try:
            topics = await self.topic_metadata(names)
        except errors.KafkaError:
            self.failed = True
            raise
        return {
            each["topic"]: each["partitions"]
            for each in topics
            if _check(each["error_code"], each["topic"], errors.UnknownTopicOrPartitionError)
        }

    async def try_create(self, topics: Sequence[NewTopic]) -> dict[str, str]:
        """Creates topics. Returns the broker's words for each one whose settings it refused."""
        refusals = {}
        for name, code, *message in (await self.create_topics(topics)).topic_errors:
            words = "".join(filter(None, message))
            if errors.for_code(code) in _REFUSED_SETTINGS:
                refusals[name] = words.rstrip(".") or errors.for_code(code).message
            else:
                _check(code, f"creating {name}: {words}", errors.TopicAlreadyExistsError)
        return refusals

    async def configs(self, names: Sequence[str]) -> dict[str, dict[str, str | None]]:
        replies = await self.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in names])
        return {
            name: {entry[0]: entry[1] for entry in entries}
            for reply in replies
            for code, _, _, name, entries in reply.resources
            if _check(code, f"DescribeConfigs on {name}", errors.UnknownTopicOrPartitionError)
        }
