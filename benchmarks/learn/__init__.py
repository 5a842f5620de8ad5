"""Learned schedules against their peers, on the built-in tasks and on the live ones."""
