from driftspan.report import Link, Page

MARKUP = '"><script>console.log(1)</script>$\\frac$'


def test_text_stays_text(browser, tmp_path):
    page = Page(MARKUP, MARKUP, MARKUP)
    page.heading(MARKUP, MARKUP)
    page.facts({MARKUP: MARKUP})
    page.table([MARKUP, "link"], [[MARKUP, Link(MARKUP, "javascript:x")]])
    with page.plot(MARKUP) as axes:
        axes.set_title(MARKUP)
    (tmp_path / "page.html").write_text(page.html(), encoding="utf-8")
    assert "<script" not in page.html()
    assert 'href="./javascript%3Ax"' in page.html()
    assert "&lt;script&gt;console.log(1)" in browser(tmp_path / "page.html")
