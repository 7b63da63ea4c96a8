"""Writing to Kafka."""

import asyncio
from collections.abc import Sequence

from aiokafka import AIOKafkaProducer
from aiokafka.errors import ProducerClosed, UnknownTopicOrPartitionError

from setpoint_adapters.kafka.brokers import Brokers, stopped
from setpoint_schemas import Refused
from setpoint_schemas.ports import Outgoing, Unreachable

MAX_BATCH_BYTES = 128 * 1024


class Producer:
    """Replaces its client after a failure, which leaves an idempotent one with sequence numbers that never recover."""

    def __init__(self, brokers: Brokers) -> None:
        self._brokers = brokers
        self._client: _Client | None = None
        self._queueing = asyncio.Lock()  # Calls that overlap reach each partition in the order they were made.

    async def send(self, records: Sequence[Outgoing]) -> None:
        client = None
        receipts: list[asyncio.Future[object]] = []
        try:
            async with self._brokers.call():
                async with self._queueing:
                    client = self._client or await self._connect()
                    await client.check_partitions(records)
                    for each in records:
                        headers = list(each.headers)
                        receipts.append(
                            await client.send(each.topic, each.value, each.key, each.partition, None, headers)
                        )
                for receipt in receipts:
                    await receipt
        except (Refused, Unreachable):
            if client is self._client:
                await self.close()
            raise
        finally:
            for receipt in receipts:
                receipt.cancel()  # On a finished one, this only says that its error needs no log line.

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.abort()

    async def _connect(self) -> "_Client":
        client = _Client(**self._brokers.options(enable_idempotence=True, max_batch_size=MAX_BATCH_BYTES))
        await self._brokers.start(client.start, client.abort)
        self._client = client
        return client


class _Client(AIOKafkaProducer):  # type: ignore[misc]
    async def check_partitions(self, records: Sequence[Outgoing]) -> None:
        """aiokafka asserts on a partition that it has not heard of."""
        for topic, partition in {(each.topic, each.partition or 0) for each in records}:
            if partition not in await self.partitions_for(topic):
                raise UnknownTopicOrPartitionError(f"{topic} has no partition {partition}")

    async def abort(self) -> None:
        """`stop` first waits until all that is queued has been acknowledged, which may be never."""
        self._closed = True
        try:
            await stopped(self._sender.close())  # First: it dies of a KeyError if it retries a batch that has failed.
        finally:
            self._fail_queued()
        await stopped(self.client.close())

    def _fail_queued(self) -> None:
        queue = self._message_accumulator
        # A batch that awaits a retry would raise as it takes itself out of this set.
        queue._pending_batches.update(*queue._batches.values())
        queue.fail_all(ProducerClosed())
