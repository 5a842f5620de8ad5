"""Learns a schedule for a training function from a budget of real runs: `ft.learn`."""
