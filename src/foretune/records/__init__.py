"""The one record of a run, and the four roles that work on it."""
