"""The HTTP routes, as a program meets them."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import pytest

from setpoint.console.cache import Cache
from setpoint_adapters.secret import Secret
from setpoint_adapters.settings_loader import load_settings
from setpoint_schemas import Refused
from setpoint_schemas.ports import Unreachable
from support.console import Site, troubled_site
from support.virtual_time import run_virtually

ROUTES = [
    "fleet",
    "attention",
    "deployments",
    "pools",
    "status/calm",
    "explain/calm/api",
    "explain/gpu",
    "trend/calm/api",
]


@pytest.fixture(scope="module")
def troubled():
    return asyncio.run(troubled_site())


@asynccontextmanager
async def client(site, token=None):
    async with site.served(token) as url, aiohttp.ClientSession(url) as session:
        yield session


async def fetch(session, path, **options):
    async with session.get(path, **options) as response:
        return response.status, await response.json()


async def test_status_is_the_document_that_python_gives():
    site = Site()
    site.deploy("chat/llm", load=2)
    site.live(30)
    await site.save()
    async with client(site) as session:
        assert await fetch(session, "/api/status/chat") == (200, site.replay.status("chat"))
        _, trend = await fetch(session, "/api/trend/chat/llm")
        assert (trend["load"][-1], trend["target"][-1], trend["ready"][-1]) == (2, 2, 2)
        site.now += 60
        async with session.get("/api/status/chat") as response:
            assert response.headers["Setpoint-Warning"].startswith("No worker has saved this state for 1m")


@pytest.mark.parametrize(
    ("query", "matched", "names"),
    [
        ("limit=2", 7, ["broken/api", "full/api"]),
        ("limit=2&offset=6", 7, ["shadow/api"]),
        ("offset=99", 7, []),
        ("q=CALM", 1, ["calm/api"]),
        ("q=api+atmax", 1, ["full/api"]),
        ("state=shadow&q=", 1, ["shadow/api"]),
        ("without=attention", 2, ["calm/api", "shadow/api"]),
        ("q=.*", 0, []),
    ],
)
async def test_search_and_paging(troubled, query, matched, names):
    async with client(troubled) as session:
        _, page = await fetch(session, f"/api/deployments?{query}")
    assert (page["matched"], [row["name"] for row in page["rows"]]) == (matched, names)


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("deployments?limit=0", 400, "limit"),
        ("deployments?limit=1001", 400, "limit"),
        ("deployments?offset=many", 400, "offset"),
        ("pools?state=atention", 400, "attention"),
        ("pools?limt=1", 400, "limit"),
        ("status/nobody", 404, "no app or pool nobody"),
        ("explain/%3Cb%3E%00", 404, "not the name"),
        ("trend/gpu/api", 404, "is a pool"),
    ],
)
async def test_a_bad_request_is_told_why(troubled, path, status, said):
    async with client(troubled) as session:
        found, body = await fetch(session, f"/api/{path}")
    assert found == status
    assert said in body["error"]


async def test_the_token_guards_every_route_but_the_probes_and_the_page(troubled):
    async with client(troubled, Secret("sesame")) as session:
        for route in ROUTES:
            for given, status in [("", 401), ("Bearer sesam", 401), ("Bearer é", 401), ("Basic sesame", 401)]:
                assert (await fetch(session, f"/api/{route}", headers={"Authorization": given}))[0] == status
            assert (await fetch(session, f"/api/{route}", headers={"Authorization": "Bearer sesame"}))[0] == 200
        for path in ["/healthz", "/readyz", "/metrics", "/", "/static/app.js"]:
            assert (await session.get(path)).status == 200


@pytest.mark.parametrize("token", ["two words", "naïve"])
def test_a_token_that_no_header_could_carry_is_refused(token):
    with pytest.raises(Refused, match="http_token"):
        load_settings(environ={"SETPOINT_HTTP_TOKEN": token})


async def test_on_loopback_a_foreign_host_name_needs_the_token(troubled):
    async with client(troubled) as session:
        for host, status in {"localhost:80": 200, "[::1]:80": 200, "127.0.0.1": 200, "localhost.example": 403}.items():
            assert (await fetch(session, "/api/fleet", headers={"Host": host}))[0] == status
    async with client(troubled, Secret("sesame")) as session:
        headers = {"Host": "setpoint.example", "Authorization": "Bearer sesame"}
        assert (await fetch(session, "/api/fleet", headers=headers))[0] == 200


async def test_it_is_read_only_and_serves_only_its_own_files(troubled):
    async with client(troubled) as session:
        assert (await session.post("/api/fleet")).status == 405
        assert (await session.get("/static/..%2Fguard.py")).status == 404
        page = await session.get("/", headers={"Accept-Encoding": "identity"})
        assert "<title>Setpoint" in await page.text()
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "unsafe" not in page.headers["Content-Security-Policy"]
        assert (await session.get("/", headers={"If-None-Match": page.headers["ETag"]})).status == 304


def test_viewers_share_a_read_and_a_slow_one_is_kept_longer():
    reads = []

    class LoopClock:
        def monotonic(self):
            return asyncio.get_running_loop().time()

    async def read(key):
        reads.append(key)
        await asyncio.sleep(0.5)
        if len(reads) == 1:
            raise Unreachable("down")
        return len(reads)

    async def story():
        cache = Cache(read, LoopClock())
        with pytest.raises(Unreachable):
            await cache.get("fleet")
        leaver, *others = [asyncio.create_task(cache.get("fleet")) for _ in range(20)]
        await asyncio.sleep(0.1)
        leaver.cancel()
        assert set(await asyncio.gather(*others)) == {2}
        await asyncio.sleep(9)
        assert await cache.get("fleet") == 2
        await asyncio.sleep(2)
        assert await cache.get("fleet") == 3

    run_virtually(story())
