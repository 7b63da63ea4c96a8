"""The dashboard in Chromium."""

import asyncio
import re
from contextlib import ExitStack, asynccontextmanager

import pytest
import pytest_asyncio
from playwright.async_api import expect

from setpoint_adapters.secret import Secret
from support.console import SharedServer, Site, chromium, llm_metrics, serving, troubled_site
from support.installation import Installation
from support.replicas import following
from support.servers import Redis, free_port

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=60_000)

MARKUP = '<img src="x" onerror="document.title=1"><b>&amp;'
DESKTOP = {"width": 1280, "height": 720}
PHONE = {"width": 390, "height": 800}
A10 = {"a10": {"resources": {"gpu": 1}, "price": 1}}
MANAGED = {"control": "replicas", "pool": "gpu", "resources": {"gpu": 1}}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tab():
    """One tab for all these tests, since each new one costs seconds of CPU."""
    async with chromium() as browser:
        page = await browser.new_page(has_touch=True)
        page.set_default_timeout(60_000)
        await page.clock.install()
        yield page


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def visiting(tab):
    """Opens a site's dashboard, on the one server that all these tests share."""
    server = SharedServer()
    async with serving(server, server) as url:

        def visit(site, path="", **options):
            server.site = site
            return opened(tab, url, path, **options)

        yield visit


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def troubled():
    return await troubled_site()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def crowded():
    """82 healthy deployments, and a pool that is asked for six instances of a type that is sold out."""
    site = Site()
    site.cloud.profile.capacity = {"a10": 0}
    site.apply({"pool": "gpu", "max_instances": 9, "node_types": A10})
    site.send("demand", pool="gpu", requester="batch", bundles=[{"resources": {"gpu": 1}, "count": 6}])
    site.live(100)
    for number in range(82):
        site.deploy(f"app{number:02}/api", load=1)
    site.live(20)
    await site.save()
    return site


@asynccontextmanager
async def opened(page, url, path="", charts=False, viewport=DESKTOP, color_scheme="light"):
    """No page may raise, break its content security policy, or ask anything of another server.

    The chart library takes seconds to load, so a test gets it only with `charts`.
    """
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda line: "Content Security Policy" in line.text and problems.append(line.text),
        "request": lambda request: request.url.startswith(url) or problems.append(request.url),
    }
    await page.goto(f"{url}/static/icon.svg")  # This ends the last test's page, and keeps the tab's process.
    await page.unroute_all(behavior="ignoreErrors")
    await page.set_viewport_size(viewport)
    await page.emulate_media(color_scheme=color_scheme)
    if not charts:
        await page.route("**/plotly.js", lambda route: route.abort())
    with ExitStack() as stack:
        for event, listener in listeners.items():
            page.on(event, listener)
            stack.callback(page.remove_listener, event, listener)
        await page.goto(f"{url}/#/{path}")
        yield page
    assert problems == []


async def go(page, path):
    await page.evaluate("path => location.hash = `/${path}`", path)


async def shows(page, site, seconds):
    """Lets time pass, and has the page refresh without waiting for its timer."""
    site.live(seconds)
    await site.save()
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


async def last_drawn(page, chart):
    """The last value of each named line of a chart, once it is drawn."""
    plot = page.locator(f'[id="{chart}"]')
    await expect(plot.locator(".scatterlayer .js-line").first).to_be_attached()
    return await plot.evaluate(
        "({ data }) => Object.fromEntries(data.filter((it) => it.name).map((it) => [it.name, it.y.at(-1)]))"
    )


def tile(page, label):
    return page.locator(".tile", has=page.get_by_text(label, exact=True)).locator(".value")


async def test_from_the_fleet_to_a_cause_by_keyboard(visiting, troubled):
    async with visiting(troubled) as page:
        rows = page.locator("tbody tr")
        await expect(rows).to_have_count(9)
        await page.keyboard.press("/")
        await page.keyboard.type("waitingfor api")
        await expect(rows).to_have_count(1)
        await expect(page.get_by_label("Search")).to_be_focused()
        for _ in range(await page.locator(".filters a").count() + 1):
            await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        await expect(page.locator("h1")).to_contain_text("homeless/api has a target")
        await expect(page.locator(".cause")).to_contain_text("InsufficientInstanceCapacity")
        await page.locator("#pool a").press("Enter")
        await expect(page.locator("#errors tbody tr").first).to_contain_text("launched 0 of 1")
        await expect(page.locator("#types")).to_contain_text("next try in")
        await page.go_back()
        await page.go_back()
        await expect(page.get_by_label("Search")).to_have_value("waitingfor api")
        await expect(rows).to_have_count(1)


async def test_a_stuck_deployment_needs_attention_and_says_why(visiting):
    site = Site()
    site.cloud.profile.start_s = (9000, 9000)
    site.deploy("chat/llm", load=5, min_replicas=5, rollout={"start_timeout": "10m"})
    site.live(18 * 60 + 20)
    await site.save()
    async with visiting(site) as page:
        await expect(page.locator("#attention tbody tr")).to_have_text(re.compile("ReplicasNotReady18m.*0 / 5"))
        await page.get_by_role("link", name="chat/llm").click()
        await expect(page.locator(".cause")).to_have_text(re.compile("ReplicasNotReady for 18m.*0 of 5.*Read the"))


async def test_what_the_page_says_of_the_target_is_true(visiting):
    site = Site()
    hpa = {"type": "hpa", "metrics": [{"name": "load", "target": 10}, {"name": "kv_cahce", "target": 0.7}]}
    site.deploy("typo/llm", load=20, initial_replicas=6, policy=hpa)
    site.deploy("full/llm", load=8, max_replicas=8)
    site.deploy("spare/llm", load=10, overprovision=2, policy=following(downscale_delay_s=600))
    site.live(240)
    site.loads |= {"full/llm": 20, "spare/llm": 2}
    site.live(20)
    await site.save()
    said = {
        "typo/llm": "MetricsStale.*No source reports kv_cahce",
        "full/llm": r"AtMax for \d+s",
        "spare/llm": "target of 12.*going from 12 to 4",
    }
    async with visiting(site) as page:
        for name, pattern in said.items():
            await go(page, name)
            await expect(page.locator("#answer")).to_contain_text(re.compile(pattern))


async def test_a_pool_in_trouble_comes_first_with_one_count_of_its_errors(visiting, crowded):
    errors = crowded.replay.status("gpu")["launch_errors"]
    assert sum(error["count"] for error in errors) == 6 * len(errors) > 6
    async with visiting(crowded) as page:
        await expect(page.get_by_role("link", name="gpu")).to_be_in_viewport()
        await expect(page.locator("#attention tbody tr")).to_contain_text(f"{len(errors)} launch errors")
        await tile(page, "Need attention").get_by_role("link").click()
        await expect(page.locator("td.name")).to_have_text(["pool gpu"])
        await page.get_by_role("link", name="gpu").click()
        await expect(tile(page, "Launch errors")).to_have_text(str(len(errors)))
        await expect(page.locator("#errors tbody tr")).to_have_count(len(errors))
        await expect(page.locator(".cause")).to_contain_text(re.compile("WaitingForCapacity for (1m5|2m)"))


async def test_a_workers_fault_needs_attention(visiting):
    site = Site()
    site.incidents.count_fault()
    await site.save()
    async with visiting(site) as page:
        await expect(page.locator("#incidents")).to_contain_text("A worker met a fault")
        await expect(tile(page, "Need attention")).to_have_text("1")


async def test_a_large_fleet_is_paged_and_searched_and_back_undoes_each_step(visiting, crowded):
    async with visiting(crowded) as page:
        names, search = page.locator("#deployments td.name"), page.get_by_label("Search")
        await expect(names).to_have_count(50)
        await page.get_by_role("link", name="app45/api").scroll_into_view_if_needed()
        scrolled = await page.evaluate("scrollY")
        assert scrolled > 1000
        await page.get_by_role("link", name="app45/api").press("Enter")
        await expect(page.locator("h1")).to_contain_text("app45/api")
        assert await page.evaluate("scrollY") == 0
        await page.go_back()
        await expect(names).to_have_count(50)
        assert await page.evaluate("scrollY") == scrolled

        await page.get_by_role("link", name="Next").press("Enter")
        await expect(names).to_have_count(32)
        await expect(page.get_by_role("link", name="Next")).to_be_focused()
        await search.fill("app7")
        await expect(page.locator(".filters .chip")).to_have_text(["all10", "attention0", "steady10"])
        await page.go_back()
        await expect(names).to_have_count(50)
        await expect(search).to_be_empty()


async def test_the_focus_follows_a_row_that_moves(visiting):
    site = Site()
    for name in ("a", "b", "c"):
        site.deploy(f"{name}/api", load=1, max_replicas=4)
    site.live(30)
    await site.save()
    async with visiting(site) as page:
        chosen = page.get_by_role("link", name="b/api")
        await chosen.focus()
        for troubled in ("c", "bc", "abc", "ac", "", "a"):
            site.loads = {f"{name}/api": 9 if name in troubled else 1 for name in "abc"}
            await shows(page, site, 20)
            await expect(page.locator("#attention td.name")).to_have_text([f"{name}/api" for name in troubled])
            await expect(chosen).to_be_focused()
        await page.keyboard.press("Enter")
        await expect(page.locator("h1")).to_contain_text("b/api")


@pytest.mark.parametrize("fault", ["stops", "hangs"])
async def test_a_server_that_fails_is_reported_in_view_with_the_age_of_the_data(visiting, crowded, fault):
    async with visiting(crowded) as page:
        await page.get_by_role("link", name="app45/api").scroll_into_view_if_needed()
        async with page.expect_request("**/api/fleet?"):
            await page.route("**/api/**", (lambda route: route.abort()) if fault == "stops" else lambda _: None)
        await page.clock.fast_forward(10_000)
        alert = page.get_by_role("alert")
        await expect(alert).to_contain_text(re.compile(r"What is shown is \d\ds old"))
        await expect(alert).to_be_in_viewport()
        await page.clock.fast_forward(300_000)
        await expect(alert).to_contain_text(re.compile(r"What is shown is \dm"))
        await page.unroute_all(behavior="ignoreErrors")
        await expect(page.get_by_role("status")).to_have_text("live")


async def test_a_rollout_tells_its_versions_apart_and_ends(visiting):
    site = Site()
    site.deploy("chat/llm", load=3, control="replicas", version="2026-12-01")
    site.live(60)
    await site.save()
    async with visiting(site, "chat/llm") as page:
        site.cloud.profile.start_s = (60, 60)
        site.deploy("chat/llm", load=4, control="replicas", version="2026-12-25")
        await shows(page, site, 20)
        await expect(page.locator("#replicas .badge")).to_have_text("rolling")
        versions = page.locator(".version h3")
        await expect(versions).to_have_text(["2026-12-25 is in force", "2026-12-01 is outdated (dashed)"])
        assert await versions.evaluate_all("all => all.every((it) => it.scrollWidth <= it.clientWidth)")
        await expect(page.locator(".current li").first).to_have_text("3starting")
        await expect(page.locator(".outdated b")).to_have_text(["0", "1", "2"])
        await shows(page, site, 900)
        await expect(page.locator("#replicas")).to_contain_text("The rollout of 2026-12-25 has ended.")

        site.now += 120
        await expect(page.get_by_role("alert")).to_contain_text("No worker has saved this state for 2m")


async def test_the_charts_draw_what_the_reason_cites_and_latency_against_its_limit(visiting):
    site = Site()
    level = {"max_ttft": "2.5s", "max_tpot": "100ms", "objective": 0.95}
    site.deploy("chat/llm", load=llm_metrics(rps=6, late_share=0.02), policy=level)
    hpa = {"type": "hpa", "metrics": [{"name": "<b>depth", "target": 5}]}
    site.deploy("queue/llm", load=lambda _: {"ongoing": 2, "gauges": {"<b>depth": 15}}, policy=hpa)
    site.live(60)
    await site.save()
    async with visiting(site, "chat/llm", charts=True) as page:
        await expect(page.locator(".why")).to_contain_text("6000 prompt")
        assert (await last_drawn(page, "chart"))["Prompt tokens a second"] == 6000
        await expect(page.locator("#chart .ytitle")).to_have_text("Prompt tokens a second")
        await expect(tile(page, "On time")).to_have_text(re.compile(r"^9[78]"))
        await expect(page.locator("#learned")).to_contain_text(re.compile(r"A prompt token adds[\d.]+ ms"))
        assert await last_drawn(page, "chart-ttft") == {"Mean time to first token": 0.8, "max_ttft": 2.5}
        assert await last_drawn(page, "chart-tpot") == {"Mean time for a token": 0.04, "max_tpot": 0.1}
        assert await last_drawn(page, "chart-on_time") == {"Requests on time": 98, "objective": 95}
        await go(page, "queue/llm")
        await expect(page.locator("#chart .ytitle")).to_have_text("<b>depth, in total")
        assert list((await last_drawn(page, "chart")).values()) == [15, 3, 3]
        site.loads["queue/llm"] = lambda _: {"gauges": {"<b>depth": 25}}
        await shows(page, site, 60)
        await expect(tile(page, "Ready")).to_have_text("5")
        assert list((await last_drawn(page, "chart")).values()) == [25, 5, 5]


async def test_a_fixed_pool_shows_who_wants_what_who_got_what_and_why(visiting):
    site = Site()
    site.send("apply", spec={"pool": "h100", "capacity": {"gpu": 8}})
    site.deploy("chat/llm", load=3, pool="h100", resources={"gpu": 2}, priority=10)
    site.deploy("batch/llm", load=7, pool="h100", resources={"gpu": 1})
    site.live(60)
    await site.save()
    async with visiting(site, viewport=PHONE) as page:
        await expect(page.locator("#pools")).to_contain_text("8 of 8 gpu")
        await expect(tile(page, "Cost an hour")).to_have_count(0)
        await page.locator("#attention").get_by_role("link", name="batch/llm").click()
        await expect(page.locator(".cause")).to_contain_text(re.compile("BudgetLimited.*chat/llm.*Raise its priority"))
        await expect(page.locator("#pool dd")).to_have_text(["2 / 7", "3 / 3"])
        await page.get_by_role("link", name="h100").click()
        await expect(page.locator(".tile .value")).to_have_text(["8 gpu", "13 gpu", "8 gpu", "1"])
        await expect(page.locator("#division tbody tr").first.locator("td")).to_have_text(
            ["batch/llm", "0", "1", "1", "1 gpu", "2 / 7", "the rest is held by chat/llm (3 replicas, priority 10)"]
        )


async def test_a_chart_library_that_fails_to_load_spoils_only_the_chart(visiting, troubled):
    async with visiting(troubled, "calm/api") as page:
        await expect(page.locator("#chart")).to_contain_text("The chart library could not be loaded")
        assert await page.get_by_role("status").text_content() == "live"
        await page.unroute_all()
        assert (await last_drawn(page, "chart"))["Target"] == 3
        await expect(page.locator("#chart .note")).to_have_count(0)


async def test_a_phone_reaches_all_that_a_remedy_needs(visiting, troubled):
    fleet = troubled.replay.status("broken")["deployments"]["api"]["fleet"]
    replica = fleet["replicas"][0]["replica"]
    troubled.send(
        "replica.status", app="broken", deployment="api", replica=replica, status="ready", platform_name="pod-0"
    )
    await troubled.save()
    needed = {
        "": ["MetricsStale", "RolledBack"],
        "big": [troubled.replay.status("big")["launch_errors"][-1]["request_id"]],
        "broken/api": [fleet["failures"][-1]["replica"], replica, "pod-0"],
    }
    async with visiting(troubled, viewport=PHONE) as page:
        for path, texts in needed.items():
            await go(page, path)
            if path == "broken/api":
                await page.get_by_text("Replicas by name").tap()
                await shows(page, troubled, 0)
            for text in texts:
                await expect(page.get_by_text(text, exact=True).first).to_be_visible()
            assert await page.locator(".scroll, html").evaluate_all(
                "all => all.every((it) => it.scrollWidth <= it.clientWidth)"
            )


async def test_names_and_commands_are_shown_as_they_are_written(visiting, troubled):
    async with visiting(troubled, "broken/api/") as page:
        await expect(page.locator(".cause code").first).to_have_text("setpoint rollout retry")
        await expect(page.locator("main")).not_to_contain_text("`")
        await go(page, "calm/apo")
        await expect(page.locator("#missing")).to_contain_text("calm has no deployment 'apo'; did you mean api?")


async def test_a_small_price_is_not_shown_as_zero(visiting):
    site = Site()
    site.apply({"pool": "gpu", "max_instances": 9, "node_types": {"nano": {"resources": {"gpu": 1}, "price": 0.0042}}})
    site.deploy("chat/llm", load=1, **MANAGED)
    site.live(40)
    await site.save()
    async with visiting(site) as page:
        await expect(tile(page, "Cost an hour")).to_have_text("0.0042")
        await go(page, "gpu")
        await expect(page.locator("h1")).to_contain_text("costs 0.0042 an hour")


async def test_users_text_stays_text_and_fits_a_dark_phone(visiting):
    site, app = Site(), "a" * 63
    site.apply({"pool": "gpu", "max_instances": 2, "node_types": {"a10": {"resources": {MARKUP: 1}, "price": 1}}})
    site.deploy(f"{app}/llm", load=1, control="replicas", version=MARKUP, pool="gpu", resources={MARKUP: 1})
    site.down = True
    site.live(10)
    [launch] = site.sent("instance.launch")
    site.send("launch.failed", pool="gpu", request_id=launch.request_id, node_type="a10", code=MARKUP, message=MARKUP)
    site.live(5)
    await site.save()
    places = {
        "gpu": "#errors .tag",
        f"{app}/llm": ".version h3",
        "?q=%3Cb%3E": None,
        "?q=": "#attention",
        "%3Cb%3E": "#missing",
    }
    async with visiting(site, color_scheme="dark", viewport={"width": 360, "height": 700}) as page:
        for path, selector in places.items():
            await go(page, path)
            await expect(page.locator(selector or "#empty")).to_be_visible()
            if path in ("gpu", f"{app}/llm"):
                await expect(page.locator(selector)).to_contain_text(MARKUP)
            assert await page.locator("main img, main :not(.ordinals li, .meter) > b").count() == 0
            assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
        await expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")


async def test_it_asks_for_the_token_once(tab):
    site = Site()
    await site.save()
    async with site.served(Secret("sesame")) as url, opened(tab, url) as page:
        field = page.get_by_label("Token")
        await field.fill("wrong ☃")
        await field.press("Enter")
        await expect(page.get_by_role("alert")).to_have_text("That token was not accepted.")
        await field.fill("sesame")
        await field.press("Enter")
        await expect(page.locator("#empty")).to_contain_text("No apps or pools yet")
        await page.reload()
        await expect(page.locator("#empty")).to_be_visible()
        assert "sesame" not in page.url


async def test_a_real_worker_asks_for_its_token_and_says_when_redis_is_down(tab, kafka, prefix, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with Redis() as redis, Installation(tmp_path, kafka=kafka.address, redis=redis.url, prefix=prefix) as site:
        worker = site.start("serve", "--http", address, http_token="sesame")
        await asyncio.to_thread(site.apply, {"app": "chat", "deployments": {"llm": {"max_replicas": 4, "policy": {}}}})
        await asyncio.to_thread(worker.wait_for_output, '"listening"')
        async with opened(tab, f"http://{address}") as page:
            await page.get_by_label("Token").fill("sesame")
            await page.keyboard.press("Enter")
            row = page.get_by_role("link", name="chat/llm")
            await expect(row).to_be_visible()
            redis.kill()
            await expect(page.get_by_role("alert")).to_contain_text(re.compile(r"Redis.*What is shown is \w+ old"))
            await expect(row).to_be_visible()
            redis.start()
            await expect(page.get_by_role("status")).to_have_text("live")
