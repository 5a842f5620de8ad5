"""The parts of `benchmarks.forecast_accuracy`."""
