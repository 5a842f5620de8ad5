"""Small real training tasks, and the peers that search them."""
