"""Figures, drawn from plain arrays and records. Matplotlib loads on first use."""
