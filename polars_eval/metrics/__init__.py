"""What a metric is: statistics, formulas, families of inputs, and the catalog."""
