"""The report, in a real browser with no network."""

import io
import json
from functools import partial

import numpy as np
import pypdfium2
import pytest
import pytest_asyncio

from setpoint.backtest.candidates import Candidate
from setpoint.backtest.comparison import compare
from setpoint.backtest.jobs import Run
from setpoint.backtest.page import render_page
from setpoint.backtest.scenario import build_scenario
from setpoint.backtest.traces.trace import Trace
from support.console import chromium

pytestmark = pytest.mark.asyncio(loop_scope="module")

START = 1_767_571_200
MARKUP = "</script><b>R&D</b> {{ 7 }}"
LONG_NAME = "production_eu_west_1_chat_llama_70b_v002.yaml"
NAMES = [MARKUP, LONG_NAME, *"cdefgh", "predictive", "kpa", "fixed"]
ARRIVALS = np.repeat([10.0, 60.0, 10.0], [200, 100, 600])
PATIENCE_MS = 120_000
DESKTOP, PHONE = 1280, 390
WIDTHS = (320, PHONE, 1024, 1101, DESKTOP)  # The results are a table from 1101 px up.

DRAWN = "[...new Set(charts.data.filter(line => line.yaxis == 'y3').map(line => line.name))]"
TICKED = "[...document.querySelectorAll('#results :checked')].map(box => box.parentNode.textContent)"
PRESSED = "[...document.querySelectorAll('#legend [aria-pressed=true]')].map(button => button.textContent)"
CUT = """[...document.querySelectorAll('main :is(th, td, dt, dd, button, .annotation)')].filter(each => {
    const box = each.getBoundingClientRect(), room = each.closest('section').getBoundingClientRect();
    const edge = Math.min(room.right, document.documentElement.clientWidth);
    return box.right > edge || each.scrollWidth > each.clientWidth + 1;
}).map(each => each.textContent)"""


def own_policies(names):
    policy = {"policy": {"type": "hpa", "metrics": [{"name": "rate", "target": 1.5}]}}
    return [Run(Candidate(name, "hpa", policy)) for name in names]


def saved(folder, comparison):
    (path := folder / "report.html").write_text(render_page(comparison), encoding="utf-8")
    return path.as_uri()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page(browser, tmp_path_factory):
    """One report in one tab, since its charts take seconds to load. It may not raise, complain or fetch anything."""
    scenario = build_scenario(Trace(MARKUP, START, ARRIVALS, [MARKUP]), {"warm_up": 60})
    comparison = compare(scenario, own_policies(NAMES[:8]), ["predictive", "kpa"], processes=1)
    report, troubles, fetched = saved(tmp_path_factory.mktemp("report"), comparison), [], set()
    page = await browser.new_page(offline=True, has_touch=True, is_mobile=True)
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: fetched.add(request.url))
    await page.goto(report)
    yield page
    assert (troubles, fetched) == ([], {report})


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def without_scripts(browser, tmp_path_factory):
    """LLM servers, which have the widest table, under a cap that is too low."""
    settings = {"max_ttft": 2.5, "max_tpot": 0.1, "max_replicas": 1, "price": 1e6}
    scenario = build_scenario(Trace("test", START, ARRIVALS[:90], []), settings)
    comparison = compare(scenario, own_policies([LONG_NAME]), ["llm-d"], processes=1)
    page = await browser.new_page(offline=True, java_script_enabled=False)
    page.set_default_timeout(PATIENCE_MS)
    await page.goto(saved(tmp_path_factory.mktemp("report"), comparison))
    return page


async def resize(page, width):
    await page.set_viewport_size({"width": width, "height": 900})
    await page.wait_for_function(f"() => screen.width == {width} && charts.layout.width == charts.clientWidth")


async def test_the_names_of_users_stay_text(page):
    assert await page.inner_text("h1") == f"Backtest of {MARKUP}"
    assert await page.locator("#results tbody th").all_inner_texts() == [*NAMES, "lower bound"]


async def test_the_charts_show_the_traffic_and_the_replicas_that_are_not_yet_ready(page):
    assert await page.evaluate("charts.data[0].y") == ARRIVALS.tolist()
    lines = await page.evaluate("Object.fromEntries(charts.data.filter(l => l.yaxis == 'y2').map(l => [l.name, l.y]))")
    assert min(np.subtract(lines[f"{LONG_NAME}, ready"], lines[LONG_NAME])) < 0


async def test_no_two_policies_share_a_colour(page):
    colours = await page.locator("#results input").evaluate_all("all => all.map(b => getComputedStyle(b).accentColor)")
    assert len(set(colours)) == len(NAMES)


async def test_the_warm_up_has_a_label_that_no_line_crosses(page):
    label = await page.locator(".annotation", has_text="Warm-up").bounding_box()
    charts, traffic = (
        await page.locator("#charts").bounding_box(),
        await page.locator("#charts .xy .nsewdrag").bounding_box(),
    )
    assert charts["y"] <= label["y"] <= traffic["y"] - label["height"]


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
async def test_nothing_is_cut(page, width):
    await resize(page, width)
    assert await page.evaluate(CUT) == []
    assert await page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [PHONE, DESKTOP])
async def test_on_paper_each_figure_and_chart_is_whole_and_dark_on_white(page, width, scheme):
    await resize(page, width)
    await page.emulate_media(color_scheme=scheme)
    words = " ".join(await page.locator("#results td").all_text_contents()).split()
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
    await page.wait_for_function("() => charts.layout.width == charts.clientWidth")


async def test_a_drag_zooms_and_rescales_until_a_reset_or_a_double_click(page):
    await resize(page, DESKTOP)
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


async def test_on_a_phone_the_name_cost_and_verdict_share_a_line(page):
    await resize(page, PHONE)
    row = page.locator("#results tr", has_text=LONG_NAME)
    name, cost, verdict = [await row.locator(part).bounding_box() for part in ("th", "[data-column=Cost]", ".mark")]
    assert name["width"] > 100
    assert max(abs(cost["y"] - name["y"]), abs(verdict["y"] - name["y"])) < 10


async def test_on_a_phone_buttons_zoom_and_a_swipe_on_the_charts_scrolls(page):
    await resize(page, PHONE)
    await page.get_by_text("Zoom in").tap()
    await page.get_by_text("Later").tap()
    await page.wait_for_function("() => charts.data[0].x[0] == '2026-01-05T00:07:30'")
    await page.get_by_text("Reset zoom").tap()

    await page.evaluate("charts.scrollIntoView()")
    before, touch = await page.evaluate("scrollY"), await page.context.new_cdp_session(page)
    for kind, y in [("touchStart", 300), *(("touchMove", y) for y in range(280, 80, -40))]:
        await touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}]})
    await touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    await page.wait_for_function(f"() => scrollY > {before + 100}")


async def test_the_boxes_legend_and_charts_agree_even_after_back(page):
    async def check_agreement():
        ticked = await page.evaluate(TICKED)
        assert ("kpa" in ticked, MARKUP in ticked) == (True, False)
        await page.wait_for_function(f"() => String({DRAWN}) == String({TICKED})")
        assert await page.evaluate(PRESSED) == ticked

    await resize(page, DESKTOP)
    await page.get_by_label("kpa").check()
    await page.get_by_role("button", name=MARKUP).click()
    await check_agreement()
    await page.goto("about:blank")
    await page.go_back()
    await check_agreement()


async def test_without_scripts_it_says_why_there_are_no_charts(without_scripts):
    assert "The charts need JavaScript" in await without_scripts.inner_text("#over-time")
    assert not await without_scripts.locator("#charts").is_visible()


async def test_a_cap_that_is_too_low_is_named_as_the_cause(without_scripts):
    text = await without_scripts.inner_text("main")
    assert "Nothing meets the objective, because the cap of 1 replica is too low" in text
    assert "smallest that meets" not in text


async def test_the_page_states_the_limits_of_the_model_and_only_true_defaults(without_scripts):
    text = await without_scripts.inner_text("main")
    assert "replicas never fail" in text
    assert "100ms a token (TPOT) (default; --objective)" in text


async def test_llm_servers_get_a_chart_for_each_limit(without_scripts):
    data = json.loads(await without_scripts.text_content("#data"))
    assert {chart["key"]: chart["limit"] for chart in data["latencies"]} == {"ttft": 2.5, "tpot": 0.1}
    assert {len(run[key]) for run in data["runs"] for key in ("ttft", "tpot")} == {len(data["rate"])}


@pytest.mark.parametrize("width", WIDTHS)
async def test_the_widest_table_fits_any_window(without_scripts, width):
    await without_scripts.set_viewport_size({"width": width, "height": 900})
    assert await without_scripts.evaluate(CUT) == []
