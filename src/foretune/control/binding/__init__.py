"""Binding: sets the controls of a user's optimiser and model, beside any scheduler of their own."""

from foretune.control.binding.binding import Binding, checked_optimizer, loaded_passenger, read_note, unbind
from foretune.control.binding.rate import nominal_rate
from foretune.control.binding.values import Target

__all__ = [
    "Binding",
    "Target",
    "checked_optimizer",
    "loaded_passenger",
    "nominal_rate",
    "read_note",
    "unbind",
]
