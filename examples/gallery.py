"""Draws every chart from the example data: python examples/gallery.py [FOLDER]"""

import runpy
import sys
from pathlib import Path

import polars as pl
from sklearn import datasets, ensemble, linear_model, tree

import polars_eval as pe

HERE = Path(__file__).parent
tumours, diabetes, wines = (
    pl.read_csv(HERE / "data" / f"{name}.csv") for name in ("tumours", "diabetes", "wines")
)
three = tumours.filter(pl.col("model").is_in(["logistic", "neighbors", "tree"]))
two = diabetes.filter(pl.col("model").is_in(["ridge", "tree"]))
best = tumours.filter(model="logistic")
classes = {name: f"predicted_{name}" for name in "ABC"}

features, target = datasets.load_diabetes(return_X_y=True)
regressors = {
    "ridge": linear_model.Ridge(0.1),
    "forest": ensemble.RandomForestRegressor(50, min_samples_leaf=3, random_state=0),
    "tree": tree.DecisionTreeRegressor(max_depth=6, random_state=0),
}
folded = pe.on(pl.DataFrame(features).with_columns(y=target)).kfold(5)
both = pe.on(folded).cross_validate(regressors, target="y", include_train=True)

scores, amounts = ("actual", "score"), ("actual", "predicted")
runpy.run_path(str(HERE / "deliveries.py"))
log, nightly = pl.read_parquet("deliveries.parquet"), HERE / "nightly.toml"
winter = log.filter(pl.col("date") < pl.date(2024, 4, 1))
spring = log.filter(pl.col("date") >= pl.date(2024, 4, 1), depot="north")
north = pe.on(winter.filter(depot="north")).baseline(nightly)
lost = log.filter(date=pl.date(2024, 6, 12))
turned, columns = log.filter(date=pl.date(2024, 5, 20)), ["courier", "depot"]
runpy.run_path(str(HERE / "sales.py"))
sales = pl.read_parquet("forecasts.parquet")
bands = [
    pe.quantiles({p / 10: pl.col(name) * (1 + 0.07 * (p - 5)) for p in range(1, 10)}, name=name)
    for name in ("weekly", "level")
]
CHARTS = {
    "horizons": pe.on(sales).plot.backtest(
        "y", history=pl.read_parquet("sales.parquet"), by="horizon"
    ),
    "backtest": pe.on(sales).plot.backtest("y", history=pl.read_parquet("sales.parquet"), season=7),
    "coverage": pe.on(sales).plot.coverage("y", bands, cluster="ds"),
    "forecast": pe.on(sales.filter(unique_id="shop 1").tail(35)).plot.forecast("y"),
    "weak_segments": pe.on(turned).plot.weak_segments(
        "late", "score", features=columns, allow="few_days"
    ),
    "explain_change": pe.on(turned).plot.explain_change(
        "late", "score", reference=winter, features=columns, allow="found_unit"
    ),
    "gaps": pe.on(turned).plot.gaps(
        "late", "score", across="courier", cutoff=0.5, allow="few_days"
    ),
    "gates": pe.on(spring).gate(nightly, baseline=north).plot(),
    "drift": pe.on(lost).plot.drift(reference=winter, columns=["hour", "score", "courier"]),
    "roc": pe.on(three).plot.roc(*scores, by="model", at_least={"sensitivity": 0.85}),
    "roc_folds": pe.on(three).plot.roc(*scores, by="model", fold="fold"),
    "roc_classes": pe.on(wines).plot.roc("actual", classes, facet="model", band=True),
    "pr": pe.on(three).plot.pr(*scores, by="model"),
    "gains": pe.on(three).plot.gains(*scores, by="model"),
    "calibration": pe.on(three).plot.calibration(*scores, by="model", binning="quantile"),
    "decision_curve": pe.on(three).plot.decision_curve(*scores, by="model", cutoff=0.2),
    "lorenz": pe.on(two).plot.gains(*amounts, by="model", task="regression"),
    "lift": pe.on(two).plot.lift(*amounts, by="model"),
    "double_lift": pe.on(
        two.pivot("model", index=["id", "actual"], values="predicted")
    ).plot.double_lift("actual", ["ridge", "tree"]),
    "confusion": pe.on(wines).plot.confusion(*amounts, by="model"),
    "cutoffs": pe.on(best).plot.cutoffs(*scores, by="model", cost_fp=1, cost_fn=5),
    "compare": pe.on(tumours).plot.compare(*scores),
    "compare_amounts": pe.on(diabetes).plot.compare(*amounts, metric="rmse"),
    "folds": pe.on(tumours).plot.folds(*scores, by="model"),
    "segments": pe.on(diabetes).plot.segments(*amounts, by="model", segment="age", metric="mae"),
    "overfit": pe.on(both).plot.overfit(*amounts, by="model", cluster="id"),
    "residuals": pe.on(two).plot.residuals(*amounts, by="model"),
    "actual_vs_predicted": pe.on(two).plot.actual_vs_predicted(*amounts, by="model"),
}

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE.parent / "docs" / "gallery"
for name, chart in CHARTS.items():
    chart.save(folder / f"{name}.png", scale_factor=1.25)
