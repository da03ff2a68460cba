"""The report's diagnostics, and report.html in a browser."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import kg_complete
from kg_complete.pipeline.diagnostics import compute_diagnostics
from kg_core.training.budget import MeasuredRates, TimeBudget

BROWSER_PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = "</td><script>document.title='ran'</script><img src=x onerror=alert(1)>"
PHONE_VIEWPORT = {"width": 380, "height": 700}


@pytest.mark.parametrize(
    ("seconds_per_compile_unit", "batch_seconds", "has_suggestions"),
    [(1.0, 0.1, True), (1.0, None, True), (400.0, 0.1, False), (400.0, None, False), (1.0, 200.0, False)],
)
def test_diagnostics_are_skipped_if_measured_rates_exceed_the_time_limit(
    model, seconds_per_compile_unit, batch_seconds, has_suggestions
):
    report = {key: value for key, value in model.report.items() if key not in ("baseline", "suggestions")}
    budget = TimeBudget(minutes=10, rates=MeasuredRates(seconds_per_compile_unit))
    result = compute_diagnostics(model.replace_results(report), budget, batch_seconds, will_refit=False)
    assert result.report["baseline"] == model.report["baseline"]
    assert result.report.get("suggestions") == (model.report["suggestions"] if has_suggestions else None)


def test_save_does_not_replace_a_foreign_report_file(model, tmp_path):
    (tmp_path / "report.html").write_text("user content")
    model.save(tmp_path, overwrite=True)
    assert (tmp_path / "report.html").read_text() == "user content"


@pytest.fixture(scope="module")
def browser():
    if not BROWSER_PATH:
        pytest.skip("Chromium is not on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER_PATH)


def open_report(browser, directory):
    """Returns the page, after asserting that it requests nothing else, logs nothing and fits a phone's width."""
    page = browser.new_page(viewport=PHONE_VIEWPORT)
    requested_urls = []
    console_messages = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("console", console_messages.append)
    page.goto((directory / "report.html").as_uri())
    assert (requested_urls, console_messages) == ([page.url], [])
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
    return page


def test_page_shows_the_metrics_suggestions_and_charts(browser, model, model_directory):
    page = open_report(browser, model_directory)
    report = model.report
    card_text = page.locator(".cards p").first.inner_text()
    assert card_text.startswith(f"{report['test']['hits@1']:.0%}")
    assert card_text.endswith(f"baseline: {report['baseline']['hits@1']:.0%}")
    assert sorted(page.locator("#relations td:first-child").all_inner_texts()) == model.graph.relations.labels
    assert report["suggestions"][0]["tail"] in page.locator("#suggestions td").first.inner_text()
    assert page.locator("#calibration circle").count() > 1
    markers = page.locator("#curves svg").first.locator("circle").all()
    y_coordinates = [marker.bounding_box()["y"] for marker in markers]
    valid_mrrs = [evaluation["valid_mrr"] for evaluation in report["stages"][0]["history"]]
    assert np.corrcoef(y_coordinates, valid_mrrs)[0, 1] < -0.99


def test_page_escapes_markup_in_names_paths_and_messages(browser, model, tmp_path):
    def replace_names(vocabulary):
        return replace(vocabulary, names=[MARKUP + "x" * 2000] * len(vocabulary))

    entities = replace_names(model.graph.entities)
    graph = replace(model.graph, entities=entities, relations=replace_names(model.graph.relations), notes=(MARKUP,))
    suggestions = [triple | {"reasons": [{"text": MARKUP, "share": 0.5}]} for triple in model.report["suggestions"]]
    replace(model, graph=graph, report=model.report | {"suggestions": suggestions}).save(tmp_path)
    page = open_report(browser, tmp_path)
    assert page.locator("script, img").count() == 0
    for selector in ("#suggestions li", "#relations", "#data"):
        assert MARKUP in page.locator(selector).first.inner_text()


def test_page_of_an_unevaluated_model_gives_no_estimate(browser, model, tmp_path):
    kg_complete.extend(model, [("a", "knows", "person 1")]).save(tmp_path)
    assert "no estimate" in open_report(browser, tmp_path).locator("#headline").inner_text()
