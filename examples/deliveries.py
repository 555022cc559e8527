"""Simulates half a year of a model that predicts late deliveries, for the examples of gates."""

import numpy as np
import polars as pl

random, rows = np.random.default_rng(0), 182 * 3000
day, hour = np.arange(rows) // 3000, random.integers(6, 22, rows)
courier = random.choice(["Alder", "Birch", "Cedar", "Larch"], rows)
risk = (hour - 14) / 6 + random.normal(size=rows) - 1
weather = random.normal(0, 0.2, 182)[day] + random.lognormal(0, 0.08, 182)[day] * risk
log = pl.DataFrame(
    {
        "date": pl.Series(day + 19723).cast(pl.Date),
        "depot": random.choice(["north", "south", "west"], rows),
        "courier": courier,
        "hour": hour,
        "late": random.logistic(size=rows) < weather,
        "score": 1 / (1 + np.exp(-risk)),
    }
)
# On 20 May a bad join turns one courier's scores round, and on 12 June the hour is lost.
is_turned = (pl.col("date") == pl.date(2024, 5, 20)) & (pl.col("courier") == "Birch")
log = log.with_columns(
    score=pl.when(is_turned).then(1 - pl.col("score")).otherwise("score"),
    hour=pl.when(pl.col("date") == pl.date(2024, 6, 12)).then(0).otherwise("hour"),
)
log.write_parquet("deliveries.parquet")
# The same as two tables, as a job would have them.
log.with_row_index("id").drop("late").write_parquet("scores.parquet")
log.with_row_index("id").select("id", "late").write_parquet("labels.parquet")
