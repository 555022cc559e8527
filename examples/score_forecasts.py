"""Four forecasts of 200 series, where about half of the actuals are 0."""

import polars as pl

import polars_eval as pe

df = pl.read_csv("examples/data/demand.csv")
forecasts = ["mean", "recent", "last", "zero"]
print(pe.on(df).rmsse("sold", forecasts, scale="scale", by="item"))
print(pe.on(df).score("sold", forecasts, metrics=["wape", "rmsse", "bias"], scale="scale"))

# The weeks of one item belong together, so whole items are resampled.
board = pe.on(df).compare("sold", forecasts, metric="rmsse", scale="scale", cluster="item")
print(board.select("model", "estimate", "lower", "upper", "tied_with_best"))
