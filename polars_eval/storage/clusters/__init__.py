"""Summaries made on Dask or Spark workers."""
