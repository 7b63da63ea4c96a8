"""The records of the rejected topic."""

from typing import Annotated, Literal

from msgspec import Struct

from setpoint_schemas.events import Event
from setpoint_schemas.ports import Record
from setpoint_schemas.values import doc

MAX_ORIGINAL_BYTES = 512 * 1024  # In base64 it still fits in one record.
MAX_ERROR_CHARS = 2000

RejectionCause = Literal["malformed", "signature", "misrouted", "refused", "fault"]


class Rejected(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An event that changed nothing, where it was, and why."""

    ts: Annotated[float, doc("When the broker appended it.")]
    topic: str
    partition: int
    offset: int
    cause: Annotated[RejectionCause, doc("A fixed word.")]
    error: Annotated[str, doc("One sentence, which names the field.")]
    owner: Annotated[str | None, doc("Its app or pool, if it could be read.")] = None
    id: Annotated[str | None, doc("Its id, if it could be read.")] = None
    original: Annotated[bytes, doc("Its bytes, in base64: the first 512 KB.")]
    size: Annotated[int, doc("How many bytes it had.")]
    omitted: Annotated[list[int], doc("The offsets of earlier rejections that a rate limit left out.")] = []

    @classmethod
    def of(
        cls, topic: str, record: Record, ts: float, cause: RejectionCause, error: str, event: Event | None = None
    ) -> "Rejected":
        original = record.value or b""
        return cls(
            ts=ts,
            topic=topic,
            partition=record.partition,
            offset=record.offset,
            cause=cause,
            error=error[:MAX_ERROR_CHARS].encode(errors="backslashreplace").decode(),
            owner=event.owner if event else None,
            id=event.id if event else None,
            original=original[:MAX_ORIGINAL_BYTES],
            size=len(original),
        )
