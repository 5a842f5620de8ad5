"""The shipped steering policy: it forecasts how each peak rate would end, and moves the run to the best."""
