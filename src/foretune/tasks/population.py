"""Trains many small MLPs in lockstep, as batched matrix products with a backward pass written by hand.

Activations are (members, features, examples): the softmax then runs along contiguous examples, and no
product has the ten classes as its fastest axis. No operation mixes members.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from foretune.tasks.loop import report, shuffled_rows

if TYPE_CHECKING:
    from foretune.run import Run

Examples = Mapping[str, tuple[Tensor, Tensor]]
"""Inputs and labels: "all" to train on, and "train", "val" and "test" to measure on."""
Layers = Sequence[tuple[Tensor, Tensor]]

_CONTROLS = ("lr", "weight_decay", "momentum")
# On a CPU, a block is large enough to hide the cost of a call, and small enough to stay in the cache.
_BLOCK = {"cpu": 32, "cuda": 1024}


def train_together(
    runs: Sequence["Run"],
    layers: Sequence[Layers],
    examples: Examples,
    steps: int,
    intervals: int,
    batch: int,
    test: bool,
) -> list[float]:
    """Train each run from its initial layers. With `test`, return their test accuracies (NaN if diverged)."""
    inputs, labels = examples["all"]
    length, scores = steps // intervals, [math.nan] * len(runs)
    blocks = math.ceil(len(runs) / _BLOCK[inputs.device.type])
    for block in np.array_split(np.arange(len(runs)), blocks) if runs else ():
        members = block.tolist()
        models = _Models([layers[member] for member in members], inputs.device)
        rows = {member: shuffled_rows(runs[member].seed, len(labels), length * batch) for member in members}
        for step in range(0, steps + 1, length):
            if step:
                order = np.stack([next(rows[member]).reshape(length, batch) for member in members], axis=1)
                controls = _controls([runs[member] for member in members], step - length, step)
                models.train(
                    inputs, labels, *(torch.from_numpy(a).to(inputs.device) for a in (order, controls))
                )
            metrics = torch.cat([models.measure(*examples[split]) for split in ("train", "val")], 1).tolist()
            finite = [
                report(runs[member], values, step) for member, values in zip(members, metrics, strict=True)
            ]
            ended = [
                i for i, ok in enumerate(finite) if ok and (step == steps or runs[members[i]].should_stop)
            ]
            if test and ended:
                accuracies = models.measure(*examples["test"])[:, 1].tolist()
                for index in ended:
                    scores[members[index]] = accuracies[index]
            going = [index for index, ok in enumerate(finite) if ok and index not in ended]
            if not going:
                break
            if len(going) < len(members):
                members = [members[index] for index in going]
                models.keep(going)
    return scores


def _controls(runs: Sequence["Run"], start: int, end: int) -> np.ndarray:
    """(updates, controls, members, 1, 1). What a plan leaves out stays as configured."""
    updates = np.arange(start, end, dtype=np.float64)
    controls = np.empty((len(updates), len(_CONTROLS), len(runs), 1, 1), np.float32)
    for member, run in enumerate(runs):
        planned = {**run.config, **run.plan(updates)}
        for index, name in enumerate(_CONTROLS):
            controls[:, index, member, 0, 0] = planned[name]
    return controls


class _Models:
    def __init__(self, members: Sequence[Layers], device: torch.device) -> None:
        weights = [torch.stack([weight for weight, _ in layer]) for layer in zip(*members, strict=True)]
        # The biases of all layers share a tensor, so that they take one call to update.
        biases = torch.stack([torch.cat([bias for _, bias in layers]) for layers in members]).unsqueeze(2)
        self._parameters = [tensor.to(device) for tensor in (*weights, biases)]
        self._velocities = [torch.zeros_like(tensor) for tensor in self._parameters]
        self._widths = [weight.shape[1] for weight in weights]

    def keep(self, members: list[int]) -> None:
        self._parameters = [tensor[members] for tensor in self._parameters]
        self._velocities = [tensor[members] for tensor in self._velocities]

    @torch.inference_mode()
    def train(self, inputs: Tensor, labels: Tensor, order: Tensor, controls: Tensor) -> None:
        """`torch.optim.SGD` on mean cross-entropy. `order` holds rows: (updates, members, examples)."""
        _, members, batch = order.shape
        weights, biases = self._parameters[:-1], self._parameters[-1].split(self._widths, 1)
        bias_velocities = self._velocities[-1].split(self._widths, 1)
        batch_inputs = inputs.new_empty(members * batch, inputs.shape[1])
        outputs = [inputs.new_empty(members, width, batch) for width in self._widths]
        errors = [torch.empty_like(output) for output in outputs]  # the gradients of the outputs
        below = [batch_inputs.view(members, batch, -1).mT, *outputs[:-1]]
        below_t, weights_t = [tensor.mT for tensor in below], [tensor.mT for tensor in weights]
        minus_ones = inputs.new_full((members, 1, batch), -1)
        last, mean = len(weights) - 1, 1 / batch
        for rows, truth, rate, decay, momentum in zip(
            order.flatten(1), labels.take(order).unsqueeze(2), *controls.unbind(1), strict=True
        ):
            torch.index_select(inputs, 0, rows, out=batch_inputs)
            for layer, output in enumerate(outputs):
                torch.baddbmm(biases[layer], weights[layer], below[layer], out=output)
                if layer < last:
                    output.relu_()
            torch.softmax(outputs[last], 1, out=errors[last]).scatter_add_(1, truth, minus_ones)
            for parameter, velocity in zip(self._parameters, self._velocities, strict=True):
                velocity.mul_(momentum).addcmul_(parameter, decay)
            for layer in range(last, -1, -1):
                self._velocities[layer].baddbmm_(errors[layer], below_t[layer], alpha=mean)
                bias_velocities[layer].add_(errors[layer].sum(2, keepdim=True), alpha=mean)
                if layer:
                    error = torch.bmm(weights_t[layer], errors[layer], out=errors[layer - 1])
                    torch.ops.aten.threshold_backward.grad_input(error, below[layer], 0, grad_input=error)
            for parameter, velocity in zip(self._parameters, self._velocities, strict=True):
                parameter.addcmul_(velocity, rate, value=-1)

    def measure(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Each member's mean loss and accuracy: (members, 2)."""
        weights, biases = self._parameters[:-1], self._parameters[-1].split(self._widths, 1)
        members = len(weights[0])
        values = inputs.T.expand(members, -1, -1)
        for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            values = torch.baddbmm(bias, weight, values.relu_() if layer else values)
        true, top = values.gather(1, labels.expand(members, 1, -1)), values.amax(1, keepdim=True)
        # A tie counts as wrong, or a collapsed model would be right every time. `argmax` takes far longer.
        right = (true == top) & (values.sub_(top).sign().sum(1, keepdim=True) == 1 - values.shape[1])
        losses = values.exp_().sum(1, keepdim=True).log_() + (top - true)
        return torch.stack([losses.mean((1, 2)).double(), right.double().mean((1, 2))], 1)
