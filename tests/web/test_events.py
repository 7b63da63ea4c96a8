"""`POST /api/events`, as a gateway meets it."""

import gzip
import io
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest

from setpoint.web import EventsApi, mount_console
from setpoint.web.events import BURST_S, EVENTS_PER_S, MAX_BODY_BYTES, MAX_EVENTS
from setpoint_adapters.bus import Bus, read_to_end
from setpoint_adapters.clock import SystemClock
from setpoint_adapters.memory import MemoryLog, MemoryStore
from setpoint_adapters.secret import Secret
from setpoint_adapters.telemetry.health import health_app, listening
from setpoint_schemas import decode_event
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics

NOW = 1_800_000_000.0
METRIC = {"app": "chat", "deployment": "llm", "source": "edge", "ongoing": 3}
LINE = json.dumps(METRIC)


@pytest.fixture
async def bus():
    stopped = SimpleNamespace(now=lambda: NOW, monotonic=lambda: 100.0)
    return await Bus.open(MemoryLog(SystemClock()), Topics(), Keyring(), stopped, partitions=1)


@asynccontextmanager
async def client(events, token=None):
    mount_console(app := health_app(), MemoryStore(), SystemClock(), token, events)
    async with listening(app, "127.0.0.1:0") as url, aiohttp.ClientSession(url) as session:

        async def post(body, **headers):
            data = io.BytesIO(body.encode() if isinstance(body, str) else body)
            async with session.post("/api/events", data=data, headers=headers) as response:
                return response.status, await response.json()

        yield post


async def published(bus):
    return [decode_event(record.value) async for record in read_to_end(bus.log, bus.topics.events)]


ACCEPTED = {
    "one line": (LINE, 1),
    "indented": (json.dumps(METRIC | {"type": "metric", "ts": NOW}, indent=2), 1),
    "lines from Windows": (f"\ufeff{LINE}\r\n\r\n{LINE}\r\n", 2),
}


@pytest.mark.parametrize(("body", "count"), ACCEPTED.values(), ids=ACCEPTED)
async def test_metrics_reach_the_log_and_the_time_may_be_left_out(bus, body, count):
    async with client(EventsApi(bus)) as post:
        assert await post(body) == (202, {"accepted": count})
    assert [(each.app, each.ongoing, each.ts) for each in await published(bus)] == [("chat", 3, NOW)] * count


GZIP = {"Content-Encoding": "gzip"}
REFUSED = {
    "nothing": ("", {}, 400, "the body is empty"),
    "a bad line among good ones": (f"{LINE}\n{json.dumps(METRIC | {'ongoing': -1})}", {}, 400, "line 2: ongoing"),
    "an array": (f"[{LINE}]", {}, 400, "expected one JSON object"),
    "not JSON": ("ongoing=3", {}, 400, "not valid JSON"),
    "deep nesting": ("[" * 100_000, {}, 400, "line 1"),
    "another event": ('{"type": "delete", "app": "chat"}', {}, 400, "only a metric"),
    "too many": (f"{LINE}\n" * (MAX_EVENTS + 1), {}, 400, f"the limit is {MAX_EVENTS}"),
    "too large": (" " * (MAX_BODY_BYTES + 1), {}, 413, "1024 KB"),
    "too large once unpacked": (gzip.compress(bytes(3 * MAX_BODY_BYTES)), GZIP, 413, "1024 KB"),
    "from a web page": (LINE, {"Origin": "https://example.com"}, 403, "web page"),
    "under a web site's name": (LINE, {"Host": "example.com"}, 403, "use localhost"),
}


@pytest.mark.parametrize(("body", "headers", "status", "cause"), REFUSED.values(), ids=REFUSED)
async def test_a_bad_request_is_refused_whole_with_the_cause(bus, body, headers, status, cause):
    async with client(EventsApi(bus)) as post:
        got, answer = await post(body, **headers)
    assert (got, cause in answer["error"]) == (status, True), answer
    assert await published(bus) == []


async def test_the_token_guards_it(bus):
    async with client(EventsApi(bus), Secret("secret")) as post:
        assert (await post(LINE))[0] == 401
        assert (await post(LINE, Authorization="Bearer secret"))[0] == 202
    assert len(await published(bus)) == 1


async def test_a_flood_is_cut_off_until_time_has_passed(bus):
    most, allowed = f"{LINE}\n" * MAX_EVENTS, int(BURST_S * EVENTS_PER_S / MAX_EVENTS)
    async with client(EventsApi(bus)) as post:
        assert [(await post(most))[0] for _ in range(allowed + 1)] == [202] * allowed + [429]
        bus.clock.monotonic = lambda: 101.0
        assert (await post(most))[0] == 202


@pytest.mark.parametrize(("events", "status", "cause"), [(None, 404, "--http-events"), (EventsApi(), 503, "Kafka")])
async def test_it_says_when_it_is_off_or_not_connected(events, status, cause):
    async with client(events) as post:
        got, answer = await post(LINE)
    assert (got, cause in answer["error"]) == (status, True)
