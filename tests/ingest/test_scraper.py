import asyncio
import gzip
import threading

import pytest
from structlog.testing import capture_logs

from setpoint.actuators import Limits
from setpoint.ingest.scraper import Scraper
from setpoint_adapters.bus import Bus
from setpoint_adapters.clock import LoopClock
from setpoint_adapters.memory import MemoryLog
from setpoint_adapters.metric_formats.endpoints import Endpoint
from setpoint_adapters.metric_formats.scrape_client import MAX_PAGE_BYTES, open_scrape_client
from setpoint_adapters.metric_formats.settings import ScrapeSettings, Target
from setpoint_adapters.metric_formats.translator import Origin
from setpoint_adapters.secret import Secret
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.signing import Keyring
from setpoint_schemas.topics import Topics
from support.cli import setpoint
from support.metric_formats import Site, Vllm, applied
from support.scraping import scraping
from support.servers import free_port
from support.virtual_time import run_virtually


async def fetched(answer, timeout_s=30, token=None):
    with Site(answer) as site:
        async with open_scrape_client(timeout_s) as pages:
            return await pages.fetch(f"{site.url}/metrics", token)


async def test_a_redirect_to_a_slash_is_followed_with_the_token():
    def answer(request):
        moved = 307, {"Location": "/metrics/"}, b""
        return request.headers["Authorization"].encode() if request.path == "/metrics/" else moved

    assert await fetched(answer, token=Secret("t")) == b"Bearer t"


async def test_a_redirect_to_another_address_is_not():
    visits = []
    with Site(lambda request: visits.append(request) or b"") as other, pytest.raises(Refused, match="another address"):
        await fetched(lambda _: (302, {"Location": other.url}, b""))
    assert visits == []


FAILURES = {
    "an error": ((503, {}, b""), "status 503"),
    "cut short": ((200, {"Content-Length": 100}, b"a 1\n"), "ClientPayloadError"),
    "a loop": ((302, {"Location": "/metrics"}, b""), "TooManyRedirects"),
    "too large once unpacked": ((200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(MAX_PAGE_BYTES + 1))), "8 MB"),
}


@pytest.mark.parametrize(("answer", "cause"), FAILURES.values(), ids=FAILURES)
async def test_a_failed_fetch_names_its_cause(answer, cause):
    with pytest.raises(Refused, match=cause):
        await fetched(lambda _: answer)


async def test_a_server_that_hangs_is_given_up():
    over = threading.Event()
    with pytest.raises(Refused, match=r"no whole answer within 0\.1s"):
        await fetched(lambda _: over.wait(60) and b"", timeout_s=0.1)
    over.set()


def static(*urls):
    return {"scrape": {"targets": [{"app": "chat", "deployment": "llm", "urls": list(urls)}]}}


async def test_a_failed_scrape_is_silence_is_logged_once_and_holds_up_no_other():
    server, over = Vllm(), threading.Event()
    server.running.set(4)
    with (
        Site(lambda _: server.page()) as good,
        Site(lambda _: server.page() if over.is_set() else b"<html>") as broken,
        Site(lambda _: over.wait(60) and server.page()) as slow,
        capture_logs() as logs,
    ):
        async with scraping(static(good.url, broken.url, slow.url)) as scraper:
            events = await scraper.more(10)
            assert {(each["source"], each["ongoing"]) for each in events} == {(good.address, 4)}
            over.set()
            while len({each["source"] for each in events}) < 3:
                events += await scraper.more(1)
    assert [each["event"] for each in logs if each.get("source") == broken.address] == ["a scrape failed", "recovered"]


async def test_trtllm_serve_is_read_at_its_other_path():
    page = b"trtllm_num_requests_running 4\ntrtllm_num_requests_waiting 1\n"
    paths = []
    with Site(lambda request: paths.append(request.path) or (b"[]" if request.path == "/metrics" else page)) as site:
        async with scraping(static(site.url)) as scraper:
            assert {each["ongoing"] for each in await scraper.more(3)} == {4}
    assert paths.count("/metrics") == 1  # Reading that page empties it.


async def test_the_limits_of_the_spec_are_used_and_an_estimate_is_logged_once():
    server = Vllm()
    with Site(lambda _: server.page()) as site, capture_logs() as logs:
        async with scraping(static(site.url), policy={"max_ttft": "2s", "max_tpot": "100ms"}) as scraper:
            await scraper.until(slow=0)
            server.finish(3, waited_s=4, tpot_s=0.5)
            await scraper.until(late=3, slow=3)
    [warning] = [each for each in logs if each["log_level"] == "warning"]
    assert "approximate" in warning["event"]


async def test_a_pod_that_leaves_is_gone_but_not_one_that_turns_unready_or_cannot_be_listed():
    server, pods = Vllm(), {"a": True, "b": True}

    async def discover(watched, target):
        if not pods:
            raise Unreachable("the API server is down")
        return [Endpoint(Origin("chat", "llm", name), site.url, target, ready) for name, ready in pods.items()]

    with Site(lambda _: server.page()) as site:
        async with scraping({}, discover, policy={}) as scraper:
            await scraper.until(source="b")
            pods["b"] = False
            await scraper.more(6)
            pods.clear()
            await scraper.more(6)
            pods["a"] = True
            await scraper.until(source="b", gone=True)
            assert {each["source"] for each in await scraper.more(3)} == {"a"}
    assert [each["source"] for each in scraper.events if each.get("gone")] == ["b"]


def discovering(targets=(), only=("*",), **apps):
    """The deployments whose Pods were looked for, and the warnings, in a minute."""
    asked = set()

    async def discover(watched, target):
        asked.add(f"{watched.app}/{watched.deployment}")
        return []

    async def run():
        clock = LoopClock(start=1000)
        bus = await Bus.open(MemoryLog(clock), Topics(), Keyring([]), clock, 1)
        await bus.send([bus.spec_record(applied(app, **spec)) for app, spec in apps.items()])
        settings = Settings(scrape=ScrapeSettings(targets=targets))
        scraper = Scraper(bus, None, settings, discover)
        await asyncio.wait([asyncio.create_task(scraper.run(Limits(owners=only).allows))], timeout=60)

    with capture_logs() as logs:
        run_virtually(run())
    return asked, sorted(each["error"] for each in logs if each["log_level"] == "warning")


def test_a_target_that_no_spec_names_or_that_goes_stale_is_logged_once():
    targets = [Target(app=app, deployment=name) for app, name in [("chat", "llm"), ("caht", "llm"), ("chat", "lm")]]
    assert discovering(targets, chat={}, brisk={"stale_after": 3})[1] == [
        "chat has no deployment named lm; did you mean llm?",
        "it is scraped every 5s, but a report goes stale after 3s",
        "no app named caht has been applied; did you mean chat?",
    ]


def test_a_query_with_no_prometheus_to_ask_is_logged():
    [warning] = discovering(chat={"prometheus": {"gauges": {"lag": "sum(lag)"}}})[1]
    assert "prometheus.url is not set" in warning


def test_the_pods_of_another_clusters_app_are_not_looked_for_here():
    assert discovering(only=("*_eu",), chat_eu={}, chat_us={}) == ({"chat_eu/llm"}, [])


MISTAKES = {
    "no target": ([], "there is nothing to scrape"),
    "no deployment": (["chat=http://127.0.0.1:1"], "expected APP/DEPLOYMENT=URL"),
    "no Pods to pick among": (["chat/llm=127.0.0.1:1", "--only", "chat"], "needs --kubernetes"),
    "a password": (["chat/llm=http://me:hunter2@127.0.0.1:1"], "may hold no password"),
    "an unknown mapping": (["chat/llm=127.0.0.1:1", "--mapping", "vlm"], "did you mean vllm?"),
}


@pytest.mark.parametrize(("arguments", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_on_the_command_line_gets_one_line(arguments, cause):
    done = setpoint("scrape", *arguments, "--kafka", f"127.0.0.1:{free_port()}")
    [line] = done.stderr.splitlines()
    assert done.exit_code == 1
    assert cause in line
    assert "hunter2" not in line
