"""What a baseline of windows refuses or warns of, and what the result says of its band."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from gates.test_windows import (
    NEW,
    OLD,
    STEADY,
    day,
    gated,
    inverted,
    nights,
    on,
    said,
    spec,
    without,
)

import polars_eval as pe

pytestmark = pytest.mark.filterwarnings("ignore:.*below_chance")


def in_zone(frame, zone):
    noon = pl.col("date").dt.combine(dt.time(12)).dt.replace_time_zone("America/New_York")
    return frame.with_columns(noon.dt.convert_time_zone(zone))


def test_a_batch_in_another_time_zone_is_refused():
    old = in_zone(OLD, "America/New_York")
    assert gated(in_zone(NEW, "America/New_York"), spec(), old).passed
    with pytest.raises(pe.InputError, match=r'convert_time_zone\("America/New_York"\)'):
        gated(in_zone(NEW, "UTC"), spec(), old)


def test_a_large_group_that_loses_its_labels_does_not_pass_as_a_small_one():
    rules = spec(missing="drop", skip_below=50)
    assert said(gated(without(NEW, "actual", on(41, 1)), rules), "fail") == [
        (day(41), 1, "too_few_rows")
    ]
    most = on(41, 1) & (pl.row_index() % 20 > 1)
    assert said(gated(without(NEW, "actual", most), rules), "fail") == [
        (day(41), 1, "too_few_rows")
    ]
    seldom = (pl.col("g") == 1) & (pl.row_index() % 20 > 1)
    old, new = (without(each, "actual", seldom) for each in (OLD, NEW))
    assert said(gated(new, rules, old)) == []


def test_a_gate_on_drift_that_could_miss_a_constant_column_says_so():
    rules, shifts = spec({"drift": "score"}, by=None, confidence=0.9999), np.tile([0, 0.2, -0.2], 3)
    restless = nights(9).with_columns(pl.col("score") + pl.Series(np.repeat(shifts, 240)))
    with pytest.warns(pe.GuardWarning, match="one value could pass"):
        baseline = restless.eval.baseline(rules)
    constant = NEW.filter(on(41)).with_columns(score=0.3)
    table = constant.eval.gate(rules, baseline=baseline).table
    assert table["reason"].to_list() == ["constant_score", None, "underpowered"]
    assert not gated(constant, rules).passed


def test_the_table_has_the_band_that_decided():
    table = gated(inverted(NEW, on(41, 0)), spec(), since=pl.date(2024, 2, 10)).table
    assert table.columns[:2] == ["g", "window"]
    assert (table["estimate"] < table["normal_lower"]).equals(table["status"] == "fail")
    assert table["status"].to_list().count("fail") == 1


def test_the_chart_names_the_failures_that_it_cannot_draw():
    rules = spec(STEADY, max_missing={"actual": 0.01})
    result = gated(without(NEW, "actual", on(41) & (pl.row_index() % 10 == 0)), rules)
    assert "failures in 1 window for too_many_missing" in result.plot().to_json()


def test_units_that_are_all_undefined_are_not_called_no_rows():
    rules = {"actual": "actual", "predicted": "score", "per": "actual"}
    result = OLD.eval.gate(rules | {"gate": [{"metric": "roc_auc", "min": 0.5}]})
    assert result.table["reason"].to_list() == ["one_class"]


def test_a_report_takes_since(tmp_path):
    given = {"spec": spec(), "baseline": OLD.eval.baseline(spec()), "since": day(51)}
    page = NEW.eval.report("actual", "score", path=tmp_path / "r.html", **given)
    assert "PASSED 2 checks in 1 window" in page.read_text(encoding="utf-8")


def test_a_saved_summary_is_not_taken_for_rows(run):
    OLD.eval.summarize("actual", "score").save("old.summary")
    done = run("score", "old.summary", "--actual", "actual", "--predicted", "score")
    assert done.exit_code == 2 and "It is a summary" in done.stderr
