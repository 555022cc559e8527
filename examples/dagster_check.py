"""The nightly job as a Dagster asset check, with the verdict as its metadata."""

import runpy
import warnings

import dagster as dg
import polars as pl

import polars_eval as pe

# Advice would only repeat what the verdict says.
warnings.simplefilter("ignore", pe.GuardWarning)
runpy.run_path("examples/deliveries.py")
accepted = pe.on(pl.scan_parquet("deliveries.parquet").filter(pl.col("date") < pl.date(2024, 4, 1)))
gates = accepted.draft_gates("late", "score", time="date", path="drafted.toml", overwrite=True)
accepted.baseline(gates).save("drafted.json")


class Night(dg.ConfigurableResource):
    date: str


@dg.asset
def scores() -> None:
    """Here a job would add tonight's rows to deliveries.parquet."""


@dg.asset_check(asset=scores, blocking=True)
def sound(night: Night) -> dg.AssetCheckResult:
    log = pe.on(pl.scan_parquet("deliveries.parquet"))
    result = log.gate(gates, baseline="drafted.json", since=night.date, until=night.date)
    verdict = dg.MetadataValue.md(result.to_markdown())
    return dg.AssetCheckResult(passed=result.passed, metadata={"verdict": verdict})


@dg.asset(deps=[scores])
def published() -> None:
    """It runs only if the check has passed."""


for date in ("2024-05-19", "2024-05-20"):
    given = {"resources": {"night": Night(date=date)}, "raise_on_error": False}
    run = dg.materialize([scores, sound, published], **given)
    headline = run.get_asset_check_evaluations()[0].metadata["verdict"].value.splitlines()[0]
    print(
        date, "published" if len(run.get_asset_materialization_events()) > 1 else "held", headline
    )
