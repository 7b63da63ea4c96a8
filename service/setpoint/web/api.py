"""The JSON routes."""

from collections.abc import Sequence
from typing import Annotated

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Meta, Struct

from setpoint.console.overview import STATES, Row, State, search
from setpoint.console.queries import NotFound, StatusQueries
from setpoint_schemas import Refused, encode
from setpoint_schemas.convert import convert
from setpoint_schemas.ports import Unreachable

MAX_PAGE = 1000


class Query(Struct, frozen=True):
    q: Annotated[str, Meta(max_length=200)] = ""
    state: State | None = None
    without: State | None = None
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 50


class BadQuery(Refused):
    """The request is at fault, and not the store."""


class Api:
    def __init__(self, queries: StatusQueries) -> None:
        self._queries = queries

    def add_to(self, app: web.Application) -> None:
        routes = {
            "/fleet": self._overview,
            "/attention": self._attention,
            "/deployments": self._deployments,
            "/pools": self._pools,
            "/status/{name}": self._status,
            "/explain/{name:.+}": self._explain,
            "/trend/{app}/{deployment}": self._trend,
        }
        app.add_routes(web.get(path, _failing_as_json(answer)) for path, answer in routes.items())

    async def _overview(self, request: web.Request) -> web.Response:
        overview = await self._queries.overview()
        return _response({field: getattr(overview, field) for field in ("now", "warning", "incidents", "totals")})

    async def _attention(self, request: web.Request) -> web.Response:
        return _page(_query(request), (await self._queries.overview()).attention)

    async def _deployments(self, request: web.Request) -> web.Response:
        return _page(_query(request), (await self._queries.overview()).deployments)

    async def _pools(self, request: web.Request) -> web.Response:
        return _page(_query(request), (await self._queries.overview()).pools)

    async def _status(self, request: web.Request) -> web.Response:
        document, warning = await self._queries.status(request.match_info["name"])
        response = _response(document)
        if warning:  # Not in the body, which is the same document wherever it is read.
            response.headers["Setpoint-Warning"] = warning
        return response

    async def _explain(self, request: web.Request) -> web.Response:
        return _response(await self._queries.explain(request.match_info["name"]))

    async def _trend(self, request: web.Request) -> web.Response:
        return _response(await self._queries.trend(request.match_info["app"], request.match_info["deployment"]))


def failure(status: int, error: str) -> web.Response:
    return _response({"error": error}, status)


def _failing_as_json(answer: Handler) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await answer(request)
        except BadQuery as error:
            return failure(400, str(error))
        except NotFound as error:
            return failure(404, str(error))
        except (Refused, Unreachable) as error:
            return failure(503, str(error))

    return handle


def _response(document: object, status: int = 200) -> web.Response:
    headers = {"Cache-Control": "no-store"}
    return web.Response(body=encode(document), status=status, content_type="application/json", headers=headers)


def _query(request: web.Request) -> Query:
    try:
        return convert({name: value for name, value in request.query.items() if value}, Query)
    except Refused as error:
        raise BadQuery(str(error)) from None


def _page(query: Query, rows: Sequence[Row]) -> web.Response:
    states = {query.state} if query.state else set(STATES)
    return _response(search(rows, query.q, states - {query.without}, query.offset, query.limit))
