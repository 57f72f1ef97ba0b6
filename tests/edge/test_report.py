"""The HTML report, in a real browser."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from odet_edge.formats import save
from tests.support import HARBOUR

MARKUP = "</script><img src=x onerror=alert(1)><!--"


@pytest.fixture
def page(detector, harbour, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    small = detector.detect(HARBOUR)
    small = replace(small, class_names=(MARKUP, *small.class_names[1:]))
    small.labels[:2] = 0
    small.scores[:] = np.linspace(0.95, 0.6, 12)
    wide = detector.detect(np.pad(harbour, [(0, 0), (4096, 0)]))  # its crops come from sheets
    save([small, replace(wide, scene=replace(wide.scene, name=MARKUP))], "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        surprises = []
        page.on("pageerror", lambda error: surprises.append(error))
        page.on("request", lambda r: r.url.endswith("report.html") or surprises.append(r.url[:80]))
        page.goto((tmp_path / "report.html").as_uri())
        yield page
        assert [item for item in surprises if not str(item).startswith("data:")] == []


def middle_brightness(canvas):
    return canvas.evaluate(
        """c => c.getContext("2d").getImageData(c.width / 2 - 2, c.height / 2 - 2, 4, 4).data
            .filter((_, i) => i % 4 == 0).reduce((a, b) => a + b) / 16"""
    )


def test_the_report(page):
    total, crops, view = page.locator("#total"), page.locator("#crops button"), page.locator("#map")
    expect(total).to_have_text("12 objects")
    expect(page.locator("#classes label").first).to_have_text(f"{MARKUP}2")
    assert page.locator("img").count() == 0

    page.locator("#classes input").first.uncheck()
    expect(crops).to_have_count(10)
    page.locator("#score").fill("0.8")
    expect(total).to_have_text("3 objects")

    views = [view.screenshot()]
    page.mouse.move(300, 300)
    page.mouse.wheel(0, -400)
    views.append(view.screenshot())
    page.mouse.down()
    page.mouse.move(400, 350)
    page.mouse.up()
    views.append(view.screenshot())
    assert len(set(views)) == 3

    for index in (0, 1):  # ships are bright on a dark sea, so a crop or a view that misses is dark
        page.locator("#scene").select_option(index=index)
        expect(page).to_have_title(f"Detections in {MARKUP if index else 'harbour.tif'}")
        assert middle_brightness(crops.first.locator("canvas")) > 120
        crops.first.click()
        view.screenshot()
        assert middle_brightness(view) > 90
