"""Writing to Kafka."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Sequence

from aiokafka import TopicPartition
from aiokafka.errors import KafkaConnectionError, UnknownTopicOrPartitionError

from setpoint_adapters.kafka.brokers import NO_LEADER, Brokers, Offline
from setpoint_adapters.kafka.internals import ProducerClient
from setpoint_schemas import Refused
from setpoint_schemas.ports import Outgoing, Unreachable
from setpoint_schemas.topics import partition_of

MAX_BATCH_BYTES = 128 * 1024


class KafkaWriter:
    """Writes records in order, and waits for their acknowledgements. A partition that is stuck holds up no other.

    A failed write leaves an idempotent producer with sequence numbers that never recover, so later calls get a new
    client. The old one is discarded once the calls that are using it have ended.
    """

    def __init__(self, brokers: Brokers) -> None:
        self._brokers = brokers
        self._client: ProducerClient | None = None
        self._calls: Counter[ProducerClient] = Counter()
        self._connecting = asyncio.Lock()
        # Calls that overlap reach each partition in the order in which they were made.
        self._turns: defaultdict[str | TopicPartition, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send(self, records: Sequence[Outgoing]) -> None:
        by_topic: dict[str, list[Outgoing]] = {}
        for record in records:
            by_topic.setdefault(record.topic, []).append(record)
        async with self._brokers.call(), self._connecting:
            client = self._client or await self._connect()
        self._calls[client] += 1
        try:
            await _all([self._send_to_topic(client, topic, own) for topic, own in by_topic.items()])
        except (Refused, Unreachable) as error:
            if client is self._client and not isinstance(error, Offline):
                self._client = None
            raise
        finally:
            self._calls[client] -= 1
            if not self._calls[client]:
                del self._calls[client]
                if client is not self._client:
                    await client.abort()

    async def close(self) -> None:
        client, self._client = self._client, None
        if client and client not in self._calls:
            await client.abort()

    async def _connect(self) -> ProducerClient:
        client = ProducerClient(**self._brokers.options(enable_idempotence=True, max_batch_size=MAX_BATCH_BYTES))
        await self._brokers.start(client.start, client.abort)
        self._client = client
        return client

    async def _send_to_topic(self, client: ProducerClient, topic: str, records: Sequence[Outgoing]) -> None:
        async with self._brokers.call(f"writing to {topic}"), self._turns[topic]:
            count = len(await client.partitions_for(topic))
        by_partition: dict[int, list[Outgoing]] = {}
        for record in records:
            partition = partition_of(record.key or b"", count) if record.partition is None else record.partition
            by_partition.setdefault(partition, []).append(record)
        await _all([self._append(client, TopicPartition(topic, at), own) for at, own in by_partition.items()])

    async def _append(self, client: ProducerClient, place: TopicPartition, records: Sequence[Outgoing]) -> None:
        topic, partition = place
        acks: list[asyncio.Future[object]] = []
        try:
            async with self._brokers.call(f"writing to partition {partition} of {topic}"):
                async with self._turns[place]:
                    await self._check_leader(client, place)
                    for each in records:
                        acks.append(await client.send(topic, each.value, each.key, partition, None, list(each.headers)))
                for ack in acks:
                    await ack
        finally:
            for ack in acks:
                ack.cancel()  # On a finished one, this only says that its error needs no log line.

    async def _check_leader(self, client: ProducerClient, place: TopicPartition) -> None:
        """Raise for a partition that is offline or unknown. aiokafka would wait, or fail an assertion."""
        leader_of = client.client.cluster.leader_for_partition
        if leader_of(place) in (None, NO_LEADER) and not await client.client.force_metadata_update():
            raise KafkaConnectionError("no broker answers")
        if leader_of(place) is None:
            raise UnknownTopicOrPartitionError(f"{place.topic} has no partition {place.partition}")
        if leader_of(place) == NO_LEADER:
            raise self._brokers.no_leader(*place)


async def _all(writes: Sequence[Awaitable[None]]) -> None:
    """Let every write end, and only then raise the first failure."""
    if len(writes) == 1:
        await writes[0]
        return
    for outcome in await asyncio.gather(*writes, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
