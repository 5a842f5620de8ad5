"""The default layout: a position for each interval, and a small head that writes the digits in turn.

The digits do not spell a level. They spell its quantile under a Student distribution, whose centre (a step
from the last point) and width the same state predicts. A head that has learnt nothing is uniform, which
already gives that smooth distribution; with more runs it learns skew, jumps and modes.
"""

import torch
from torch import Tensor, nn

from foretune.forecasting.head import DigitHead
from foretune.forecasting.series.decoder import Decoder
from foretune.forecasting.series.encoder import Encoder, Memory, Shape, before

_NARROWEST = 2e-3  # in scaled units; a metric that stands still must not earn an unbounded likelihood


class IntervalEncoder(Encoder):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, positions=1)
        self.embed = nn.Linear(2 * shape.metrics + 4 * shape.controls + 4, shape.width)

    def forward(
        self, previous: Tensor, controls: Tensor, static: Tensor | None = None, memory: Memory | None = None
    ) -> Tensor:
        batch, points, _ = previous.shape
        start = self.advance(memory, points)
        index = torch.arange(start, start + points, device=previous.device)[:, None].expand(batch, -1, -1)
        level = self.metric_scale(previous).masked_fill(index == 0, torch.nan)
        setting = self.control_scale(controls)
        # Progress follows the summed rate more closely than the step.
        share = (controls / self.control_scale.unit).float().nan_to_num(0).clamp(-30, 30)
        both, summed = torch.cat([level, setting], -1), share.cumsum(1)
        earlier = before(both)
        if memory:
            if start:
                earlier[:, 0], summed = memory.carry["last"], summed + memory.carry["summed"][:, None]
            memory.carry.update(last=both[:, -1], summed=summed[:, -1])
        features = [
            both,
            torch.asinh(3 * (both - earlier)),
            torch.asinh(share),
            torch.asinh(summed * (10 / self.shape.points)) - 1.5,
            index * (3 / self.shape.points) - 1.5,
            2 / (index + 1),
            index == 0,
            level[..., :1].isnan(),
        ]
        x = self.embed(torch.cat(features, -1).nan_to_num(0)) + self.point[start : start + points]
        return self.transformer(x + self._embed_static(static), memory.cache if memory else None)


class IntervalModel(Decoder):
    def __init__(self, shape: Shape) -> None:
        super().__init__(IntervalEncoder(shape))
        self.head = DigitHead(self.encoder.digits, shape.metrics, shape.width, hidden=32)
        self.guide = nn.Linear(shape.width, shape.metrics * (3 + shape.metrics) + 1)
        for parameter in (self.guide.weight, self.guide.bias, self.head.out_weight):
            nn.init.zeros_(parameter)

    def _guide(self, state: Tensor, previous: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each scaled metric's centre and width, how earlier metrics' surprises move it, and the hazard."""
        metrics = self.encoder.shape.metrics
        target, pull, width, links, hazard = self.guide(state).split([*[metrics] * 3, metrics**2, 1], -1)
        # A step towards a target, rather than a free change, keeps errors from adding up along a run.
        centre = torch.lerp(self.encoder.metric_scale(previous).nan_to_num(0), 2 * target, pull.sigmoid())
        width = _NARROWEST + (width - 1.5).clamp(max=3).exp()
        return centre, width, links.unflatten(-1, (metrics, metrics)).tril(-1), 2 * hazard[..., 0]

    def loss(self, values: Tensor, controls: Tensor, static: Tensor) -> Tensor:
        previous = before(values)
        state = self.encoder(previous, controls, static)
        centre, width, links, hazard = self._guide(state, previous)
        scaled = self.encoder.metric_scale(values)
        surprise = (scaled.nan_to_num(0) - centre) / width
        z = surprise - (links * surprise[..., None, :]).sum(-1)
        student = (width.log() + 2.5 * torch.log1p(z**2 / 4)).sum(-1).masked_fill(scaled[..., 0].isnan(), 0)
        written = self.encoder.digits.encode(_student_cdf(z.detach()).masked_fill(scaled.isnan(), torch.nan))
        return student + self._digit_loss(self.head(state, written), written, hazard)

    def read(self, values: Tensor, controls: Tensor, static: Tensor | None, memory: Memory) -> None:
        self.encoder(before(values), controls, static, memory)

    def draw(
        self,
        previous: Tensor,
        controls: Tensor,
        static: Tensor | None,
        memory: Memory,
        noise: torch.Generator,
    ) -> Tensor:
        state = self.encoder(previous[:, None], controls[:, None], static, memory)[:, 0]
        centre, width, links, hazard = self._guide(state, previous)
        written = self.head.sample(state, noise, hazard=hazard + self.prior_hazard)
        surprise = _student_quantile(self.encoder.digits.decode(written))
        for metric in range(1, surprise.shape[1]):
            surprise[:, metric] += (links[:, metric] * surprise).sum(-1)
        return self.encoder.metric_scale.inverse(centre + width * surprise)


def _student_cdf(z: Tensor) -> Tensor:
    """With 4 degrees of freedom, for which both this and its inverse have a closed form."""
    sine = z / (4 + z**2).sqrt()
    return 0.5 + sine * (3 - sine**2) / 4


def _student_quantile(unit: Tensor) -> Tensor:
    sine = 2 * torch.sin(torch.asin(2 * unit - 1) / 3)
    return 2 * sine / (1 - sine**2).sqrt()
