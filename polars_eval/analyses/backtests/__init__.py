"""Many forecasts of many series, judged from each origin."""
