"""The policy's network: a forecaster's Transformer with an action head and a value head."""

import torch
from torch import Tensor, nn

from foretune.control.actions import MOVES
from foretune.forecasting.series.encoder import Encoder, Memory


class Network(nn.Module):
    """Both heads start at zero, so a new network leaves the policy's prior as it is.

    Besides a logit for each action, the action head gives each control one *tilt* that raises the logits of
    large factors and lowers those of small ones. Experience with one factor then carries over to the rest.
    """

    slopes: Tensor

    def __init__(self, encoder: Encoder, spread: Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("slopes", (torch.from_numpy(MOVES) / spread[:, None]).float())
        self.action_head = nn.Linear(encoder.width, len(spread) * (len(MOVES) + 1))
        self.value_head = nn.Linear(encoder.width, 1)
        for parameter in (*self.action_head.parameters(), *self.value_head.parameters()):
            nn.init.zeros_(parameter)

    def forward(
        self, previous: Tensor, held: Tensor, static: Tensor, memory: Memory | None = None
    ) -> tuple[Tensor, Tensor]:
        """Logits (batch, time, controls, actions) and values (batch, time).

        `previous` has the metrics before each interval, and `held` its controls if nothing is changed.
        """
        state = self.encoder(previous, held, static, memory)
        output = self.action_head(state).unflatten(-1, (len(self.slopes), -1))
        return output[..., 1:] + output[..., :1] * self.slopes, self.value_head(state)[..., 0]
