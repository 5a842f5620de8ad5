"""The pre-trained forecaster: sampling futures, comparing plans, fine-tuning, saving and loading."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from foretune.forecasting import files
from foretune.forecasting.defaults import one_thread, torch_defaults
from foretune.forecasting.fitting import Progress
from foretune.forecasting.pretrained.features import TOKENS
from foretune.forecasting.pretrained.inquiry import Inquiry, inquire
from foretune.forecasting.pretrained.network import Network, Outlook, Size
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Paths, Plan

KIND = "pre-trained forecaster"
FORMAT = 1
SHIPPED = Path(__file__).with_name("weights")
UNRELATED = 1.1  # the distance between two plans' places at which their residuals have little in common


@dataclass(frozen=True, eq=False, repr=False)
class PretrainedForecaster:
    """Forecasts any run from its curve, with no fitting. `widening` scales the intervals."""

    network: Network
    widening: float = 1.0

    @staticmethod
    @functools.cache
    def shipped() -> "PretrainedForecaster":
        return PretrainedForecaster.load(SHIPPED)

    @classmethod
    def load(cls, folder: files.Folder) -> "PretrainedForecaster":
        tensors, description = files.load(folder, kind=KIND, version=FORMAT)
        network = files.restore(folder, lambda: Network(Size(**description["size"])), tensors)
        return cls(network, description["widening"])

    def save(self, folder: files.Folder) -> Path:
        """Weights are stored in half precision."""
        tensors = {name: tensor.half() for name, tensor in self.network.state_dict().items()}
        description = {"size": asdict(self.network.size), "widening": self.widening}
        return files.save(folder, kind=KIND, version=FORMAT, tensors=tensors, description=description)

    @torch.inference_mode()
    @torch_defaults()
    @one_thread()
    def sample(
        self,
        curve: Curve,
        metric: str,
        *,
        until: float,
        plan: Plan | None,
        maximize: bool,
        context: Sequence[Curve] = (),
        samples: int = 1000,
        seed: int = 0,
        last: int = TOKENS,
    ) -> Paths:
        """Paths of up to 32 points, or only their `last` ones, which are drawn sooner.

        A plan for a curve with no rate is read relative to its first value.
        """
        inquiry = inquire(curve, metric, until, [plan], maximize, context)
        outlook, count = self.network(inquiry.inputs.tokens), min(len(inquiry.steps), last)
        residuals = self.network.residuals(
            outlook.state[0, -count:], samples, torch.Generator().manual_seed(seed)
        )
        values = self._placed(inquiry, outlook, residuals[None])[0]
        # The network saw means of dense measurements; the paths are of single ones.
        values += np.random.default_rng(seed).choice(inquiry.scatter, values.shape)
        return Paths(inquiry.steps[-count:], inquiry.scale.backward(values))

    @torch.inference_mode()
    @torch_defaults()
    @one_thread()
    def differences(
        self,
        curve: Curve,
        metric: str,
        *,
        until: float,
        plan: Plan | None,
        others: Sequence[Plan],
        maximize: bool,
        context: Sequence[Curve] = (),
        samples: int = 1000,
        seed: int = 0,
    ) -> Floats:
        """(others, samples): each other plan's final value minus that of `plan`; NaN if one diverges.

        What is unknown about the task moves all plans' results together, so a difference is far surer than
        either forecast. A Gaussian copula, with correlations that the network predicts, joins the forecasts.
        """
        inquiry = inquire(curve, metric, until, [plan, *others], maximize, context)
        outlook = self.network(inquiry.inputs.tokens)
        ordered = torch.stack(
            [
                self.network.residuals(state[-1:], samples, torch.Generator().manual_seed(seed))[:, 0]
                .sort()
                .values
                for state in outlook.state
            ]
        )
        places = outlook.place[:, -1].double()
        variances, axes = torch.linalg.eigh(torch.exp(-((torch.cdist(places, places) / UNRELATED) ** 2)))
        draws = torch.randn(
            len(places), samples, generator=torch.Generator().manual_seed(seed), dtype=torch.float64
        )
        ranks = (axes * variances.clamp(min=0).sqrt() @ draws).argsort(-1).argsort(-1)
        finals = inquiry.scale.backward(
            self._placed(inquiry, outlook, ordered.gather(-1, ranks)[..., None])[..., 0]
        )
        return finals[1:] - finals[0]

    def _placed(self, inquiry: Inquiry, outlook: Outlook, residuals: Tensor) -> Floats:
        """Residuals (plans, samples, points) of the last future points, as values on the track's scale."""
        centre, spread = (x[:, None, -residuals.shape[-1] :] for x in (outlook.centre, outlook.spread))
        squashed = (centre + self.widening * spread * residuals).double()
        return inquiry.inputs.frame.restore(squashed.flatten(1)).view_as(squashed).numpy()

    @torch_defaults()
    def fine_tune(
        self,
        curves: Sequence[Curve],
        metrics: Sequence[str] | None = None,
        *,
        updates: int = 200,
        seconds: float | None = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> "PretrainedForecaster":
        """A copy trained further on runs of one task, for `updates` or `seconds`, whichever ends first."""
        from foretune.forecasting.pretrained.training import fine_tune  # forecasting alone never needs it

        network = copy.deepcopy(self.network)
        fine_tune(network, curves, metrics, updates=updates, seconds=seconds, seed=seed, progress=progress)
        return PretrainedForecaster(network, self.widening)
