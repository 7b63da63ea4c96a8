"""The page and its files, all from installed packages."""

import asyncio
import gzip
import hashlib
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from msgspec import Struct

from setpoint.charts import plotly_js

CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Packed(Struct, frozen=True):
    gzipped: bytes
    etag: str


class Assets:
    def __init__(self) -> None:
        own = {file.name: file.read_bytes for file in files(__package__).joinpath("static").iterdir()}
        self._readers = {name: read for name, read in own.items() if PurePath(name).suffix in CONTENT_TYPES}
        self._readers["plotly.js"] = _plotly_without_map_styles

    def add_to(self, app: web.Application) -> None:
        app.add_routes([web.get("/", self._serve), web.get("/static/{name}", self._serve)])

    async def _serve(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in self._readers:
            raise web.HTTPNotFound
        packed = await asyncio.to_thread(_pack, self._readers[name])  # The chart library is megabytes long.
        headers = {"ETag": packed.etag, "Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
        if request.headers.get("If-None-Match") == packed.etag:
            return web.Response(status=304, headers=headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = packed.gzipped, "gzip"
        else:
            body = await asyncio.to_thread(self._readers[name])
        content_type = CONTENT_TYPES[PurePath(name).suffix]
        return web.Response(body=body, headers=headers, content_type=content_type, charset="utf-8")


def _plotly_without_map_styles() -> bytes:
    """Returns plotly.js without its inline style sheet for maps, which the page neither draws nor allows."""
    return re.sub(rb'if\(!document\.getElementById\("[0-9a-f]{64}"\)\)', b"if(false)", plotly_js(), count=1)


@cache
def _pack(read: Callable[[], bytes]) -> Packed:
    content = read()
    return Packed(gzip.compress(content, 6), f'W/"{hashlib.sha256(content).hexdigest()[:16]}"')
