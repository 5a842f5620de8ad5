"""Search spaces: the parameters, their conditions and constraints, and the map to the unit cube."""

from foretune.space.parameters import Choice, Float, Int, LogNormal, Normal, Parameter
from foretune.space.tree import Space
from foretune.space.values import pack, unpack

__all__ = ["Choice", "Float", "Int", "LogNormal", "Normal", "Parameter", "Space", "pack", "unpack"]
