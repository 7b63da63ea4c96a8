"""Writing to Kafka."""

import asyncio
from collections.abc import Sequence

from aiokafka.errors import UnknownTopicOrPartitionError

from setpoint_adapters.kafka.brokers import Brokers
from setpoint_adapters.kafka.internals import ProducerClient
from setpoint_schemas import Refused
from setpoint_schemas.ports import Outgoing, Unreachable

MAX_BATCH_BYTES = 128 * 1024


class KafkaWriter:
    """Writes records in order, and waits for their acknowledgements.

    It replaces its client after a failure, which leaves an idempotent producer with sequence numbers that never
    recover.
    """

    def __init__(self, brokers: Brokers) -> None:
        self._brokers = brokers
        self._client: ProducerClient | None = None
        self._queueing = asyncio.Lock()  # Calls that overlap reach each partition in the order they were made.

    async def send(self, records: Sequence[Outgoing]) -> None:
        client = None
        acks: list[asyncio.Future[object]] = []
        try:
            async with self._brokers.call():
                async with self._queueing:
                    client = self._client or await self._connect()
                    await _check_partitions(client, records)
                    for each in records:
                        headers = list(each.headers)
                        acks.append(await client.send(each.topic, each.value, each.key, each.partition, None, headers))
                for ack in acks:
                    await ack
        except (Refused, Unreachable):
            if client is self._client:
                await self.close()
            raise
        finally:
            for ack in acks:
                ack.cancel()  # On a finished one, this only says that its error needs no log line.

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.abort()

    async def _connect(self) -> ProducerClient:
        client = ProducerClient(**self._brokers.options(enable_idempotence=True, max_batch_size=MAX_BATCH_BYTES))
        await self._brokers.start(client.start, client.abort)
        self._client = client
        return client


async def _check_partitions(client: ProducerClient, records: Sequence[Outgoing]) -> None:
    """Raise a proper error for an unknown partition, on which aiokafka would fail an assertion."""
    for topic, partition in {(each.topic, each.partition or 0) for each in records}:
        if partition not in await client.partitions_for(topic):
            raise UnknownTopicOrPartitionError(f"{topic} has no partition {partition}")
