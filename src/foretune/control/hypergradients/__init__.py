"""Tuning by the gradient of validation loss through a whole training run (Maclaurin et al. 2015)."""
