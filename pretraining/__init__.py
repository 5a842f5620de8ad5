"""The real data that the shipped forecaster is pre-trained on. This package is not part of the wheel."""
