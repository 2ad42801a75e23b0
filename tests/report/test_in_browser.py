"""Reports are clicked through in Chromium. Their numbers are checked in test_charts.py."""

import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from driftspan.doa import CircularArray, Emitter, make_capture
from driftspan.report import Link, Page
from driftspan.spectrum import make_deployment
from tests.tables import sample

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

NAMES = [
    "</script><script>console.log(1)</script>",
    "<b>a</b><br>&amp; <!-- %{x} $x^2$",
    '<a href="x">b</a>',
    "constructor",
]
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# Where a point of a trace is drawn in the window.
LOCATE = """(chart, [name, index]) => {
    const trace = chart._fullData.find((each) => each.name === name);
    const {xaxis, yaxis} = chart._fullLayout, box = chart.getBoundingClientRect();
    return [box.x + xaxis._offset + xaxis.d2p(trace.x[index]),
            box.y + yaxis._offset + yaxis.d2p(trace.y[index])];
}"""


@pytest.fixture(scope="module")
def chromium():
    if (program := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic", *OFFLINE]
        yield driver.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def browse(chromium):
    """Open a folder's report. The console must stay silent, and the network unasked."""
    # Times must not move with the reader's zone.
    page = chromium.new_page(viewport={"width": 1200, "height": 2400}, timezone_id="Asia/Tokyo")
    troubles = []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("request", lambda r: r.url.startswith(("file:", "blob:")) or troubles.append(r.url))

    def open_report(folder):
        page.goto(Path(folder, "report.html").resolve().as_uri(), timeout=120_000)
        expect(page.locator(".chart:not(.js-plotly-plot)")).to_have_count(0)
        return page

    yield open_report
    page.close()
    assert not troubles


@pytest.fixture
def plant(cli):
    """Two faults, from the rows 1500 and 2000, in sensors with awkward names."""
    row = pl.row_index()
    table = sample(3000, spikes=0).with_columns(
        pl.col("s0") + 8 * row.is_between(2000, 2059), pl.col("s1") + 8 * row.is_between(1500, 1519)
    )
    table.rename({f"s{j}": name for j, name in enumerate(NAMES)}).write_parquet("in.parquet")


def locate(chart, name, index):
    return chart.evaluate(LOCATE, [name, index])


def point_at(page, x, y):
    page.mouse.move(x, y)
    expect(page.locator(".hovertext")).to_have_count(1)
    return page.locator(".hovertext")


def x_ranges(page):
    return page.locator(".timeline").evaluate_all("(all) => all.map((c) => c.layout.xaxis.range)")


def column(page, index):
    return page.locator("table").first.locator(f"td:nth-child({index + 1})").all_inner_texts()


@pytest.mark.usefixtures("plant")
def test_timelines_show_values_and_zoom_together(cli, browse):
    cli("monitor", "in.parquet", "-o", "out")
    page = browse("out")
    score, blame = page.locator(".timeline").all()
    told = point_at(page, *locate(score, "score", 630))
    expect(told).to_have_text(re.compile(r"2024-03-01 10:\d\d:00, row 6\d\dscore .+threshold .+"))

    whole, first_day = x_ranges(page), blame.locator("g.xtick", has_text="Mar 1")
    (left, y), (right, _) = locate(score, "score", 1900), locate(score, "score", 2200)
    page.mouse.move(left, y)
    page.mouse.down()
    page.mouse.move(right, y, steps=4)
    page.mouse.up()
    expect(first_day).to_have_count(0)
    zoomed = x_ranges(page)
    assert zoomed[0] == zoomed[1]
    assert zoomed[0][0].startswith("2024-03-02 07:")

    score.hover()
    score.locator("[data-title='Reset axes']").click()
    expect(first_day).to_have_count(1)
    assert np.array_equal(np.array(x_ranges(page), "M8[s]"), np.array(whole, "M8[s]"))
    page.get_by_text("Zoom the timeline to it").click()
    expect(first_day).to_have_count(0)


@pytest.mark.usefixtures("plant")
def test_choosing_an_event_shows_its_sensors_by_their_own_names(cli, browse):
    cli("monitor", "in.parquet", "-o", "out")
    page = browse("out")
    title, sensor = page.locator("#chosen h3"), page.locator("#chosen .annotation").first
    expect(title).to_contain_text("row 2,000")
    expect(sensor).to_have_text(NAMES[0])
    expect(page.locator("#chosen .legendtext")).to_have_text(["expected", "seen"])
    page.get_by_role("cell", name="1,500", exact=True).click()
    expect(sensor).to_have_text(NAMES[1])

    x, y = locate(page.locator(".timeline").first, "event", 0)
    point_at(page, x, y)
    page.mouse.click(x, y)
    expect(title).to_contain_text("row 2,000")
    expect(page.locator("[aria-current=true]")).to_contain_text("2,000")
    blame = page.locator(".timeline").last
    assert set(blame.locator("g.ytick").all_text_contents()) > set(NAMES[1:])
    name = blame.locator("g.ytick", has_text=NAMES[1]).bounding_box()
    x = locate(blame, "trace 0", 0)[0] + 2
    x += (locate(blame, "trace 0", 400)[0] - x) * 1510 / 3000
    expect(point_at(page, x, name["y"] + name["height"] / 2)).to_contain_text(NAMES[1])
    assert not page.locator("svg a").count()


@pytest.mark.usefixtures("plant")
def test_track_names_its_components_sensors(cli, browse):
    cli("track", "in.parquet", "-o", "out")
    page = browse("out")
    assert page.locator(".chart").last.locator("g.xtick").all_text_contents()[1:4] == NAMES[1:]
    page.locator("[data-choice='1']").press("Enter")
    expect(page.locator("#chosen h3")).to_contain_text("2. Score")


def test_tables_sort_and_text_stays_text(browse, tmp_path):
    report = Page(NAMES[0], NAMES[0], NAMES[0])
    report.heading(NAMES[0], NAMES[0])
    report.facts({NAMES[0]: NAMES[0]})
    rows = [["b10", 1200], [Link("b9", "javascript:x"), None], [NAMES[0], -3.5], ["a", 90]]
    report.table([NAMES[0], "Size"], rows)
    (tmp_path / "report.html").write_text(report.html(), encoding="utf-8")
    page = browse(tmp_path)
    assert page.inner_text("body").count(NAMES[0]) == 9
    assert page.get_by_text("b9").get_attribute("href") == "./javascript%3Ax"
    page.get_by_text("Size").click()
    assert column(page, 1) == ["-3.5", "90", "1,200", "–"]
    page.get_by_text("Size").click()
    assert column(page, 1) == ["1,200", "90", "-3.5", "–"]
    page.locator("th").first.click()
    assert column(page, 0) == [NAMES[0], "a", "b9", "b10"]


def test_the_index_of_many_streams_leads_to_their_charts(cli, browse):
    sample(330).with_columns(device=np.arange(330) % 11).write_csv("in.csv")
    cli("track", "in.csv", "--by", "device", "-o", "out", "--method", "grouse")
    page = browse("out")
    page.get_by_role("link", name="7", exact=True).click()
    expect(page.locator(".js-plotly-plot.timeline")).to_have_count(1)


def test_a_video_event_leads_to_its_picture(cli, browse):
    image = pytest.importorskip("PIL.Image")
    pytest.importorskip("av")
    Path("frames").mkdir()
    scene = np.random.default_rng(0).uniform(60, 120, (48, 64))
    for t in range(220):
        frame = scene + np.random.default_rng(t).normal(size=scene.shape)
        for start, length in (50, 30), (160, 15):
            if 0 <= t - start < length:
                frame[20:32, t - start : t - start + 12] = 230
        image.fromarray(frame.astype(np.uint8)).save(f"frames/{t:03d}.png")
    cli("video", "frames", "-o", "out")
    page = browse("out")
    cards, ring = page.locator("figure"), page.locator(".xy2 .point").nth(1).bounding_box()
    x, y = ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2
    expect(point_at(page, x, y)).to_have_text("event 2")
    page.mouse.click(x, y)
    expect(cards.nth(1)).to_have_attribute("aria-current", "true")
    page.get_by_role("button", name="length").click()
    expect(cards.first).to_have_attribute("aria-current", "true")


def test_the_other_reports_draw_and_take_a_choice(cli, browse):
    ring = CircularArray(5, radius_m=0.25)
    np.savetxt("ring.csv", ring.positions, delimiter=",", header="x,y,z", comments="")
    np.save("iq.npy", make_capture(ring, [Emitter(40, 20, 3e5)], 0.05))
    radio = "doa", "iq.npy", "--array", "ring.csv", "--carrier-hz", 433.92e6
    site = make_deployment(100, duty_cycle=0.5, snr_db=5)
    pl.DataFrame(site.reports_db).write_csv("reports.csv")
    for command in (
        ["demo"],
        ["spectrum", "reports.csv", "--noise-floor-db", site.noise_floor_db],
        [*radio, "--sample-rate-hz", 2.4e6],
        [*radio, "--snapshots", "--every", 1000],
    ):
        cli(*command, "-o", "out", "--force")
        page = browse("out")
        page.locator("[data-choice]").last.click()
        assert page.locator(".timeline").first.evaluate("(chart) => chart.layout.shapes.length")
        shutil.rmtree("out")
