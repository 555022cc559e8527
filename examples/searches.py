"""Simulates two rankers' top 20 for 300 queries, and judgments of some documents."""

import numpy as np
import polars as pl

random, queries, docs = np.random.default_rng(0), 300, 100
rows = pl.DataFrame(
    {"query": np.repeat(range(queries), docs), "doc": np.tile(range(docs), queries)}
)
rows = rows.with_columns(merit=random.normal(size=rows.height))
graded = rows.with_columns(grade=((pl.col("merit") - 1) * 2).ceil().clip(0, 3))
graded.filter(pl.col("merit") > 0.5).drop("merit").write_parquet("judgments.parquet")
for name, noise in {"old": 1.2, "new": 1.0}.items():
    run = rows.with_columns((pl.col("merit") + random.normal(0, noise, rows.height)).alias(name))
    top = run.filter(pl.col(name).rank(descending=True).over("query") <= 20)
    top.drop("merit").write_parquet(f"{name}.parquet")
