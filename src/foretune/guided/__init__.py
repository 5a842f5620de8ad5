"""Guided search: forecasts decide which runs go on. PyTorch loads at the first forecast, not on import."""

from foretune.guided.stopper import Guided

__all__ = ["Guided"]
