"""The report, in a real browser, on screen and in print."""

import html
import re
import shutil
import subprocess
from datetime import date

import altair as alt
import numpy as np
import polars as pl
import pytest
from analyses.test_calibration import claims
from charts.test_charts import NASTY
from conftest import REFERENCE, binary, example, needs_reference, reference_data
from sklearn import metrics as sk

import polars_eval as pe


def test_the_report_works_offline_in_a_browser(browse, tmp_path):
    frame = example("tumours").with_columns(
        pl.col("model").replace("logistic", NASTY), g=pl.col("id") % 2
    )
    gates = {
        "actual": "actual",
        "predicted": "score",
        "by": "model",
        "gate": [{"metric": "roc_auc", "min": 0.87}],
    }
    path = frame.eval.report(
        "actual",
        "score",
        path=tmp_path / "r.html",
        fold="fold",
        spec=gates,
        title=NASTY,
        cost_fn=5,
        metric="roc_auc",
    )
    page, faults = browse(path)
    assert page.locator(".chart svg").count() == 6
    assert page.inner_text("h1") == NASTY and page.locator("b").count() == 0
    assert NASTY in page.inner_text("table >> nth=0")
    assert NASTY in page.text_content("#chart0").replace("\u2060", "")
    assert "FAILED 2 of 6 checks" in page.inner_text("body")
    own = frame.filter(model=NASTY)
    for cutoff in (0.25, 0.7):
        page.locator("input[type=range]").fill(str(cutoff))
        expected = sk.confusion_matrix(own["actual"], own["score"] >= cutoff).ravel()
        page.wait_for_function(
            "want => [...document.querySelectorAll('#chart5 .role-mark text[font-weight=bold]')]"
            ".map(t => t.textContent).join() == want",
            arg=",".join(map(str, expected)),
            timeout=5000,
        )
    assert faults == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments", "charts"),
    [
        ("diabetes", ["--predicted", "predicted", "--by", "age"], 4),
        ("wines", ["--predicted", "predicted"], 2),
        ("wines", [f"--probability={c}=predicted_{c}" for c in "ABC"], 3),
        ("digits", ["--predicted", "score", "--cutoff", "0.5"], 5),
    ],
)
def test_each_task_gets_its_charts(browse, run, tmp_path, name, arguments, charts):
    example(name).write_csv("data.csv")
    result = run("report", "data.csv", "--actual", "actual", *arguments, "-o", "r.html")
    assert result.exit_code == 0, result.output
    page, faults = browse(tmp_path / "r.html")
    assert (page.locator(".chart svg").count(), faults) == (charts, [])


def basis(page):
    return dict(zip(*(page.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))


def opened(browse, path):
    """Once it is known to fit a laptop and a sheet, with what matters on the first."""
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext, of poppler-utils, is not installed")
    page, faults = browse(path)
    page.wait_for_function("[...document.querySelectorAll('div.chart')].every(c => c.firstChild)")
    for media, width in [("screen", 1280), ("screen", 390), ("print", 680)]:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.pdf(path=path.with_suffix(".pdf"), format="A4")
    first = subprocess.check_output(
        ["pdftotext", "-l", "1", path.with_suffix(".pdf"), "-"], text=True
    )
    assert all(words in first for words in ("How sure", "Main risk", "Leaderboard"))
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 1280, "height": 800})
    assert faults == [] and not re.search(r"\de\+\d", page.locator("body").inner_text())
    return page


def headings(page):
    return page.locator("h2").all_inner_texts()


@pytest.mark.slow
@needs_reference
def test_loans_with_costs_name_the_cheaper_model(browse, tmp_path):
    loans, given = reference_data("lending_club_oof"), {"cutoff": 0.0731, "cost_fn": 20}
    costs = {
        name: (((own["score"] >= 0.0731) != own["actual"]) * (1 + 19 * own["actual"])).mean()
        for (name,), own in loans.group_by("model")
    }
    best = min(costs, key=costs.get)
    page = opened(browse, loans.eval.report("actual", "score", path=tmp_path / "r.html", **given))
    assert page.inner_text(".lead").startswith(f'"{best}"')
    assert f"cost {costs[best]:.4g}" in page.inner_text(".lead")
    facts = basis(page)
    assert facts["Cases"].startswith("9,857,") and facts["Positives"] == "517 (5.25%)"
    assert facts["Costs"] == "1 for a false alarm, and 20 for a miss"
    assert facts["Made"] == f"on {date.today()}, with polars-eval {pe.__version__}"
    own = loans.filter(model=best)
    matrix = page.locator("div.chart:has(input) .role-mark text[font-weight=bold]")
    expected = sk.confusion_matrix(own["actual"], own["score"] >= 0.0731).ravel()
    assert matrix.all_text_contents() == [f"{count:,}" for count in expected]
    assert f'It shows "{best}", the best of 3 models' in page.text_content("div.chart:has(input)")
    assert "Calibration" in headings(page)


@pytest.mark.slow
def test_skewed_amounts_with_exposure(browse, tmp_path):
    frame = claims(2000).with_columns(pl.col("cost", "new", "old") * 100)
    path = frame.eval.report("cost", ["new", "old"], weight="exposure", path=tmp_path / "r.html")
    page = opened(browse, path)
    assert basis(page)["Weights"] == '"exposure"'
    drawn = page.locator("div.chart").all_text_contents()
    assert all(any(name in each for each in drawn) for name in ("Lorenz curve", "Double lift"))
    assert "heavy_tails, under" in page.inner_text("body")
    assert "(heavy_tails)" in page.inner_text(".findings")


@pytest.mark.slow
def test_many_classes_have_a_row_each(browse, tmp_path):
    rng, names = np.random.default_rng(0), [f"class {i}" for i in range(14)]
    shares = rng.dirichlet(np.full(14, 0.2), 3000)
    actual = (shares.cumsum(1) < rng.random((3000, 1))).sum(1)
    frame = pl.DataFrame(shares, names).with_columns(y=pl.Series(names)[actual])
    page = opened(browse, frame.eval.report("y", {k: k for k in names}, path=tmp_path / "r.html"))
    table = page.locator("h2:text('Each class') + div tbody tr")
    assert table.count() == 14
    recall = sk.recall_score(actual == 0, shares.argmax(1) == 0)
    assert f"{recall:.4f}" in table.first.inner_text()


@pytest.mark.slow
@needs_reference
def test_a_gated_year(browse, tmp_path):
    flights = pl.read_parquet(REFERENCE / "data" / "flights.parquet").filter(origin="JFK")
    gates = {"actual": "late", "predicted": "faulty_score", "time": "date", "every": "1d"}
    gates |= {"missing": "drop", "gate": [{"metric": "roc_auc", "min": 0.55}]}
    given = {"spec": gates, "missing": "drop", "cluster": "date", "path": tmp_path / "r.html"}
    page = opened(browse, flights.eval.report("late", "faulty_score", **given))
    assert basis(page)["Rows dropped"] == f'{flights["late"].null_count():,} rows without "late"'
    assert 'in 365 clusters of "date"' in basis(page)["Cases"]
    assert "Gates" in headings(page) and "FAILED" in page.inner_text("p.fail")


def lead(path):
    return re.search(r'class="lead">(.*?)<', path.read_text())[1]


@pytest.mark.parametrize("wide", [False, True])
def test_costs_without_a_cutoff_give_each_model_its_cheapest(tmp_path, wide):
    frame = binary(2000).with_columns(half=pl.col("score") / 2 + pl.col("w") / 10)
    cheapest = frame.eval.best_cutoff("actual", ["score", "half"], cost_fn=4)["cost"]
    long = frame.with_row_index("id")
    long = long.unpivot(["score", "half"], index=["id", "actual"], variable_name="model")
    rows, predicted = (frame, ["half", "score"]) if wide else (long, "value")
    path = rows.eval.report("actual", predicted, cost_fn=4, path=tmp_path / "r.html")
    assert f"score&#34; is best (cost {cheapest[0]:.4g})" in lead(path)


def test_a_cutoff_alone_keeps_the_headline(tmp_path):
    path = binary().eval.report("actual", "score", cutoff=0.3, path=tmp_path / "r.html")
    assert "roc_auc" in lead(path)


def test_an_allowed_flag_is_still_a_finding(tmp_path):
    given = {"metrics": ["accuracy"], "cutoff": 0.5, "allow": "class_imbalance"}
    frame = binary(2000, rate=0.05)
    text = frame.eval.report("actual", "score", path=tmp_path / "r.html", **given).read_text()
    assert "The author has allowed it" in text


@pytest.mark.slow
def test_the_authors_parts_stay_text(browse, tmp_path):
    own = pl.DataFrame({NASTY: [NASTY], **{f"figure_{i}": [1e6 + i] for i in range(30)}})
    chart = alt.Chart(pl.DataFrame({"x": [NASTY]})).mark_point().encode(x="x:N")
    given = {"notes": f"{NASTY}\n\nSecond.", "sections": {NASTY: [NASTY, own.lazy(), chart]}}
    page = opened(
        browse, binary().eval.report("actual", "score", path=tmp_path / "r.html", **given)
    )
    assert page.locator("p.own").all_inner_texts() == [NASTY, "Second.", NASTY]
    assert headings(page)[-2:] == [NASTY, "Method"] and page.locator("b").count() == 0
    assert NASTY in page.locator("div.chart").last.text_content()
    assert "1,000,029" in page.locator("table").last.inner_text()
    with pytest.raises(pe.InputError, match='Section "A" holds int'):
        binary().eval.report("actual", "score", sections={"A": 3})


def text_of(frame, tmp_path, *columns, **given):
    page = frame.eval.report(*columns, path=tmp_path / "r.html", **given).read_text()
    return html.unescape(page.split("<script>")[0])


def test_groups_that_err_in_opposite_ways_are_not_called_calibrated(tmp_path):
    rng, truth = np.random.default_rng(0), np.tile([0.1, 0.3], 3000)
    frame = pl.DataFrame(
        {"y": rng.random(6000) < truth, "p": rng.uniform(0.18, 0.22, 6000), "g": truth}
    )
    assert "than chance explains in 2 of the 2 groups" in text_of(frame, tmp_path, "y", "p", by="g")


@pytest.mark.parametrize("metric", ["lorenz_gini", "actual_to_expected"])
def test_classes_stay_classes_under_a_metric_that_takes_amounts_too(tmp_path, metric):
    text = text_of(binary(), tmp_path, "actual", "score", metric=metric)
    assert "Positives" in text and "The probabilities of" in text and "rmse" not in text


@pytest.mark.slow
def test_a_model_that_cannot_be_scored_has_no_cutoff(tmp_path):
    frame = binary().with_columns(
        holed=pl.col("score").shift(), model=pl.lit("a"), id=pl.row_index()
    )
    assert '"holed" has none' in text_of(frame, tmp_path, "actual", ["score", "holed"], cost_fn=5)
    assert "No model has a value" in text_of(frame.clear(), tmp_path, "actual", "score", cost_fn=5)
