"""The `Log` port, made of Kafka's admin client, writer and readers."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

from setpoint_adapters.kafka.admin import Admin
from setpoint_adapters.kafka.brokers import Brokers
from setpoint_adapters.kafka.consumer import KafkaConsumer, KafkaReader
from setpoint_adapters.kafka.producer import KafkaWriter
from setpoint_adapters.settings import Settings
from setpoint_schemas.ports import Consumer, Member, Outgoing, Reader, Topic


class KafkaLog:
    """The log on one Kafka cluster. Each client connects when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self._brokers = Brokers(settings)
        self._session_timeout_s = settings.session_timeout
        self._producer = KafkaWriter(self._brokers)
        self.admin = Admin(self._brokers, settings.replication)

    async def create(self, topics: Sequence[Topic]) -> None:
        await self.admin.create(topics)

    async def partitions(self, topic: str) -> int:
        return await self.admin.partitions(topic)

    async def offsets(self, topic: str, only: Collection[int] | None = None) -> Mapping[int, range]:
        return await self.admin.offsets(topic, only)

    async def send(self, records: Sequence[Outgoing]) -> None:
        if records:
            await self._producer.send(records)

    @asynccontextmanager
    async def read(self, topic: str, offsets: Mapping[int, int]) -> AsyncIterator[Reader]:
        reader = KafkaReader(self._brokers, topic)
        await reader.start()
        try:
            reader.assign(offsets)
            yield reader
        finally:
            await reader.stop()

    @asynccontextmanager
    async def join(self, topic: str, group: str, member: Member) -> AsyncIterator[Consumer]:
        consumer = KafkaConsumer(self._brokers, topic, group, member, self._session_timeout_s)
        await consumer.start()
        try:
            consumer.subscribe()
            yield consumer
        finally:
            await consumer.stop()

    async def aclose(self) -> None:
        await self._producer.close()
        await self.admin.close()
