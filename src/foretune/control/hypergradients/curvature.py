"""A step's gradients, and the way back from slopes in them and in the new buffers to the weights.

There are three ways. Autograd's second derivative is the fastest. A tape is slower, and follows what a model
hides from autograd. Central differences of the gradient serve where an operation has no second derivative.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.utils import get_total_norm

from foretune.control.hypergradients.job import InnerRun, Snapshot
from foretune.control.hypergradients.norms import Norms
from foretune.control.hypergradients.tape import Tape
from foretune.control.luck import Luck

Gradients = Sequence[Tensor | None]  # None where a weight plays no part
BufferSlopes = dict[int, Tensor]  # by position in `InnerRun.buffers`

_SMALL_GRAPH = 2**18  # bytes


@dataclass(frozen=True)
class Linearised:
    """`pull` turns slopes in the gradients into slopes in the weights. It moves the buffers' in place."""

    loss: Tensor
    gradients: Gradients
    pull: Callable[[Gradients, BufferSlopes], Gradients]


Method = Callable[[InnerRun, Snapshot], Linearised]


def _slopes(pairs: Sequence[tuple[Tensor | None, Tensor | None]], inputs: Sequence[Tensor]) -> Gradients:
    """For outputs paired with the slopes in them, the slopes in `inputs`."""
    used = [
        (out, slope) for out, slope in pairs if out is not None and slope is not None and out.requires_grad
    ]
    if not used:
        return [None] * len(inputs)
    return torch.autograd.grad(
        [out for out, _ in used], inputs, [slope for _, slope in used], allow_unused=True
    )


def _forward(
    run: InnerRun, at: Snapshot
) -> tuple[Tensor, Callable[[BufferSlopes], list[tuple[Tensor, Tensor]]]]:
    run.restore(at)
    batch, buffers, norms = run.feed.batch(at.step), run.buffers, Norms()
    with norms if buffers or run.has_weight_norm else nullcontext():
        loss = run.loss(batch)
    return loss, lambda slopes: norms.pull({buffers[index]: slope for index, slope in slopes.items()})


def _backward(run: InnerRun, loss: Tensor) -> Gradients:
    """By `backward`, since reentrant activation checkpoints refuse `autograd.grad`."""
    loss.backward()
    gradients = [None if weight.grad is None else weight.grad.to_dense() for weight in run.weights]
    run.model.zero_grad()
    return gradients


def by_autograd(run: InnerRun, at: Snapshot) -> Linearised:
    loss, through_norms = _forward(run, at)
    gradients = torch.autograd.grad(loss, run.weights, create_graph=True, allow_unused=True)

    def pull(slopes: Gradients, in_buffers: BufferSlopes) -> Gradients:
        return _slopes([*zip(gradients, slopes, strict=True), *through_norms(in_buffers)], run.weights)

    return Linearised(loss, gradients, pull)


def advance_with_graph(run: InnerRun, at: Snapshot) -> Linearised:
    """Take the step from `at`, a snapshot of the present, and keep its graph for the way back."""
    live = run.held()
    # The graph holds the snapshot's tensors. Autograd would take the update of the live ones for a change.
    with saved_tensors_hooks(Tensor.detach, lambda saved: saved):
        step = by_autograd(run, at)
    run.hold(*live)
    is_overwritten = run.job.clip or any(group.get("nesterov") for group in run.optimizer.param_groups)
    for weight, gradient in zip(run.weights, step.gradients, strict=True):
        if gradient is not None:
            gradient = gradient.detach()
            weight.grad = gradient.clone() if is_overwritten else gradient
    run.update()
    return step


def has_small_graph(run: InnerRun, at: Snapshot) -> bool:
    """Whether a step's graph takes no more memory than a snapshot does, or next to none."""
    sizes = {}

    def measure(saved: Tensor) -> Tensor:
        if not saved.is_sparse:
            sizes[saved.data_ptr()] = saved.nbytes
        return saved.detach()

    with saved_tensors_hooks(measure, lambda saved: saved):
        by_autograd(run, at)
    weights = {weight.data_ptr() for weight in run.model.parameters()}
    graph = sum(size for place, size in sizes.items() if place not in weights)
    return graph <= max(2 * sum(weight.nbytes for weight in at.weights), _SMALL_GRAPH)


def by_tape(run: InnerRun, at: Snapshot) -> Linearised:
    run.restore(at)
    batch, before, luck = run.feed.batch(at.step), run.buffers, Luck()
    floating = floating_buffers(before)
    with Tape([*run.weights, *(before[index] for index in floating)]) as tape:
        with Norms(plain=True):
            loss = run.loss(batch)
        recorded = torch.autograd.grad(loss, run.weights, create_graph=True, allow_unused=True)
    luck.restore()
    after, (leaves, twin) = run.buffers, tape.repeat()
    gradients = [None if one is None else twin(one) for one in recorded]

    def pull(slopes: Gradients, in_buffers: BufferSlopes) -> Gradients:
        through_buffers = [(twin(after[index]), slope) for index, slope in in_buffers.items()]
        found = _slopes([*zip(gradients, slopes, strict=True), *through_buffers], leaves)
        for index, slope in zip(floating, found[len(slopes) :], strict=True):
            in_buffers[index] = torch.zeros_like(before[index]) if slope is None else slope.clone()
        return found[: len(slopes)]

    return Linearised(twin(loss), gradients, pull)


def by_differences(run: InnerRun, at: Snapshot) -> Linearised:
    loss = _forward(run, at)[0]
    gradients = _backward(run, loss)

    def gradients_at(slopes: Gradients, distance: float) -> Gradients:
        moved = [
            w if slope is None else w + distance * slope for w, slope in zip(at.weights, slopes, strict=True)
        ]
        return _backward(run, _forward(run, replace(at, weights=moved))[0])

    def pull(slopes: Gradients, in_buffers: BufferSlopes) -> Gradients:
        found: Gradients = [None] * len(slopes)
        if in_buffers and (pairs := _forward(run, at)[1](in_buffers)):
            found = _backward(run, torch.stack([(value * slope).sum() for value, slope in pairs]).sum())
        if not (length := float(get_total_norm([slope for slope in slopes if slope is not None]))):
            return found
        # Shorter than is best for smooth functions, so that it seldom crosses the corner of a ReLU.
        distance = (
            4
            * torch.finfo(at.weights[0].dtype).eps ** 0.5
            * (float(get_total_norm(at.weights)) or 1)
            / length
        )
        return [
            more
            if up is None or down is None
            else (up - down) / (2 * distance) + (0 if more is None else more)
            for up, down, more in zip(
                gradients_at(slopes, distance), gradients_at(slopes, -distance), found, strict=True
            )
        ]

    return Linearised(loss, gradients, pull)


METHODS: dict[str, Method] = {"autograd": by_autograd, "tape": by_tape, "differences": by_differences}


def floating_buffers(buffers: Sequence[Tensor]) -> list[int]:
    """The positions of the buffers that can have slopes. A tied one counts once."""
    return list(
        {one: index for index, one in enumerate(buffers) if one.is_floating_point() and one.numel()}.values()
    )


def choose_method(run: InnerRun, at: Snapshot) -> str:
    """The fastest way that is right for this model, found by pulling random slopes through one step."""

    def pulled(method: Method) -> tuple[float, Tensor]:
        step, generator = method(run, at), torch.Generator().manual_seed(0)

        def like(tensor: Tensor) -> Tensor:
            return torch.randn(tensor.shape, generator=generator, device="cpu").to(tensor)

        in_buffers = {index: like(at.buffers[index]) for index in floating_buffers(at.buffers)}
        found = step.pull([like(weight) for weight in at.weights], in_buffers)
        filled = [
            torch.zeros_like(w) if one is None else one for w, one in zip(at.weights, found, strict=True)
        ]
        return step.loss.item(), torch.cat([one.flatten() for one in filled])

    try:
        loss, direct = pulled(by_autograd)
    except RuntimeError:
        return "differences"
    with suppress(RuntimeError):  # a fused kernel may have no derivative as it is recorded
        taped_loss, taped = pulled(by_tape)
        tolerance = torch.finfo(direct.dtype).eps ** 0.5
        if (
            abs(taped_loss - loss) <= tolerance * abs(loss)
            and (taped - direct).norm() > tolerance * taped.norm()
        ):
            return "tape"
    return "autograd"


def validation_slopes(run: InnerRun, method: str) -> tuple[float, list[Tensor], BufferSlopes]:
    """The validation loss, with its slopes in the weights and in the buffers."""
    buffers, luck = run.buffers, Luck()
    floating = floating_buffers(buffers)
    leaves, loss = [*run.weights, *(buffers[index].detach_() for index in floating)], 0.0
    # cuDNN's recurrent layers have no gradient in evaluation mode.
    with torch.backends.cudnn.flags(enabled=False), Norms(plain=True):
        parts: Iterable[Tensor] = run.validation()
        if method == "tape":
            with Tape(leaves) as tape:
                recorded = list(parts)
            luck.restore()
            leaves, twin = tape.repeat()
            parts = [torch.stack([twin(part).sum() for part in recorded]).sum()]
        for leaf in leaves:
            leaf.requires_grad_()
        for part in parts:
            part.backward()
            loss += part.item()
    slopes = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad.to_dense() for leaf in leaves]
    run.model.zero_grad()
    return loss, slopes[: len(run.weights)], dict(zip(floating, slopes[len(run.weights) :], strict=True))
