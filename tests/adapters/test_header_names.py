"""A header's name is any bytes to a broker, and to producers built on librdkafka."""

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.producer import message_accumulator
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from setpoint_adapters.bus import read_to_end
from setpoint_adapters.settings import Settings
from setpoint_adapters.wiring import open_log
from setpoint_schemas.ports import Topic


class Latin1Builder(_DefaultRecordBatchBuilderPy):
    def build(self):
        self._buffer = self._buffer.replace(b"cafe", "café".encode("latin-1"))
        return super().build()


@pytest.mark.parametrize("compression", [None, "gzip"])
async def test_a_name_that_is_not_utf_8_costs_no_record(kafka, prefix, monkeypatch, compression):
    monkeypatch.setattr(message_accumulator, "DefaultRecordBatchBuilder", Latin1Builder)
    batches = [["a", "b"], ["c", "cafe", "d"], ["e"]]
    async with open_log(Settings(kafka=kafka.address)) as log:
        await log.create([Topic(name=prefix, partitions=1)])
        async with AIOKafkaProducer(bootstrap_servers=kafka.address, compression_type=compression) as producer:
            for names in batches:
                batch = producer.create_batch()
                for name in names:
                    batch.append(timestamp=None, key=None, value=b"x" * 100, headers=[(name, b"1")])
                await (await producer.send_batch(batch, prefix, partition=0))
        found = [(record.headers[0][0], record.value) async for record in read_to_end(log, prefix)]
    assert found == [(name, b"x" * 100) for name in ("a", "b", "c", "caf\ufffd", "d", "e")]
