"""Make these pages' pictures again. From the checkout: python -m docs.examples.make_pictures"""

import io
import shutil
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from driftspan.cli import main
from tests.manual import run_page

FOLDER = Path(__file__).resolve().parent
# Each page's report, and the elements at the top and the bottom of its picture.
VIEWS = {
    "plant": ("out", ".timeline", "#chosen"),
    "footage": ("out/yard", ".timeline", ".gallery"),
    "array": ("out", ".timeline", ".table"),
}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def command(*arguments):
    with suppress(SystemExit):
        main(arguments)


def screenshot(folder, top, bottom):
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1000, "height": 2400})
        page.goto(Path(folder, "report.html").resolve().as_uri())
        first, last = (page.locator(each).first.bounding_box() for each in (top, bottom))
        height = last["y"] + last["height"] - first["y"] + 8
        return io.BytesIO(page.screenshot(clip=first | {"x": 0, "width": 1000, "height": height}))


if __name__ == "__main__":
    for page in sorted(FOLDER.glob("*.md")):
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            run_page(page, command)
            view, name = VIEWS.get(page.stem), f"{page.stem}.png"
            picture = Image.open(screenshot(*view) if view else name).convert("RGB")
            picture.quantize(128, Image.Quantize.FASTOCTREE).save(FOLDER / name, optimize=True)
