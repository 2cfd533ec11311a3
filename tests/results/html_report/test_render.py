"""report.html, in a real browser."""

import math
import shlex
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from simulated_runs import (
    SPECIAL_CHARACTER_NAMES,
    create_hard_predictions,
    create_report,
    create_settings,
    simulate_history,
    simulate_report,
    simulate_search,
)

from results.records import Search
from results.reporting.publish import HTML_REPORT_FILE, publish_report

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    arguments = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@contextmanager
def open_report(browser, report):
    """Yield the page, then assert no errors, requests, broken images or horizontal overflow."""
    publish_report(report)
    url = (report.run_dir / HTML_REPORT_FILE).as_uri()
    page, problems, requests = browser.new_page(), [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    yield page
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    for width in (360, 800, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert problems == []
    assert requests == [url]
    page.close()


def test_page_shows_verdict_leaderboard_models_and_search(browser, tmp_path):
    report = simulate_report(tmp_path / "my run", searches=[simulate_search()])
    with open_report(browser, report) as page:
        assert page.inner_text("h1") == "Classifying pets as cat or dog"
        assert page.inner_text("time") == report.created_on.isoformat()
        assert "Top-5" not in page.inner_text("body")
        assert page.inner_text(".verdict").startswith("Take model-1: it labels 98.90% of 2,000")
        command = shlex.split(page.text_content("header .command"))
        assert command == ["catdog-tune", "predict", "IMAGES", "--run-dir", str(report.run_dir)]
        assert page.locator(".leaderboard .badge").all_inner_texts() == ["champion", "tie", "worse"]
        champion = page.locator(".model").first
        assert champion.locator(".confusion td").all_inner_texts() == ["990", "10", "12", "988"]
        assert champion.locator(".misclassifications figure").count() == 12
        assert champion.locator(".chart").count() == 5
        assert "Retrained on 2,800 images" in champion.inner_text()
        assert page.locator(".effects .title").first.inner_text() == "optimizer matters"
        assert page.locator(".trials tbody tr").count() == 40


def test_collapsed_model_expands_from_leaderboard_link_and_in_print(browser, tmp_path):
    with open_report(browser, simulate_report(tmp_path, image_count=200)) as page:
        assert not page.is_visible("#model-2")
        page.click(".leaderboard a >> text=model-2")
        assert page.is_visible("#model-2")
        collapsed = page.locator(".model").last
        height = collapsed.bounding_box()["height"]
        page.emulate_media(media="print")
        assert collapsed.bounding_box()["height"] > 5 * height
        page.emulate_media(media="screen")


def test_page_escapes_names(browser, tmp_path):
    names = [*SPECIAL_CHARACTER_NAMES[:-1], "long" * 30]
    search = simulate_search(names[0])
    for trial in search.trials.values():
        trial.config = {names[0]: names[trial.config["blocks"] - 2]}
        trial.summary = trial.failure = names[0]
    report = simulate_report(
        tmp_path, names, (1, 1), 200, names=names, paths=[*names, "bad\udcff"], searches=[search]
    )
    report.data["skipped"] = [{"path": name, "reason": name} for name in names]
    report.data["notes"] = names
    with open_report(browser, report) as page:
        assert page.locator("script, img:not([src^='data:'])").count() == 0
        for selector in (
            ".legend li",
            ".confusion th",
            ".misclassifications small",
            ".problems td",
        ):
            assert set(names) <= set(page.locator(selector).all_text_contents()), selector
        assert shlex.split(page.text_content(".model .command"))[-1] == names[0]
        assert "bad\\udcff" in page.inner_text(".misclassifications")


def test_page_lists_dataset_problems(browser, tmp_path):
    report = simulate_report(tmp_path, separations=(2,), image_count=20)
    duplicate = {"path": "a.jpg", "of": "b.jpg", "exact": False, "dropped": True, "split": "train"}
    report.data.update(
        skipped=[{"path": f"{number}.jpg", "reason": "empty"} for number in range(300)],
        duplicates=[{**duplicate, "of_split": split} for split in ("test", "train", "train")],
        conflicts=[{"path": "c.jpg", "label": "cat", "of": "d.jpg", "of_label": "dog"}],
        bad_rows=[{"path": "labels.csv", "line": 7, "reason": "no such image"}],
    )
    with open_report(browser, report) as page:
        assert page.locator(".problems summary").all_inner_texts() == [
            "300 skipped files",
            "1 leak between splits",
            "2 duplicates within a split",
            "1 image with conflicting labels",
            "1 problem in the label files",
        ]
        assert "near-duplicate of b.jpg; excluded" in page.inner_text("#data")
        assert "42 to 500 px, median 447" in page.inner_text("#data")


def test_page_handles_100_classes(browser, tmp_path):
    classes = [f"breed {number}" for number in range(100)]
    report = simulate_report(tmp_path, classes, (3,), searches=[simulate_search(trial_count=5)])
    with open_report(browser, report) as page:
        assert page.locator(".classes tbody tr:visible").count() == 2 * 10
        assert page.locator(".expandable .classes tbody tr").count() == 2 * 100
        assert "Top-5 accuracy" in page.inner_text(".tiles")
        row_headings = page.locator(".confusion tbody th").all_inner_texts()
        assert len(row_headings) == 10 and all(each.startswith("breed") for each in row_headings)
        assert page.locator(".samples figure").count() == 100
        assert "too few trials to tell" in page.inner_text("#search")


def test_page_draws_no_curve_for_small_classes(browser, tmp_path):
    classes = [f"breed {number}" for number in range(81)]
    with open_report(browser, simulate_report(tmp_path, classes, (3,), image_count=162)) as page:
        caption = page.locator(".chart", has_text="ROC").inner_text()
        assert "No curve is drawn for the 81 classes" in caption and "breed" not in caption


@pytest.mark.parametrize(
    ("labels", "predicted_labels"), [([0], [0]), ([0, 0], [1, 1]), ([0, 1, 1], [0, 1, 1])]
)
def test_page_handles_tiny_test_split_and_failed_searches(
    browser, tmp_path, labels, predicted_labels
):
    failed, diverged = simulate_search("failed", 2), simulate_search("diverged", 3)
    for trial in failed.trials.values():
        trial.state, trial.failure, trial.history = "failed", "out of memory", []
    diverged.trials["0000"].history = simulate_history(1, math.nan)
    diverged.trials["0001"].history = simulate_history(1, 1e9)
    searches = [failed, diverged, Search("new", create_settings(max_trials=3))]
    predictions = create_hard_predictions(np.array(labels), predicted_labels)
    with open_report(
        browser, create_report(tmp_path, [predictions, predictions], searches=searches)
    ) as page:
        assert "0000 and 0001 failed: out of memory" in page.inner_text("#search")
        assert "nan" not in page.inner_text("body").lower().split()
