"""The built-in families: what the actuals and the predictions of a metric are."""
