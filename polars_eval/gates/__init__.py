"""Quality gates: a gate file, a baseline, and the verdict on a batch."""
