"""A nightly gate for each segment: it passes, and then fails on a broken segment."""

import polars as pl

import polars_eval as pe

accepted, tonight = (
    pe.on(pl.read_csv("examples/data/digits.csv")).split((1, 1)).partition_by("split")
)
baseline = pe.on(accepted).baseline("examples/gates.toml")
print(pe.on(tonight).gate("examples/gates.toml", baseline=baseline))

# A bad join gives the light digits each other's scores.
score = pl.when(segment="light").then(pl.col("score").reverse()).otherwise("score")
print(pe.on(tonight.with_columns(score)).gate("examples/gates.toml", baseline=baseline))
