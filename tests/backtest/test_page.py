"""The report, in a real browser with no network."""

import io
from contextlib import asynccontextmanager
from functools import partial

import numpy as np
import pypdfium2
import pytest

from setpoint.backtest.candidates import Candidate
from setpoint.backtest.comparison import compare
from setpoint.backtest.jobs import Run
from setpoint.backtest.page import render_page
from setpoint.backtest.scenario import build_scenario
from setpoint.backtest.traces.trace import Trace
from support.console import chromium

START = 1_767_571_200
MARKUP = "</script><b>R&D</b> {{ 7 }}"
LONG_NAME = "production_eu_west_1_chat_llama_70b_v002.yaml"
NAMES = [MARKUP, LONG_NAME, *"cdefgh", "predictive", "kpa", "fixed"]
ARRIVALS = np.repeat([10.0, 60.0, 10.0], [200, 100, 600])
PATIENCE_MS = 120_000
DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}

DRAWN = "[...new Set(charts.data.filter(line => line.yaxis == 'y3').map(line => line.name))]"
TICKED = "[...document.querySelectorAll('#results :checked')].map(box => box.parentNode.textContent)"
PRESSED = "[...document.querySelectorAll('#legend [aria-pressed=true]')].map(button => button.textContent)"
CUT = """[...document.querySelectorAll('main :is(th, td, dt, dd, button, .annotation)')].filter(each => {
    const box = each.getBoundingClientRect(), room = each.closest('section').getBoundingClientRect();
    return box.right > Math.min(room.right, screen.width) || each.scrollWidth > each.clientWidth + 1;
}).map(each => each.textContent)"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    policy = {"policy": {"type": "hpa", "metrics": [{"name": "rate", "target": 1.5}]}}
    own = [Run(Candidate(name, "hpa", policy)) for name in NAMES[:8]]
    scenario = build_scenario(Trace(MARKUP, START, ARRIVALS, [MARKUP]), {"warm_up": 60})
    return saved(tmp_path_factory.mktemp("report"), compare(scenario, own, ["predictive", "kpa"], processes=1))


def saved(folder, comparison):
    (path := folder / "report.html").write_text(render_page(comparison), encoding="utf-8")
    return path.as_uri()


@asynccontextmanager
async def opened(report, **device):
    async with chromium() as browser:
        page, troubles, fetched = await browser.new_page(offline=True, **device), [], set()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda request: fetched.add(request.url))
        await page.goto(report)
        yield page
    assert (troubles, fetched) == ([], {report})


async def check_printing(page):
    """Prints to A4 from light and from dark. Each figure and each chart must be whole, and dark on white."""
    words = " ".join(await page.locator("#results td").all_text_contents()).split()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        sheets = list(pypdfium2.PdfDocument(io.BytesIO(await page.pdf(format="A4", print_background=True))))
        texts = [sheet.get_textpage().get_text_bounded() for sheet in sheets]
        assert set(words) <= set(texts[0].split())
        (sheet,) = [sheet for sheet, text in zip(sheets, texts, strict=True) if "Longest wait" in text]
        pixels, text = sheet.render(scale=2, grayscale=True).to_numpy(), sheet.get_textpage()
        assert np.median(pixels) == 255
        for title in ("Traffic", "Longest wait", "00:14"):
            left, bottom, right, top = text.get_charbox(text.search(title, match_case=True).get_next()[0])
            rows = slice(int(2 * (sheet.get_height() - top)), int(2 * (sheet.get_height() - bottom)))
            assert pixels[rows, int(2 * left) : int(2 * right) + 1].min() < 130, title
        assert await page.evaluate("charts.layout.width == charts.clientWidth")


async def test_on_a_desktop(report):
    async with opened(report, **DESKTOP) as page:
        assert await page.inner_text("h1") == f"Backtest of {MARKUP}"
        assert await page.locator("#results tbody th").all_inner_texts() == [*NAMES, "lower bound"]
        assert await page.evaluate("charts.data[0].y") == ARRIVALS.tolist()
        assert await page.evaluate(CUT) == []
        await check_what_is_drawn(page)
        await check_zooming(page)
        await check_printing(page)
        await check_the_legend_and_going_back(page)


async def check_what_is_drawn(page):
    lines = await page.evaluate("Object.fromEntries(charts.data.filter(l => l.yaxis == 'y2').map(l => [l.name, l.y]))")
    assert min(np.subtract(lines[f"{LONG_NAME}, ready"], lines[LONG_NAME])) < 0
    colours = await page.locator("#results input").evaluate_all("all => all.map(b => getComputedStyle(b).accentColor)")
    assert len(set(colours)) == len(NAMES)
    assert "Warm-up" in await page.text_content("#charts")
    assert "replicas never fail" in await page.inner_text("main")


async def check_zooming(page):
    top = "charts.layout.yaxis3.range[1]"
    whole = await page.evaluate(top)
    for reset in (page.get_by_text("Reset zoom").click, partial(page.locator("#charts").dblclick, force=True)):
        await page.locator("#charts").scroll_into_view_if_needed()
        box = await page.locator("#charts").bounding_box()
        await page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 300)
        await page.mouse.down()
        await page.mouse.move(box["x"] + 0.95 * box["width"], box["y"] + 300, steps=2)
        await page.mouse.up()
        await page.wait_for_function(f"() => {top} < 3")
        assert await page.evaluate(top) >= 2
        assert 150 < await page.evaluate("charts.data[0].y.length") < 220
        await reset()
        await page.wait_for_function(f"() => {top} == {whole}")
    assert whole > 30


async def check_the_legend_and_going_back(page):
    await page.get_by_label("kpa").check()
    await page.get_by_role("button", name=MARKUP).click()
    for _ in ("before leaving", "after Back"):
        ticked = await page.evaluate(TICKED)
        assert ("kpa" in ticked, MARKUP in ticked) == (True, False)
        await page.wait_for_function(f"() => String({DRAWN}) == String({TICKED})")
        assert await page.evaluate(PRESSED) == ticked
        await page.goto("about:blank")
        await page.go_back()


async def test_on_a_phone(report):
    async with opened(report, **PHONE) as page:
        assert await page.evaluate(CUT) == []
        assert await page.evaluate("document.documentElement.scrollWidth") == 390
        row = page.locator("#results tr", has_text=LONG_NAME)
        name, cost, verdict = [await row.locator(part).bounding_box() for part in ("th", "[data-column=Cost]", ".mark")]
        assert name["width"] > 100
        assert max(abs(cost["y"] - name["y"]), abs(verdict["y"] - name["y"])) < 10

        await page.evaluate("charts.scrollIntoView()")
        before, touch = await page.evaluate("scrollY"), await page.context.new_cdp_session(page)
        for kind, y in [("touchStart", 300), *(("touchMove", y) for y in range(280, 80, -40))]:
            await touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}]})
        await touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        await page.wait_for_function(f"() => scrollY > {before + 100}")

        await check_printing(page)
        await page.get_by_text("Zoom in").tap()
        await page.get_by_text("Later").tap()
        await page.wait_for_function("() => charts.data[0].x[0] == '2026-01-05T00:07:30'")


async def test_without_scripts_it_says_why_there_are_no_charts(report):
    async with opened(report, java_script_enabled=False) as page:
        assert "The charts need JavaScript" in await page.inner_text("#over-time")
        assert not await page.locator("#charts").is_visible()


async def test_llm_servers_under_a_cap_get_both_latencies_and_the_cause(tmp_path):
    settings = {"max_ttft": 2.5, "max_tpot": 0.1, "max_replicas": 1}
    comparison = compare(build_scenario(Trace("test", START, ARRIVALS[:90], []), settings), [], ["llm-d"], processes=1)
    async with opened(saved(tmp_path, comparison), **DESKTOP) as page:
        text = await page.inner_text("main")
        assert "Nothing meets the objective, because the cap of 1 replica is too low" in text
        assert "smallest that meets" not in text
        assert await page.evaluate("charts.layout.shapes.map(limit => limit.y0)") == [2.5, 0.1]
        assert await page.evaluate(CUT) == []
