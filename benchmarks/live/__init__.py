"""Real training tasks that no shipped model has seen, and the peers that search them."""
