"""Forecasters of training curves, and what they are made of. These modules load PyTorch."""
