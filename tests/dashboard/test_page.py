import csv
import importlib.util
import io
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import foretune as ft
from benchmarks.services.browser import chromium, dashboard

DRAWN = "main:not(:has([data-figure]:not([data-drawn=fully])))"
HTML, FORMULA = '<img src=x onerror="document.title=1">', "=1+1"


@pytest.fixture(scope="module")
def browser(require):
    require(None if importlib.util.find_spec("playwright") else "Playwright is not installed")
    require(None if shutil.which("chromium") else "Chromium is not on PATH")
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """It may log no error, which a breach of the content policy would be, and may ask no other host."""
    faults = []
    with closing(browser.new_page(viewport={"width": 1300, "height": 900})) as opened:
        opened.set_default_timeout(90_000)
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on(
            "console", lambda line: line.type == "error" and "net::" not in line.text and faults.append(line)
        )
        local = ("http://127.0.0.1:", "blob:", "data:", "file:")
        opened.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
        yield opened
    assert faults == []


def brightness(locator):
    from PIL import Image, ImageStat

    return ImageStat.Stat(Image.open(io.BytesIO(locator.screenshot())).convert("L")).mean[0]


def test_a_live_study_from_figure_to_trial_to_what_if(page, stopped_store, tmp_path):
    store = shutil.copy(stopped_store, tmp_path)
    with ft.Study(store=store, stopper="none") as study, dashboard(store) as (url, _):
        page.goto(url)
        page.wait_for_selector(DRAWN)
        assert "90% bands" in page.text_content("#curves figcaption")
        assert page.text_content("#reasons li") == "trial 11stoppedit is <i>odd</i>"

        frame = page.locator("#best .picture")
        box = frame.bounding_box()
        address = f"{url}api/figure/best?width={box['width']}&height={box['height']}"
        x, y, number = page.request.get(address).json()["spots"][0]
        frame.click(position={"x": x * box["width"], "y": y * box["height"]})
        page.wait_for_selector(f"#trial-name:text-is('Trial {number:.0f}')")

        page.locator("th button").first.press("Enter")
        page.wait_for_selector("th[aria-sort=ascending]")
        page.locator("tbody a").nth(3).press("Enter")
        page.wait_for_selector("#trial-name:text-is('Trial 3')")
        page.fill("[name=decay_from]", "150")
        page.wait_for_selector("#outcome :text('With your change')")
        assert page.input_value("[name=shape]") == "linear"

        def settled():
            return page.evaluate("[scrollY, document.activeElement.name, document.activeElement.value]")

        page.wait_for_selector("#forecast:not(.waits)")
        before = settled()
        run = study.ask()
        run.report(step=10, val_loss=1.0)
        page.wait_for_selector("#headlines :text('1 running')")
        assert settled() == before
        assert page.text_content("#trial-name") == "Trial 3"
        page.locator("#trials").scroll_into_view_if_needed()
        page.wait_for_selector("tbody tr:nth-child(13) .running")
        assert page.text_content("tr[aria-current=true] a") == "3"

        assert brightness(frame) > 200
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 360, "height": 700})
        assert brightness(frame) < 80
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.wait_for_selector("#trouble:has-text('does not answer')")


def test_an_empty_store_fills_and_odd_names_stay_text(page, tmp_path):
    store = tmp_path / "s.db"
    ft.Study({"x": ft.Float(0, 1)}, store=store, name="first").close()
    space = {HTML: ft.Choice([HTML, FORMULA]), FORMULA: ft.Float(0, 1)}
    aims = {"minimize": HTML + "!", "maximize": "+b"}
    with (
        ft.Study(space, store=store, name=HTML, **aims) as study,
        dashboard(store, "--name", "first") as (url, _),
    ):
        page.goto(url)
        page.wait_for_selector("#waiting:has-text('No trials yet')")
        for number in range(30):
            study.add(
                {HTML: [HTML, FORMULA][number % 2], FORMULA: 0.5}, {HTML + "!": number, "+b": number % 7}
            )
        study.tell(study.ask(), error=HTML)
        page.select_option("#study", HTML)
        page.wait_for_selector(DRAWN)
        page.click("#next")
        page.wait_for_selector("#count:has-text('page 2 of 2')")
        assert page.title().startswith(HTML)
        assert page.locator("img[src=x]").count() == 0
        assert {HTML, FORMULA} <= set(page.locator("th").all_text_contents())
        assert "7 of 30" in page.text_content("#pareto figcaption")

        for link, name in (("#csv", "t.csv"), ("#report", "r.html")):
            with page.expect_download() as download:
                page.click(link)
            download.value.save_as(tmp_path / name)
    cells = {cell for row in csv.reader(io.StringIO((tmp_path / "t.csv").read_text("utf-8"))) for cell in row}
    assert {HTML, "'=1+1", "'+b"} <= cells
    assert FORMULA not in cells
    page.goto((tmp_path / "r.html").as_uri())
    assert page.title() == HTML
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4


def test_the_page_outlives_a_store_that_is_deleted_and_made_anew(page, stopped_store, tmp_path):
    store = Path(shutil.copy(stopped_store, tmp_path))
    with dashboard(store) as (url, _):
        page.goto(f"{url}#9")
        page.wait_for_selector("#trial-name:text-is('Trial 9')")
        store.unlink()
        page.wait_for_selector("#trouble:has-text('no store')")
        assert list(tmp_path.iterdir()) == []
        with ft.Study({"x": ft.Float(0, 1)}, maximize="score", store=store) as study:
            study.add({"x": 0.5}, 7.0)
        page.wait_for_selector("#best figcaption:has-text('Higher is better')")
        page.wait_for_selector("#trial-name:text-is('Trial 0')")
        assert page.is_hidden("#trouble")


def test_a_growing_log_is_forecast_as_the_command_does(page, tmp_path):
    def write(count):
        log.write_text(
            "step,val_loss\n" + "".join(f"{step},{1 + step**-0.5}\n" for step in range(1, count + 1))
        )

    log = tmp_path / "<b>run.csv"
    write(20)
    with dashboard(tmp_path) as (url, _):
        page.goto(url)
        page.wait_for_selector("#forecast figcaption:has-text('to step 40')")
        write(30)
        page.wait_for_selector("#forecast figcaption:has-text('to step 60')")
        assert page.text_content("#trial-name") == "<b>run.csv"
        page.fill("[name=peak]", "0.5")
        page.wait_for_selector("#outcome :text('With your change')")
        shown = list(map(float, page.locator("#outcome .value").all_text_contents()))
    expected = [ft.forecast(ft.read_log(log), schedule=one).final.median for one in (None, "halve")]
    assert shown == pytest.approx(expected, abs=6e-4)
    assert list(tmp_path.iterdir()) == [log]
