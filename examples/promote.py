"""Looks at a challenger each night, and moves an alias in MLflow's registry once it has won."""

import runpy
import tempfile

import polars as pl
from mlflow import MlflowClient

import polars_eval as pe

runpy.run_path("examples/deliveries.py")
# The champion sees the hour less well than the challenger does.
log = pl.read_parquet("deliveries.parquet").filter(pl.col("date") < pl.date(2024, 2, 1))
log = log.with_columns(champion=pl.col("score") ** (1 + (pl.col("hour") - 14) / 20))
spec = {"actual": "late", "predicted": "score", "reference": "champion", "time": "date"}
spec["gate"] = [
    {"metric": "roc_auc", "min_improvement": 0.0},
    {"metric": "roc_auc", "max_worsening": 0.0, "by": "depot"},
]

with tempfile.TemporaryDirectory() as folder:
    store = f"sqlite:///{folder}/mlflow.db"
    registry = MlflowClient(tracking_uri=store, registry_uri=store)
    registry.create_registered_model("lateness")
    old, new = (registry.create_model_version("lateness", f"{folder}/{name}") for name in "ab")
    registry.set_registered_model_alias("lateness", "champion", old.version)

    for tonight in log["date"].unique().sort():
        result = pe.on(log).gate(spec, until=tonight)
        print(tonight, result.decision)
        if result.decision != "wait":
            break
    if result.decision == "promote":
        registry.set_registered_model_alias("lateness", "champion", new.version)
    print(
        "The champion is version",
        registry.get_model_version_by_alias("lateness", "champion").version,
    )
