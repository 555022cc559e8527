"""Which forecast of 60 shops is best, how far ahead, and do its intervals hold?"""

import runpy

import polars as pl

import polars_eval as pe

runpy.run_path("examples/sales.py")
history, forecasts = pl.read_parquet("sales.parquet"), pl.read_parquet("forecasts.parquet")

board = pe.on(forecasts).backtest("y", history=history, season=7)
print(board.select("metric", "model", "estimate", "tied_with_best", "skill"))

ahead = pe.on(forecasts).backtest("y", history=history, season=7, metrics="mase", by="horizon")
print(ahead.pivot("model", index="horizon", values="estimate"))
