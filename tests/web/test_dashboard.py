"""The dashboard in Chromium."""

from contextlib import asynccontextmanager

import pytest
import pytest_asyncio
from playwright.async_api import expect

from setpoint_adapters.secret import Secret
from support.console import Site, chromium, troubled_site

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=60_000)

MARKUP = '<img src="x" onerror="document.title=1"><b>&amp;'


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as running:
        yield running


@asynccontextmanager
async def visiting(browser, site, path="", token=None, **options):
    """No page may raise, break its content security policy, or ask anything of another server."""
    problems = []
    async with site.served(token) as url, await browser.new_context(**options) as context:
        page = await context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
        await page.goto(f"{url}/#/{path}")
        yield page
    assert problems == []


async def test_from_the_fleet_to_a_cause_by_keyboard(browser):
    async with visiting(browser, await troubled_site()) as page:
        rows = page.locator("#deployments tbody tr")
        await expect(rows).to_have_count(7)
        await page.keyboard.press("/")
        await page.keyboard.type("waitingfor")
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
        await expect(page.get_by_label("Search")).to_have_value("waitingfor")
        await expect(rows).to_have_count(1)


async def test_the_chart_and_the_rollout_follow_the_deployment(browser):
    site = Site()
    site.deploy("chat/llm", load=3, control="replicas", version="v1")
    site.live(60)
    await site.save()
    drawn = "last => `${document.getElementById('chart')?.data?.slice(1).map((it) => it.y.at(-1))}` === last"
    async with visiting(browser, site, "chat/llm") as page:
        await expect(page.locator("#chart .scatterlayer .js-line").first).to_be_attached()
        assert await page.evaluate(drawn, "3,3,3")
        site.cloud.profile.start_s = (600, 600)
        site.deploy("chat/llm", load=4, control="replicas", version="v2")
        site.live(20)
        await site.save()
        await expect(page.locator("#replicas .badge")).to_have_text("rolling")
        await expect(page.locator(".ordinals .current").first).to_have_text("3v2starting")
        await expect(page.locator(".ordinals .outdated b")).to_have_text(["0", "1", "2"])
        assert await page.evaluate(drawn, "4,3,4")

        site.now += 120
        await expect(page.get_by_role("alert")).to_contain_text("No worker has saved this state for 2m")
        site.store.slots.clear()
        await expect(page.get_by_role("alert")).to_contain_text("What is shown is from before")
        site.live(5)
        await site.save()
        await expect(page.get_by_role("status")).to_have_text("live")


async def test_a_large_fleet_is_paged(browser):
    site = Site()
    for number in range(120):
        site.deploy(f"app{number:03}/api", watched=False)
    await site.save()
    async with visiting(browser, site) as page:
        names = page.locator("#deployments td.name")
        await expect(names).to_have_count(50)
        await page.get_by_role("link", name="Next").focus()
        for first in ("app050/api", "app100/api"):  # The focus outlives each refresh.
            await page.keyboard.press("Enter")
            await expect(names.first).to_have_text(first)
        await expect(names).to_have_count(20)
        await page.get_by_label("Search").fill("app007")
        await expect(names).to_have_text(["app007/api"])


async def test_users_text_stays_text_and_fits_a_dark_phone(browser):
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
        f"{app}/llm": ".ordinals li",
        "?q=%3Cb%3E": None,
        "?q=": "#pools",
        "%3Cb%3E": "#missing",
    }
    async with visiting(browser, site, color_scheme="dark", viewport={"width": 360, "height": 700}) as page:
        for path, selector in places.items():
            await page.evaluate("path => location.hash = `/${path}`", path)
            await expect(page.locator(selector or "#empty")).to_be_visible()
            if path in ("gpu", f"{app}/llm"):
                await expect(page.locator(selector)).to_contain_text(MARKUP)
            assert await page.locator("main img, main :not(.ordinals li, .meter) > b").count() == 0
            assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
        await expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")


async def test_it_asks_for_the_token_once(browser):
    site = Site()
    await site.save()
    async with visiting(browser, site, token=Secret("sesame")) as page:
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
