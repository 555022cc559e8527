"""Real Spark, on this machine alone."""

import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from conftest import ROOT, binary
from polars.testing import assert_frame_equal

import polars_eval as pe

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java, which is not installed"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
    pytest.mark.xdist_group("spark"),
]
ZONE = "America/New_York"
ROWS = binary(6000).with_columns(
    pl.when(pl.row_index() % 50 > 0).then("score"),
    pl.when(pl.col("g") > 0).then(pl.format("group {}", "g")),
    at=datetime(2024, 3, 8, tzinfo=UTC) + pl.row_index() * timedelta(minutes=1),
)


@pytest.fixture(scope="module")
def spark():
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {"driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1", "ui.enabled": False}
    settings["sql.session.timeZone"] = ZONE
    builder = SparkSession.builder.master("local[2,2]")  # Two cores, and two tries at each task.
    session = builder.config(map={f"spark.{k}": v for k, v in settings.items()}).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(scope="module")
def frame(spark):
    return spark.createDataFrame(ROWS.to_arrow(compat_level=pl.CompatLevel.oldest()))


def test_spark_agrees_with_one_process_despite_empty_partitions_and_a_retry(frame, tmp_path):
    marker = tmp_path / "failed"

    def failing_once(batches):
        for batch in batches:
            yield batch
            if not marker.exists():
                marker.touch()
                raise RuntimeError("lost")

    flaky = frame.repartition(20, "g", "actual").mapInArrow(failing_once, frame.schema)
    given = {"metrics": ["log_loss", "r2", "roc_auc"], "by": "g", "weight": "w", "missing": "drop"}
    summary = pe.distributed.summarize_spark(flaky, "actual", "score", **given)
    found, exact = summary.score(), ROWS.eval.score("actual", "score", **given)
    assert marker.exists()
    assert_frame_equal(found.drop("^roc.*$"), exact.drop("roc_auc"), rel_tol=1e-12)
    assert ((found["roc_auc"] - exact["roc_auc"]).abs() <= found["roc_auc_bound"]).all()
    expected = ROWS.eval.interval("actual", "score", **given)
    assert_frame_equal(summary.interval(), expected, abs_tol=1e-3)


def test_a_gate_file_with_windows_and_a_metric_of_your_own(frame):
    @pe.define_metric("numbers", direction="lower")
    def quartic(x):
        return x.mean(x.error**4)

    gates = {
        "actual": "actual",
        "predicted": "score",
        "missing": "drop",
        "time": "at",
        "every": "1d",
    }
    gates["gate"] = [{"metric": "quartic", "max": 0.063}]
    found = pe.distributed.summarize_spark(frame, spec=gates).gate(gates).table
    local = ROWS.with_columns(pl.col("at").dt.convert_time_zone(ZONE))
    assert_frame_equal(found, local.eval.gate(gates).table)
    assert 1380 in found["n"]  # The day on which the clocks went forward.


def test_only_the_needed_columns_are_computed(frame):
    odd = frame.repartition(2).selectExpr(
        "actual", "w AS `a.b`", "IF(w > 0, raise_error('read'), 1) AS unused"
    )
    found = pe.distributed.summarize_spark(odd, "actual", "a.b", metrics="mae").score()
    assert found["mae"][0] == pytest.approx(np.abs(ROWS["actual"] - ROWS["w"]).mean())
    with pytest.raises(pe.InputError, match='no column "score"'):
        pe.distributed.summarize_spark(odd, "actual", "score", metrics="mae")


def test_what_polars_cannot_hold_fails_only_where_it_is_used(spark, frame):
    odd = frame.selectExpr("actual", "w", "at", "make_interval(1) AS span", "g", "score AS g")
    spark.conf.set("spark.sql.session.timeZone", "GMT+8")
    try:
        assert (
            pe.distributed.summarize_spark(odd, "actual", "w", metrics="mae").score()["n"][0]
            == 6000
        )
        for by, words in [("at", "GMT.8"), ("span", '"span"'), ("g", r"g \(1\)")]:
            with pytest.raises(pe.InputError, match=words):
                pe.distributed.summarize_spark(odd, "actual", "w", metrics="mae", by=by)
    finally:
        spark.conf.set("spark.sql.session.timeZone", ZONE)


def test_a_frame_without_rows_is_flagged(frame):
    summary = pe.distributed.summarize_spark(frame.where("false"), "actual", "w", metrics="mae")
    assert summary.score(guard="quiet")["flags"].to_list() == [["no_rows"]]


def test_the_example_gates_a_spark_job(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command = [sys.executable, "examples/spark_gate.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "PASSED" in done.stdout and (tmp_path / "shipped" / "_SUCCESS").exists()


def test_large_types_and_a_metric_whose_helper_the_workers_lack(
    spark, frame, tmp_path, monkeypatch
):
    (tmp_path / "team_metrics.py").write_text(
        "import polars_eval as pe\n"
        "def under(x): return (x.actual - x.predicted).clip(0)\n"
        "@pe.define_metric('numbers', direction='lower')\n"
        "def shortfall(x): return x.mean(under(x))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    __import__("team_metrics")
    spark.conf.set("spark.sql.execution.arrow.useLargeVarTypes", "true")
    try:
        found = pe.distributed.summarize_spark(frame, "w", "actual", metrics="shortfall").score()
    finally:
        spark.conf.unset("spark.sql.execution.arrow.useLargeVarTypes")
    assert found["shortfall"][0] == pytest.approx((ROWS["w"] - ROWS["actual"]).clip(0).mean())
