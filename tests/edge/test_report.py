"""The HTML report, in a real browser."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from odet_edge.formats import save
from tests.edge.made_up import made_up
from tests.support import HARBOUR

MARKUP = "</script><img src=x onerror=alert(1)><!--"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser):
    """Open a report of some results, which must raise no error and fetch nothing."""
    page = browser.new_page()
    surprises = []
    page.on("pageerror", lambda error: surprises.append(error))
    page.on("request", lambda r: r.url.endswith("report.html") or surprises.append(r.url[:80]))

    def open_report(*results):
        save(results, "report.html")
        page.goto(Path("report.html").absolute().as_uri())
        return page

    yield open_report
    page.close()
    assert [item for item in surprises if not str(item).startswith(("data:", "blob:"))] == []


def middle_brightness(canvas):
    return canvas.evaluate(
        """c => c.getContext("2d").getImageData(c.width / 2 - 2, c.height / 2 - 2, 4, 4).data
            .filter((_, i) => i % 4 == 0).reduce((a, b) => a + b) / 16"""
    )


def coloured_pixels(canvas):
    return canvas.evaluate(
        """c => c.getContext("2d").getImageData(0, 0, c.width, c.height).data
            .filter((red, i, all) => i % 4 == 0 && red - all[i + 2] > 100).length"""
    )


def cells(table):
    return [row.split("\t") for row in table.inner_text().splitlines() if row]


def test_the_map_and_the_crops(show, detector, harbour):
    small = detector.detect(HARBOUR)[:10]
    small = replace(small, class_names=(MARKUP, *small.class_names[1:]))
    small.labels[:2] = 0
    small.scores[:] = np.linspace(0.96, 0.6, 10)
    # Its crops come from sheets, as the scene is too wide to be kept whole.
    wide = detector.detect(np.pad(harbour, [(0, 0), (4096, 0)]))
    page = show(small, replace(wide, scene=replace(wide.scene, name=MARKUP)))

    total, crops, view = page.locator("#total"), page.locator("#crops button"), page.locator("#map")
    expect(total).to_have_text("10 objects")
    expect(page.locator("#classes label").first).to_have_text(f"{MARKUP}2")
    assert page.locator("img").count() == 0
    expect(crops.first).to_contain_text(f"{small.length_m[0]:.0f} m")

    page.locator("#classes input").first.uncheck()
    expect(crops).to_have_count(8)
    page.locator("#score").fill("0.79")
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

    page.locator("#score").fill("0.6")
    for index in (0, 1):  # ships are bright on a dark sea, so a crop or a view that misses is dark
        page.locator("#scene").select_option(index=index)
        expect(page).to_have_title(f"Detections in {MARKUP if index else 'harbour.tif'}")
        assert middle_brightness(crops.first.locator("canvas")) > 120
        assert coloured_pixels(crops.first.locator("canvas")) > 50  # its box
        crops.first.click()
        view.screenshot()
        assert middle_brightness(view) > 90


def test_the_summary_and_the_table_on_a_phone(show):
    first, second = made_up("a.tif", 30), made_up("b.tif", 10, seed=1)
    first = replace(
        first,
        scene=replace(first.scene, acquired="2026-05-01T10:20:30Z"),
        record={"model": {"name": "mine.onnx"}},
        columns={"zone": np.array(["=berth"] * 4 + ["port"] * 26, object)},
    )
    page = show(first, second)
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#headline")).to_have_text("40 objects in 2 scenes: 20 ship, 20 buoy")
    for fact in ("54.1477° N, 3.0015° E", "2026-05-01 10:20 UTC", "mine.onnx"):
        expect(page.locator("#facts")).to_contain_text(fact)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert cells(page.locator("#scene-totals"))[1:] == [
        ["a.tif", "30", "15", "15"],
        ["b.tif", "10", "5", "5"],
        ["Total", "40", "20", "20"],
    ]
    assert [row[:2] for row in cells(page.locator("#zone-totals"))[1:4]] == [
        ["=berth", "4"],
        ["port", "26"],
        ["No zone", "10"],
    ]

    lengths = np.concatenate([first.length_m, second.length_m])
    bars, _ = np.histogram(lengths, np.arange(0, 22, 2))
    assert page.locator(".bar .count").all_inner_texts() == [str(n) for n in bars if n]

    page.locator("#fit").click()
    expect(page.locator("#scale-bar")).to_have_text("50 m")  # a quarter of the scene's width
    bar, view = (page.locator(name).bounding_box()["width"] for name in ("#scale-bar", "#map"))
    assert bar == pytest.approx(view / 4, abs=1)

    page.get_by_role("button", name="Length (m)").click()
    assert page.locator("#objects td").nth(3).inner_text() == f"{lengths.min():.1f}"
    with page.expect_download() as download:
        page.locator("#download").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [float(row["length_m"]) for row in rows] == pytest.approx(sorted(lengths), abs=1e-3)
    assert {row["zone"] for row in rows} == {"'=berth", "port", ""}


def test_small_objects_show_in_a_vast_scene_whose_image_is_gone(show):
    found = made_up(count=1)
    page = show(replace(found, scene=replace(found.scene, source=None, width=90_000)), found[:0])
    expect(page.locator("#total")).to_have_text("1 object")
    page.locator("#map").screenshot()
    assert coloured_pixels(page.locator("#map")) >= 9
