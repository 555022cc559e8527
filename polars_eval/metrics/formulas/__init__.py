"""What a metric is made of, a family, a formula and rules, and how they compile."""
