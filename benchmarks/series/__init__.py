"""Benchmarks of the forecaster that is fitted from nothing."""
