"""Each figure on a report's first screen is that of the method that gives it."""

import html
import re

import numpy as np
import polars as pl
import pytest
from conftest import REFERENCE, binary, example, needs_reference

import polars_eval as pe

c = pl.col


def screen(path):
    """The lead, and each point by its label."""
    page = path.read_text(encoding="utf-8").split("<script>")[0]
    points = re.findall(r"<p[^>]*><strong>(.*?)\.</strong> (.*?)</p>", page)
    found = {"lead": re.search(r'class="lead">(.*?)<', page)[1], **dict(points)}
    targets = set(re.findall(r'<h2 id="(\w+)"', page))
    assert set(re.findall(r'href="#(\w+)"', page)) <= targets
    return {name: html.unescape(text) for name, text in found.items()}


def numbers(text):
    return [float(n.replace(",", "")) for n in re.findall(r"(?<![\w\"])-?\d[\d,]*\.?\d*", text)]


@pytest.fixture
def report(tmp_path):
    return lambda rows, *columns, **given: screen(
        rows.eval.report(*columns, path=tmp_path / "r.html", **given)
    )


def test_a_tie_and_what_would_break_it(report):
    rows = example("diabetes")
    found = report(rows, "actual", "predicted")
    best, second = rows.eval.compare("actual", "predicted").head(2).rows(named=True)
    assert found["lead"].startswith('"ridge", "neighbors" and "forest" are tied')
    assert numbers(found["lead"]) == pytest.approx([best["estimate"]], 1e-3)
    lead = [second[f"difference{end}"] for end in ("", "_lower", "_upper")]
    expected = [lead[0], 95, -lead[1], lead[2], best["naive"], best["n"]]
    assert found["How sure"].startswith("Not sure.")
    assert numbers(found["How sure"]) == pytest.approx(expected, 0.04)
    shift = best["selection_corrected"] - best["estimate"]
    expected = [best[name] + shift for name in ("estimate", "lower", "upper")]
    assert numbers(found["On new data"]) == pytest.approx(expected, 2e-3)

    two = rows.filter(c("model").is_in(["ridge", "neighbors"]))
    wide = two.pivot("model", index=["id", "actual"], values="predicted")
    size = wide.eval.sample_size("actual", ["ridge", "neighbors"], detect=lead[0])["rows"].item()
    times = numbers(report(two, "actual", "predicted")["To break the tie"])
    assert times == pytest.approx([size / wide.height], 0.05)


@pytest.mark.parametrize(
    ("given", "searched"),
    [({"cost_fn": 4}, {"cost_fn": 4}), ({"metric": "f_score"}, {"objective": "f_score"})],
)
def test_one_cutoff_with_its_counts_and_its_held_out_value(report, tmp_path, given, searched):
    rows = binary(2000)
    found = report(rows, "actual", "score", **given)
    best = rows.eval.best_cutoff("actual", "score", **searched).row(0, named=True)
    expected = [best["cutoff"], best["tp"], best["tp"] + best["fn"], best["fp"]]
    *counts, share = numbers(found["Cutoff"])
    assert counts == pytest.approx([*expected, best["fp"] + best["tn"]], 1e-5)
    assert share == pytest.approx(100 * (best["tp"] + best["fp"]) / rows.height, abs=0.06)
    assert numbers(found["On new data"])[0] == pytest.approx(best["held_out"], abs=6e-4)
    marked = re.findall(r"\(cutoff ([\d.]+)\)", (tmp_path / "r.html").read_text(encoding="utf-8"))
    assert set(map(float, marked)) == {numbers(found["Cutoff"])[0]}


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"cost_fp": 1}, {"by": "g"}])
@pytest.mark.parametrize("seed", range(3))
def test_on_noise_it_recommends_and_promises_nothing(report, given, seed):
    rng = np.random.default_rng(seed)
    rows = pl.DataFrame(rng.random((600, 3)), ["a", "b", "c"])
    rows = rows.with_columns(y=rng.random(600) < 0.5, g=pl.row_index() % 4)
    found = report(rows, "y", ["a", "b", "c"], **given)
    assert found["lead"].endswith("so none is recommended.")
    assert set(found) == {"lead", "How sure", "Main risk"}


def test_groups_are_counted_and_a_loss_is_the_risk(report):
    rng, g = np.random.default_rng(0), np.arange(4000) % 20
    y = rng.normal(10, 3, 4000)
    noise = {"a": np.where(g == 7, 1.5, 0.5), "b": 1.0}
    rows = pl.DataFrame(
        {"y": y, "g": g, **{k: y + rng.normal(0, v, 4000) for k, v in noise.items()}}
    )
    found = report(rows, "y", ["a", "b"], by="g")
    assert numbers(found["lead"]) == [19, 20]
    assert numbers(found["How sure"]) == [19, 20, 4000]
    assert "in g=7" in found["Main risk"]


def test_the_worst_finding_is_the_main_risk(report):
    rows = binary(3000).with_columns(c("score") / 3)
    assert "too low on the whole" in report(rows, "actual", "score")["Main risk"]
    gates = {"actual": "actual", "predicted": "score", "gate": [{"metric": "roc_auc", "min": 0.95}]}
    assert "0.95" in report(rows, "actual", "score", spec=gates)["Main risk"]
    leaked = rows.with_columns(score=c("actual") * 0.999 + c("score") / 1000)
    assert "gives the answer away" in report(leaked, "actual", "score")["Main risk"]


def test_a_page_without_values_warns(report):
    with pytest.warns(pe.GuardWarning, match="No model has a value"):
        found = report(binary().with_columns(c("score").shift()), "actual", "score")
    assert "is null or NaN in 1 row" in found["Main risk"]


@needs_reference
def test_a_backtest(report):
    rows, history = (
        pl.read_parquet(REFERENCE / "data" / f"m3_{name}.parquet")
        for name in ("backtest", "history")
    )
    found, boards = report(rows, "y", history=history), rows.eval.backtest("y", history=history)
    best = boards.row(0, named=True)
    assert not boards.filter(metric=best["metric"])["beats_naive"].any()
    assert best["beats_naive_on_these_dates"]
    assert found["lead"].startswith(f'"{best["model"]}" did best, and clearly beat')
    assert "too few to show that this will last" in found["lead"]
    with pytest.raises(pe.InputError, match="takes no seed"):
        report(rows, "y", history=history, seed=1)
    assert numbers(found["How sure"]) == pytest.approx(
        [best["estimate"], best["naive"], 150, 6], 1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(("least", "lead"), [(0.5, "may ship"), (0.95, "should not ship")])
def test_a_verdict_from_the_command_line(run, browse, tmp_path, least, lead):
    binary().write_csv("rows.csv")
    rules = f'actual="actual"\npredicted="score"\n[[gate]]\nmetric="roc_auc"\nmin={least}'
    (tmp_path / "g.toml").write_text(rules)
    assert run("gate", "g.toml", "rows.csv", "--report", "g.html").exit_code == (least > 0.9)
    page, faults = browse(tmp_path / "g.html")
    assert (page.inner_text(".lead"), faults) == (f"This batch {lead}.", [])


def test_by_cost_the_naive_rule_is_the_cheapest_call():
    rows = binary(2000)
    for cost_fn in (1, 10):
        board = rows.eval.compare("actual", ["score"], metric="cost", cost_fn=cost_fn, cutoff=0.5)
        share = rows["actual"].mean()
        assert board["naive"].item() == pytest.approx(min(share * cost_fn, 1 - share))
    kinds = pl.DataFrame({"y": [*"aaaaaabbbc"] * 10, "p": [*"aaaaabbbcc"] * 10})
    costs = {"a": {"b": 1, "c": 1}, "b": {"a": 1, "c": 1}, "c": {"a": 50, "b": 50}}
    board = kinds.eval.compare("y", ["p"], metric="cost", costs=costs, guard="quiet")
    assert board["naive"].item() == pytest.approx(0.9)


def test_groups_do_not_let_a_cutoff_that_was_picked_on_noise_pass_for_skill(report):
    rows = binary(3000, shift=0).with_columns(pl.col("score").shuffle(seed=1), g=0)
    for by in (None, "g"):
        found = report(rows, "actual", "score", metric="youden_j", by=by)
        assert "none is recommended" in found["lead"]


def test_a_tie_is_never_called_sure_for_a_lead_on_the_reference(report):
    found = report(example("diabetes"), "actual", "predicted", reference="tree")
    assert "tied for best" in found["lead"] and found["How sure"].startswith("Not sure")


def test_scores_that_start_with_many_zeros_are_still_scores(report):
    rows = binary(12_000).sort("score")
    rows = rows.with_columns(score=pl.when(pl.row_index() > 10_500).then("score").otherwise(0.0))
    found = report(rows, "actual", "score", metric="f_score")
    assert "Scores from" in found["Cutoff"]


def test_a_report_is_saved_only_as_a_page(tmp_path):
    with pytest.raises(pe.InputError, match="print the page"):
        binary().eval.report("actual", "score", path=tmp_path / "boss.pdf")
    made = binary().eval.report("actual", "score", path=tmp_path / "a.html")
    assert made.save(tmp_path / "b.html").read_bytes() == made.read_bytes()
    assert not (tmp_path / "boss.pdf").exists()
