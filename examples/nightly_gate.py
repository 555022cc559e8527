"""A whole nightly job: a baseline once, and then a verdict each night."""

import runpy
from datetime import date, timedelta

import polars as pl

import polars_eval as pe

runpy.run_path("examples/deliveries.py")
SPEC = "examples/nightly.toml"
scores, labels = pl.scan_parquet("scores.parquet"), pl.scan_parquet("labels.parquet")
log = pe.on(scores).with_actuals(labels, on="id").collect()

# Once, when the model is accepted.
pe.on(log.filter(pl.col("date") < date(2024, 4, 1))).baseline(SPEC).save("baseline.json")

# Each night: the last month's rows. Those of the last three days need no labels yet.
for tonight in (date(2024, 5, 19), date(2024, 5, 23), date(2024, 6, 12)):
    rows = log.filter(pl.col("date").is_between(tonight - timedelta(30), tonight))
    result = pe.on(rows).gate(SPEC, baseline="baseline.json", since=tonight)
    print(tonight, *str(result).splitlines()[: 1 if result else 3], sep="\n  ")
