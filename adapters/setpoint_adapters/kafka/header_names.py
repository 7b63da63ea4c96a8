"""Reads records whose header names are not UTF-8.

Brokers take them, and aiokafka raises on them at every fetch. One such record would stop its partition for good.
"""

from collections.abc import Iterator
from typing import Any

from aiokafka import ConsumerRecord
from aiokafka.consumer import fetcher
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords, _MemoryRecordsPy


def tolerate_any_header_name() -> None:
    """For the whole process, because aiokafka offers no hook."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Fetched, _Unpacked


class _Fetched:
    """The compiled parser, which does not give its bytes back."""

    def __init__(self, data: bytes) -> None:
        self.data, parser = data, MemoryRecords(data)
        self.has_next, self.next_batch, self.size_in_bytes = parser.has_next, parser.next_batch, parser.size_in_bytes


class _Unpacked(fetcher.PartitionRecords):  # type: ignore[misc]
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
        records = super().__iter__()  # It decompresses.
        self._buffer = _AnyText(self._buffer)
        return records


class _AnyText(bytearray):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _AnyText(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
