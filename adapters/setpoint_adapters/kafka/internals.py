"""Subclasses of aiokafka's clients. No other module touches a private member of that library.

Each change applies to our own clients alone, so a program that imports Setpoint keeps its own aiokafka as it was.
tests/adapters/kafka/test_internals.py fails when the library changes any code that this module relies on.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.consumer import fetcher
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords, _MemoryRecordsPy

from setpoint_adapters.kafka.brokers import stop_quietly


class AdminClient(AIOKafkaAdminClient):  # type: ignore[misc]
    """An admin client that can ask about a topic without creating it."""

    async def topic_metadata(self, names: Sequence[str]) -> list[dict[str, Any]]:
        """The library's own `describe_topics` has a broker create a missing topic, with the wrong settings."""
        reply = await self._send_request(MetadataRequest(list(names), allow_auto_topic_creation=False))
        return list(reply.to_object()["topics"])


class ProducerClient(AIOKafkaProducer):  # type: ignore[misc]
    """A producer that can be discarded while the brokers are down."""

    async def abort(self) -> None:
        """Fail all queued records and disconnect. `stop` would first wait for acknowledgements that may never come."""
        self._closed = True
        try:
            # The sender closes first, because it dies of a KeyError if it retries a batch that has failed.
            await stop_quietly(self._sender.close())
        finally:
            queue = self._message_accumulator
            # A batch that awaits a retry would raise as it takes itself out of this set.
            queue._pending_batches.update(*queue._batches.values())
            queue.fail_all(errors.ProducerClosed())
        await stop_quietly(self.client.close())


class ConsumerClient(AIOKafkaConsumer):  # type: ignore[misc]
    """A consumer that survives errors in its background tasks, and reads records with any header name."""

    async def start(self) -> None:
        await super().start()
        self._fetcher._proc_fetch_request = _with_tolerant_parser(self._fetcher._proc_fetch_request)

    async def abort(self) -> None:
        """Stop. If `stop` times out it leaves tasks and connections behind, so those are closed too."""
        await stop_quietly(self.stop())
        await stop_quietly(self._fetcher.close())
        await stop_quietly(self._client.close())

    def set_fetch_thresholds(self, min_bytes: int, max_wait_ms: int) -> None:
        """Change `fetch_min_bytes` and `fetch_max_wait_ms`, which the library takes only at construction."""
        self._fetcher._fetch_min_bytes, self._fetcher._fetch_max_wait_ms = min_bytes, max_wait_ms

    def request_rejoin(self) -> None:
        """Ask for a rebalance. The public way, to subscribe anew, ends the coordinator's task if a broker is down."""
        self._coordinator.request_rejoin()

    def restart_fetcher(self) -> Exception | None:
        """If an error has ended the fetching task, which is otherwise for good, restart it and return the error."""
        if not (ended := self._fetcher._fetch_task).done():
            return None
        self._fetcher._pending_tasks -= {task for task in self._fetcher._pending_tasks if task.done()}
        self._fetcher._fetch_task = asyncio.create_task(self._fetcher._fetch_requests_routine())
        return _error_of(ended)

    def restart_coordinator(self) -> Exception | None:
        """The same as `restart_fetcher`, for the task that keeps a group's membership."""
        if not (ended := self._coordinator._coordination_task).done():
            return None
        self.request_rejoin()
        self._coordinator._coordination_task = asyncio.create_task(self._coordinator._coordination_routine())
        return _error_of(ended)


def _error_of(ended: asyncio.Task[None]) -> Exception:
    cause = None if ended.cancelled() else ended.exception()
    return cause if isinstance(cause, Exception) else errors.KafkaError("one of the client's tasks has ended")


def _with_tolerant_parser(method: MethodType) -> Callable[..., Awaitable[bool]]:
    """A copy of one fetcher's method, which parses with the classes below.

    Brokers accept header names that are not UTF-8, and aiokafka raises on them at every fetch, so one such record
    would stop its partition for good. The library has no hook for its parser: the method finds it among the globals
    of its module. The copy runs the same code with globals of its own.
    """
    names = vars(fetcher) | {"MemoryRecords": _FastParser, "PartitionRecords": _TolerantRecords}
    return MethodType(FunctionType(method.__func__.__code__, names), method.__self__)


class _FastParser:
    """The compiled parser, which does not give its bytes back."""

    def __init__(self, data: bytes) -> None:
        self.data, parser = data, MemoryRecords(data)
        self.has_next, self.next_batch, self.size_in_bytes = parser.has_next, parser.next_batch, parser.size_in_bytes


class _TolerantRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    _records: Any

    def _unpack_records(self) -> Iterator[ConsumerRecord]:
        try:
            yield from super()._unpack_records()
        except UnicodeDecodeError:
            self._records, unread = _SlowParser(self._records.data), self.next_fetch_offset
            yield from (record for record in super()._unpack_records() if record.offset >= unread)


class _SlowParser(_MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> "_SlowBatch":
        batch = _SlowBatch(self._next_slice)
        self._cache_next()
        return batch


class _SlowBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    _buffer: bytearray

    def __iter__(self) -> Any:
        records = super().__iter__()  # This call decompresses the buffer.
        self._buffer = _LenientBytes(self._buffer)
        return records


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _LenientBytes(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
