"""`/healthz`, `/readyz` and `/metrics`, for any long-running process."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import prometheus_client
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from setpoint_schemas import Refused

Probe = Callable[[], Sequence[str]]

logger = structlog.get_logger()


def health_app(alive: Probe = tuple, ready: Probe = tuple) -> web.Application:
    """The routes of the probes and the metrics. A probe returns what is wrong, a sentence for each thing."""
    app = web.Application()
    app.add_routes(
        [web.get("/healthz", _probe(alive)), web.get("/readyz", _probe(ready)), web.get("/metrics", _metrics)]
    )
    return app


@asynccontextmanager
async def listening(app: web.Application, address: str) -> AsyncIterator[str]:
    """Serve at `HOST:PORT`, on loopback if the host is left out. Yields the URL: port 0 takes a free one."""
    host, port = parse_address(address)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise Refused(f"cannot listen on {address}: {cause}; choose another address with --http") from None
        url = f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        logger.info("listening", url=url)
        yield url
    finally:
        await runner.cleanup()


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 65_536) or "/" in host:
        raise Refused(f"--http: expected HOST:PORT, such as 127.0.0.1:8080, got {address!r}")
    return host.strip("[]") or "127.0.0.1", int(port)


def _probe(probe: Probe) -> Handler:
    async def answer(request: web.Request) -> web.Response:
        problems = probe()
        return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")

    return answer


async def _metrics(request: web.Request) -> web.Response:
    body = await asyncio.to_thread(prometheus_client.generate_latest)
    return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
