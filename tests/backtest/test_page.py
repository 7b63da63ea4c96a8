"""The report, in a real browser with no network."""

import numpy as np
from playwright.async_api import expect

from setpoint.backtest.candidates import Candidate
from setpoint.backtest.comparison import compare
from setpoint.backtest.jobs import Run
from setpoint.backtest.page import render_page
from setpoint.backtest.scenario import build_scenario
from setpoint.backtest.traces.trace import Trace
from support.console import chromium

MARKUP = "</script><b>R&D</b> {{ 7 }}"
PATIENCE_MS = 120_000


async def test_the_report_draws_offline_and_shows_names_as_text(tmp_path):
    trace = Trace(MARKUP, 1_767_571_200, np.repeat([10.0, 30.0, 10.0], 300), [MARKUP])
    own = Candidate(MARKUP, "ray", {"policy": {"type": "ray", "target_ongoing_requests": 5}})
    comparison = compare(build_scenario(trace, {"warm_up": 60}), [Run(own)], ["predictive", "kpa"], processes=1)
    report = tmp_path / "report.html"
    report.write_text(render_page(comparison), encoding="utf-8")

    async with chromium() as browser:
        page, troubles, fetched = await browser.new_page(offline=True), [], []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda request: fetched.append(request.url))
        await page.goto(report.as_uri())

        legend, drawn = page.locator(".legendtext"), ["needed, if always full", MARKUP, "predictive", "fixed"]
        await expect(legend).to_have_text(drawn, timeout=PATIENCE_MS)
        await page.get_by_label("kpa").check()
        await expect(legend).to_have_text([*drawn[:3], "kpa", "fixed"], timeout=PATIENCE_MS)
        assert await page.inner_text("h1") == f"Backtest of {MARKUP}"
        assert await page.locator("#results tbody th").all_inner_texts() == [*drawn[1:3], "kpa", "fixed", "lower bound"]
        assert await page.evaluate("document.getElementById('charts').data[0].y") == trace.arrivals.tolist()
    assert (troubles, fetched) == ([], [report.as_uri()])
