"""Setting the controls of a running optimiser, and learning how to set them."""
