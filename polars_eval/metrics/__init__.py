"""The built-in metrics, one file per family. Importing a file enters them in the catalog."""

from polars_eval.metrics import forecast, labels, probability, ranking, regression

__all__ = ["forecast", "labels", "probability", "ranking", "regression"]
