"""Fetches pages of metrics and the replies to queries, within limits of time and size."""

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus

import aiohttp
import msgspec
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse

from setpoint_adapters.secret import Secret
from setpoint_schemas import Refused

MAX_PAGE_BYTES = 8 * 1024 * 1024


class ScrapeClient:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def fetch(
        self,
        url: str,
        token: Secret | None = None,
        form: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        """Gets a page, or posts a `form`. Raises `Refused`, with the cause."""
        sent = dict(headers or {}) | ({"Authorization": f"Bearer {token.latest()}"} if token else {})
        try:
            async with self._session.request(
                "POST" if form else "GET", url, data=form, headers=sent, max_redirects=3, middlewares=[_SameOrigin()]
            ) as reply:
                page = bytearray()
                async for chunk in reply.content.iter_any():
                    page += chunk
                    if len(page) > MAX_PAGE_BYTES:
                        raise Refused(f"the page is over the limit of {MAX_PAGE_BYTES >> 20} MB")
                if reply.status != HTTPStatus.OK:
                    raise Refused(f"it answered with status {reply.status}{_stated_error(page)}")
                return bytes(page)
        except TimeoutError:
            raise Refused(f"no whole answer within {self._session.timeout.total:g}s") from None
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise Refused(f"{type(error).__name__}: {str(error)[:300]}") from None


class _Failure(msgspec.Struct):
    error: str


def _stated_error(body: bytearray) -> str:
    """The cause that a server gives in JSON, as Prometheus does for a query that it cannot parse."""
    try:
        return f": {msgspec.json.decode(body, type=_Failure).error[:300]}"
    except (ValueError, RecursionError):
        return ""


class _SameOrigin:
    """Servers redirect `/metrics` to `/metrics/`. But no Pod may send the scraper to another address."""

    def __init__(self) -> None:
        self._origin: object = None

    async def __call__(self, request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        self._origin = self._origin or request.url.origin()
        if request.url.origin() != self._origin:
            raise Refused("it redirects to another address")
        return await send(request)


@asynccontextmanager
async def open_scrape_client(timeout_s: float, tls: ssl.SSLContext | bool = True) -> AsyncIterator[ScrapeClient]:
    async with aiohttp.ClientSession(
        # No shared limit, or dead targets would use up the time of live ones. Each target has one scrape at a time.
        connector=aiohttp.TCPConnector(limit=0, ssl=tls),
        timeout=aiohttp.ClientTimeout(total=timeout_s),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Accept": "text/plain;version=0.0.4,*/*;q=0.1", "User-Agent": "setpoint"},
    ) as session:
        yield ScrapeClient(session)
