import csv
import shutil

import pytest
from playwright.sync_api import sync_playwright

from helpers import write_table

NAME = "<b>=1+1"
FORMULA = "=cmd|x"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
WIDER_THAN_THE_PAGE = """[...document.querySelectorAll('table, svg, p')]
    .filter(own => own.getBoundingClientRect().right > document.documentElement.clientWidth).length"""


@pytest.fixture(params=["study", "simulate"])
def folder(request, fedward, tmp_path):
    option = "--data" if request.param == "study" else "--site"
    pairs = [f"{name}={write_table(tmp_path / f'{n}.npz', 50, seed=n)}" for n, name in enumerate((NAME, FORMULA))]
    (tmp_path / "study.yaml").write_text(
        f"task: seizure\ntitle: '{NAME}'\nsettings: {{rounds: 3}}\ngrid: {{lr: [0.01, 0.1]}}"
    )
    start = [tmp_path / "study.yaml", "--workers", 1] if option == "--data" else ["seizure-fedavg", "--engine", "local"]
    assert fedward(request.param, *start, option, pairs[0], option, pairs[1], "--out", tmp_path / "out")[0] == 0
    return tmp_path / "out"


def test_names_stay_text_in_the_csv_and_the_report_can_be_written_again(folder, fedward):
    before = (folder / "results.csv").read_text()
    assert {row["site"] for row in csv.DictReader(before.splitlines())} == {"All sites", NAME, f"'{FORMULA}"}
    for name in ("report.html", "results.csv"):
        (folder / name).unlink()
    assert fedward("report", folder)[0] == 0
    assert ((folder / "results.csv").read_text(), (folder / "report.html").exists()) == (before, True)


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
def test_the_page_is_whole_offline_on_a_laptop_and_in_print(folder):
    with sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=BROWSER).new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.set_viewport_size({"width": 1280, "height": 720})
        page.goto((folder / "report.html").as_uri())
        assert asked == [page.url]
        assert page.get_by_role("cell", name=NAME, exact=True).count() > 0
        assert page.locator("svg text", has_text=NAME).count() > 0
        assert page.locator("b", has_text="=1+1").count() == 0
        assert page.locator(".answer").bounding_box()["y"] < 300
        assert page.locator("svg").count() >= 5
        assert page.evaluate(WIDER_THAN_THE_PAGE) == 0
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 718, "height": 1047})  # A4 inside margins of 1 cm
        assert page.evaluate(WIDER_THAN_THE_PAGE) == 0
        assert 1 < page.pdf(format="A4").count(b"/Type /Page\n") < 8
