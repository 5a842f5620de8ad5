"""Guided search against its peers, its false stops, and its overhead."""
