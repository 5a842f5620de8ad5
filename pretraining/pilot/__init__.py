"""Trains the shipped steering policy on the zoo's tasks."""
