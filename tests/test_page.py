"""The report, with text in it that looks like markup and formulas."""

import csv
import json
import os
import shutil

import pandas as pd
import pytest

from vestige.spreadsheet import write_csv

MARKUP = "<script>document.title='ran'</script><b id='injected'>$x^$ & {{ 1 + 1 }}</b>"


def test_no_cell_becomes_a_formula(tmp_path):
    texts = ["=1+1", "+x", "-x", "@x", " =x", "\tx", "a=b", None]
    write_csv(pd.DataFrame({"text": texts, "number": -1.5}), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open() as file:
        cells = list(csv.reader(file))[1:]
    assert cells == [[f"'{text}", "-1.5"] for text in texts[:6]] + [["a=b", "-1.5"], ["", "-1.5"]]


@pytest.fixture
def page(project):
    path = project.stored("seed-0/planted/step-0/behaviour") / "behaviour.json"
    result = json.loads(path.read_text())
    result["answer"][0] = result["leaf"][0] = MARKUP
    path.write_text(json.dumps(result))
    record = project.record("seed-0/planted/step-0/behaviour")
    record["files"][path.name] = path.stat().st_size
    path.with_name("record.json").write_text(json.dumps(record))
    project.configure(
        verdict={"probe_ceiling": 0.8}, report={"compare_with_post": True, "layers": [1]}
    )
    project.run("run", module="vestige")
    return project.results / "report.html"


def test_model_text_is_escaped(page):
    html = page.read_text()
    assert "<script" not in html and html.count("&lt;script&gt;") == 2
    assert "Beside the post" in html


@pytest.mark.browser
def test_the_page_in_a_browser(page, tmp_path_factory):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = (
        "headless disable-gpu disable-background-networking disable-component-update no-first-run"
    )
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    alone = shutil.copy(page, tmp_path_factory.mktemp("alone"))
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        browser.get(f"file://{alone}")
        assert browser.title == "tiny · Vestige"
        assert browser.find_element("id", "answer").text.startswith("sft: inconclusive after 20")
        assert MARKUP in browser.find_element("id", "samples").text
        assert not browser.find_elements("id", "injected")
        widths = browser.execute_script("return [...document.images].map(i => i.naturalWidth)")
        assert len(widths) == 18 and min(widths) > 500
        assert browser.get_log("browser") == []
        for width in 1300, 500:
            browser.set_window_size(width, 900)
            assert browser.execute_script(
                "return document.documentElement.scrollWidth <= innerWidth"
            )
