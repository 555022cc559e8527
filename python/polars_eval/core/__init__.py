"""Private: inputs, the metric record and catalog, errors, and the one caller of the plugin."""
