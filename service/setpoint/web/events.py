"""`POST /api/events`: metrics over HTTP, for a producer that has no Kafka client."""

import asyncio
from contextlib import suppress
from math import ceil

from aiohttp import web

from setpoint.web.api import failure
from setpoint_adapters.bus import Bus
from setpoint_schemas import Refused
from setpoint_schemas.codec import convert_event, decode_event, decode_json
from setpoint_schemas.errors import shown
from setpoint_schemas.events import Event, Metric
from setpoint_schemas.ports import Unreachable

MAX_BODY_BYTES = 1024 * 1024  # This is aiohttp's own limit, which also holds for a body that is compressed.
MAX_EVENTS = 2000
EVENTS_PER_S = 2000
BURST_S = 5.0
TIMEOUT_S = 10.0


class EventsApi:
    """Publishes all the metrics of a request, or none. The process sets `bus` once it has connected."""

    def __init__(self, bus: Bus | None = None) -> None:
        self.bus = bus
        self._busy_until = 0.0  # When the events accepted so far would have ended, had they come at the rate limit.

    async def receive(self, request: web.Request) -> web.Response:
        if "Origin" in request.headers:  # Any web site can have its visitor's browser post to loopback.
            return failure(403, "a web page may not send events; send no Origin header")
        if (bus := self.bus) is None:
            return failure(503, "it is waiting for Kafka")
        try:
            async with asyncio.timeout(TIMEOUT_S):
                documents = _documents(await request.read())
                if wait_s := self._take_turn(len(documents), bus.clock.monotonic()):
                    refusal = failure(429, f"the limit is {EVENTS_PER_S} events a second")
                    refusal.headers["Retry-After"] = str(ceil(wait_s))
                    return refusal
                now = bus.clock.now()
                await bus.publish([_metric(number, text, now) for number, text in documents])
        except web.HTTPRequestEntityTooLarge:
            return failure(413, f"the body is over the limit of {MAX_BODY_BYTES // 1024} KB")
        except web.RequestPayloadError:
            return failure(400, "the body does not match its Content-Encoding or its length")
        except Refused as error:
            return failure(400, str(error))
        except Unreachable as error:
            return failure(503, str(error))
        except TimeoutError:
            return failure(503, f"the events were not read and stored within {TIMEOUT_S:g}s")
        return web.json_response({"accepted": len(documents)}, status=202)

    def _take_turn(self, events: int, now: float) -> float:
        """Counts events against the rate limit and returns 0, or returns how long they must wait."""
        busy_until = max(self._busy_until, now) + events / EVENTS_PER_S
        if (wait_s := busy_until - now - BURST_S) > 0:
            return wait_s
        self._busy_until = busy_until
        return 0.0


async def turned_off(request: web.Request) -> web.Response:
    return failure(404, "this process takes no events over HTTP; start it with --http-events")


def _documents(body: bytes) -> list[tuple[int, bytes]]:
    """Splits a body into JSON documents, each with its line's number. A single document may span lines."""
    lines = [(number, line) for number, line in enumerate(body.splitlines(), start=1) if line.strip()]
    if not lines:
        raise Refused("the body is empty; send one metric as JSON, or JSON Lines of them")
    try:
        decode_json(lines[0][1])
    except Refused:
        return [(lines[0][0], body)]
    if len(lines) > MAX_EVENTS:
        raise Refused(f"the body has {len(lines)} events, and the limit is {MAX_EVENTS}")
    return lines


def _metric(number: int, text: bytes, now: float) -> Event:
    with suppress(Refused):  # A complete metric is read several times as fast this way.
        if type(event := decode_event(text)) is Metric:
            return event
    try:
        written = decode_json(text)
        if not isinstance(written, dict):
            raise Refused(f"expected one JSON object, or one on each line, got {shown(written)}")
        if written.get("type", "metric") != "metric":
            raise Refused(f"type: only a metric may be sent over HTTP, got {shown(written['type'])}")
        return convert_event({"type": "metric", "ts": now, **written})
    except Refused as error:
        raise Refused(f"line {number}: {error}") from None
