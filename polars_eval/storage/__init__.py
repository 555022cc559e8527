"""What outlives a call: summaries, baselines, files of predictions, and older formats."""
