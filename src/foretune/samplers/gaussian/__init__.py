"""Bayesian optimisation with Gaussian processes. SciPy loads with these modules."""
