"""The zoo: thousands of real training runs of small networks, on tasks drawn at random."""
