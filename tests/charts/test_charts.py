import html
import re
import sys

import altair as alt
import numpy as np
import polars as pl
import pytest
from conftest import binary, example
from scipy import integrate
from sklearn import metrics as sk

import polars_eval as pe
from polars_eval.charts import export, style
from polars_eval.cli.pictures import CHARTS

#: It cannot be seen, and keeps a label from ending a script.
JOINER = "\u2060"
NASTY = '</script><b>x "q" \\'


def svg(chart):
    return html.unescape(export.converter().vegalite_to_svg(chart.to_dict()))


def rows(chart, *fields):
    found = [d for d in chart.to_dict()["datasets"].values() if d and set(fields) <= set(d[0])]
    return pl.DataFrame(max(found, key=len), infer_schema_length=None)


def awkward():
    one = (
        binary(300)
        .with_row_index("id")
        .with_columns(
            fold=pl.col("id") % 3,
            split=pl.when(pl.col("id") < 200).then(pl.lit("train")).otherwise(pl.lit("test")),
        )
    )
    models = [
        one.with_columns(m=pl.lit(NASTY)),
        one.with_columns(pl.col("score") ** 2, m=pl.lit("b")),
        one.with_columns(score=None, m=pl.lit("hollow")),
    ]
    frame = pl.concat(models, how="vertical_relaxed").with_columns(pl.col("g") % 2)
    return frame.rename({"actual": "a.b", "score": "a[0]", "m": "a:b", "g": 'f."g'})


@pytest.mark.slow
@pytest.mark.parametrize("name", CHARTS)
def test_every_chart_draws_awkward_names_and_names_what_it_cannot(name):
    own = {
        "compare": {"model": "a:b", "metric": "roc_auc"},
        "confusion": {"cutoff": 0.3},
        "segments": {"segment": "fold"},
    }.get(name, {})
    options = {"by": "a:b", "facet": 'f."g', "guard": "quiet", **own}
    if name in ("folds", "segments", "overfit"):
        options["metric"] = "roc_auc"
    predicted = "a[0]"
    if name == "double_lift":
        predicted = ["a[0]", (pl.col("a[0]") ** 2).alias(NASTY)]
    if name == "coverage":
        predicted = pe.quantiles({0.1: pl.col("a[0]") - 0.5, 0.9: pl.col("a[0]") + 0.5})
    chart = getattr(awkward().lazy().eval.plot, name)("a.b", predicted, **options)
    assert isinstance(chart, alt.TopLevelMixin)
    text = svg(chart)
    assert NASTY in text.replace(JOINER, "") and "NaN" not in text and "undefined" not in text
    notes = " ".join(chart.to_dict()["title"]["subtitle"])
    assert "hollow" in notes and "missing_values" in notes
    empty = getattr(awkward().clear().eval.plot, name) if name != "overfit" else None
    assert empty is None or "Nothing to draw" in svg(empty("a.b", predicted, **options))


def test_a_large_roc_is_small_and_true():
    rng = np.random.default_rng(0)
    y = rng.random(60_000) < 0.2
    frame = pl.DataFrame(
        {"y": y, **{f"m{i}": rng.normal(size=len(y)) + y * i / 4 for i in range(10)}}
    )
    chart = frame.eval.plot.roc("y", pl.exclude("y"))
    assert len(chart.to_json(indent=None)) < 300_000
    points = rows(chart, "step")
    for name in ("m1", "m9"):
        fpr, tpr, _ = sk.roc_curve(y, frame[name])
        own = points.filter(series=name)
        # Along the diagonal, so that a vertical step has one height.
        drawn = np.interp(fpr + tpr, own["fpr"] + own["tpr"], own["tpr"])
        assert np.abs(drawn - tpr).max() < 0.002
    legend = chart.to_dict()["layer"][1]["encoding"]["color"]["scale"]["domain"]
    assert legend[0] == f"m9 ({sk.roc_auc_score(y, frame['m9']):.3f})" and legend[-1] == "2 more"


def test_fifty_models_need_no_change_to_the_row_limit():
    frame = binary(2000).with_columns(
        (pl.col("score") + pl.col("w").shuffle(i) / 9).alias(f"m{i}") for i in range(50)
    )
    assert rows(frame.eval.plot.roc("actual", pl.col(r"^m\d+$")), "step").height > 5000


def test_operating_points_folds_and_bands():
    frame = example("tumours").filter(model="logistic")
    fpr, tpr, _ = sk.roc_curve(frame["actual"], frame["score"], drop_intermediate=False)
    cost = fpr[tpr >= 0.85][0]
    chart = frame.eval.plot.roc("actual", "score", at_least={"sensitivity": 0.85}, band=True)
    assert f"sensitivity costs {cost:.0%} false positives" in svg(chart)
    band = rows(chart, "upper")
    middle = pl.Series(np.interp(band["fpr"], fpr, tpr))
    assert (band["tpr"] <= middle + 0.02).all() and (band["upper"] >= middle - 0.02).all()
    mean = rows(frame.eval.plot.roc("actual", "score", fold="fold"), "step")
    expected = frame.eval.fold_summary("actual", "score", metrics="roc_auc")["mean"][0]
    assert integrate.trapezoid(mean["tpr"], mean["fpr"]) == pytest.approx(expected, abs=0.003)


def test_when_two_models_of_one_colour_meet_only_the_newer_changes():
    style._PLACES.clear()
    first = style.colours(list("bcdefghi"))
    assert style.colours(["a"])["a"] == first["b"]
    met = style.colours(list("abcd"))
    assert [met[name] for name in "bcd"] == [first[name] for name in "bcd"]
    assert len(set(met.values())) == 4
    assert style.colours(["a"])["a"] == met["a"]


def test_a_model_keeps_its_colour_and_a_theme_its_palette():
    tumours = example("tumours")

    def colour(chart):
        scale = next(
            each["encoding"]["color"]["scale"]
            for each in chart.to_dict()["layer"]
            if "color" in each["encoding"]
        )
        return next(
            c
            for name, c in zip(scale["domain"], scale["range"], strict=True)
            if name.startswith("tree")
        )

    style._PLACES.clear()
    some = tumours.filter(pl.col("model") >= "q")
    charts = [
        tumours.eval.plot.roc("actual", "score", by="model"),
        some.eval.plot.compare("actual", "score"),
    ]
    assert colour(charts[0]) == colour(charts[1])
    alt.theme.register("ours", enable=False)(
        lambda: {"config": {"range": {"category": ["red"] * 9}}}
    )
    with alt.theme.enable("ours"):
        assert colour(some.eval.plot.pr("actual", "score", by="model")) == "red"


def test_many_rows_are_binned_without_loss():
    assert rows(binary(5000).eval.plot.residuals("w", "score"), "x2")["weight"].sum() == 5000


def test_a_summary_draws():
    summary = example("tumours").eval.summarize("actual", "score", by=["model", "fold"])
    assert "logistic (0.897)" in svg(summary.plot.roc(by="model"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "vl_convert", None)
    with pytest.raises(ImportError, match=r"polars-eval\[export\]"):
        binary().eval.report("actual", "score")


@pytest.mark.slow
def test_saved_charts_keep_text_as_text(browse, run, tmp_path):
    awkward().drop_nulls().write_csv("data.csv")
    for suffix in export.FORMATS:
        result = run(
            "plot",
            "roc",
            "data.csv",
            "--actual",
            "a.b",
            "--predicted",
            "a[0]",
            "--by",
            "a:b",
            "-o",
            f"c{suffix}",
        )
        assert result.exit_code == 0, result.output
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    assert "&lt;/script&gt;&lt;b&gt;x" in (tmp_path / "c.svg").read_text("utf-8").replace(
        JOINER, ""
    )
    page, faults = browse(tmp_path / "c.html")
    assert NASTY in page.text_content("#chart0").replace(JOINER, "") and faults == []


def test_a_cutoff_in_words_makes_the_calls_that_it_was_chosen_for():
    frame = pl.DataFrame({"actual": [0, 0, 1, 1] * 20, "score": [0.01, 0.05, 11 / 135, 0.9] * 20})
    said = frame.eval.plot.cutoffs("actual", "score", cost_fn=10).to_json()
    cutoff = float(re.search(r"comes at ([\d.]+)", said)[1])
    assert frame.eval.cost("actual", "score", cutoff=cutoff, cost_fn=10).item() == 0


def test_a_label_stays_text_in_the_page_that_altair_writes():
    names = ["</script><b>", "<!--<script>"]
    rows = pl.concat(binary().with_columns(model=pl.lit(name)) for name in names)
    chart = rows.eval.plot.roc("actual", "score", by="model")
    for page in (chart.to_html(), chart._repr_mimebundle_()["text/html"]):
        assert "script><b>" in page and not any(name in page for name in names)
