import asyncio

import pytest

from setpoint.client import LoadMiddleware, Refused, Unreachable, queued
from support.virtual_time import run_virtually


class Recorder:
    def __init__(self):
        self.reports, self.down, self.closed = [], False, False

    async def send(self, report):
        if self.down:
            raise Unreachable("Kafka is down")
        self.reports.append(report)

    async def aclose(self):
        self.closed = True

    def last(self):
        return tuple(self.reports[-1][name] for name in ("ongoing", "queued", "requests", "late"))


async def backend(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        return
    with queued():
        await asyncio.sleep(scope.get("wait_s", 0))
    await asyncio.sleep(scope.get("serve_s", 0))
    if scope.get("fails"):
        raise LookupError


def gateway(**options):
    recorder = Recorder()
    app = LoadMiddleware(backend, "chat/llm", producer=recorder, **options)
    return recorder, lambda receive=None, **scope: asyncio.create_task(
        app({"type": "http", "path": "/"} | scope, receive, None)
    )


def virtually(test):
    return lambda: run_virtually(test())


@virtually
async def test_requests_are_waiting_then_served_then_gone_however_they_end():
    recorder, request = gateway()
    failing, cancelled = request(wait_s=1.5, serve_s=1, fails=True), request(wait_s=100)
    request(serve_s=2.5)
    request(path="/healthz/", serve_s=100)
    request(type="websocket", serve_s=100)
    await asyncio.sleep(1.1)
    assert recorder.last() == (1, 2, 3, None)
    await asyncio.sleep(1)
    assert recorder.last() == (2, 1, 3, None)
    cancelled.cancel()
    with pytest.raises(LookupError):
        await failing
    await asyncio.sleep(1)
    assert recorder.last() == (0, 0, 3, None)


async def test_a_request_that_waited_too_long_is_late():
    recorder, request = gateway(max_wait=0, interval=0.25, counts=lambda scope: scope["path"] == "/chat")
    await asyncio.gather(request(path="/chat", wait_s=0.01), request(path="/other", wait_s=0.01))
    await asyncio.sleep(0.3)
    assert recorder.last() == (0, 0, 1, 1)


def test_an_outage_of_kafka_fails_no_request_and_is_logged_once(caplog):
    async def outage():
        recorder, request = gateway()
        recorder.down = True
        await request(serve_s=9.5)
        recorder.down = False
        await asyncio.sleep(1)
        return recorder

    assert run_virtually(outage()).last() == (0, 0, 1, None)
    assert [record.message for record in caplog.records] == [
        "cannot report the load, and will keep trying: Kafka is down"
    ]


@virtually
async def test_an_idle_gateway_reports_zero_and_once_more_as_it_shuts_down():
    async def receive():
        await asyncio.sleep(2.5)
        return {"type": "lifespan.shutdown"}

    recorder, request = gateway()
    await request(receive, type="lifespan")
    await asyncio.sleep(10)
    assert (len(recorder.reports), recorder.last(), recorder.closed) == (4, (0, 0, 0, None), True)


def test_queued_does_no_harm_outside_a_request():
    with queued() as nothing:
        assert nothing is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"deployment": "chat"}, "APP/DEPLOYMENT"), ({"deployment": "a b/c"}, "app: "), ({"interval": 0}, "interval: ")],
)
def test_a_mistake_is_refused_at_once(options, cause):
    with pytest.raises(Refused, match=cause):
        LoadMiddleware(backend, **{"deployment": "chat/llm", "producer": Recorder()} | options)
