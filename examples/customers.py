"""Writes customers.parquet: simulated subscribers, and three models of when they will leave."""

import datetime as dt

import numpy as np
import polars as pl

random, count = np.random.default_rng(0), 4000
first, today = dt.date(2022, 1, 1), dt.date(2025, 1, 1)
usage, price = random.normal(size=(2, count))
joined = random.integers(0, (today - first).days, count)
stay = np.ceil(random.exponential(900 / np.exp(0.7 * price - 0.8 * usage)))

customers = pl.DataFrame({"id": range(count), "joined": joined, "left": joined + stay})
customers = customers.with_columns(
    (first + pl.duration(days=name)).alias(name) for name in ("joined", "left")
).with_columns(left=pl.when(pl.col("left") <= today).then("left"))

risks = {
    "full": 0.7 * price - 0.8 * usage,
    "usage only": -0.8 * usage,
    "overconfident": 1.4 * price - 1.6 * usage,
}
pl.concat(
    customers.with_columns(
        model=pl.lit(name),
        **{f"p{days}": 1 - np.exp(-days / 900 * np.exp(risk)) for days in (180, 365, 730)},
    )
    for name, risk in risks.items()
).write_parquet("customers.parquet")
