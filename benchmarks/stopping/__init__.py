"""Stoppers, replayed on recorded training curves."""
