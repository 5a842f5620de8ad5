"""Builds the data and the weights of the shipped forecaster and pilot. It is not part of the wheel."""
