"""Simulates the daily sales of 60 shops, and two forecasts of them from 12 origins."""

import numpy as np
import polars as pl

random, shops, days = np.random.default_rng(0), 60, 203
usual = random.lognormal(4, 0.7, (shops, 1)) * np.tile([0.8, 0.8, 0.9, 1, 1.2, 1.5, 0.8], days // 7)
sold = usual * random.lognormal(0, 0.08, days) * random.lognormal(0, 0.2, (shops, days))
sales = pl.DataFrame(
    {
        "unique_id": np.repeat([f"shop {i}" for i in range(shops)], days),
        "ds": pl.Series(np.tile(np.arange(days), shops) + 19723).cast(pl.Date),
        "y": sold.ravel().round(),
    }
)
sales.write_parquet("sales.parquet")

weekly = pl.mean_horizontal(pl.col("y").shift(7 * weeks) for weeks in range(1, 9)).over("unique_id")
level = pl.col("y").shift(7).rolling_mean(28).over("unique_id")
forecasts = sales.with_columns(
    cutoff=pl.col("ds").dt.truncate("1w").dt.offset_by("-1d"), weekly=weekly, level=level
)
ends = {
    f"{model}-{side}-80": pl.col(model) * factor
    for model in ("weekly", "level")
    for side, factor in [("lo", 0.73), ("hi", 1.31)]
}
last = forecasts.filter(pl.col("cutoff").rank("dense", descending=True) <= 12)
last.with_columns(**ends).write_parquet("forecasts.parquet")
