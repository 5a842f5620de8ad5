"""Repeats a computation so that autograd sees through `detach` and `no_grad`.

Those hide a dependence from the training gradient, but the run still has it: spectral norm's vectors and a
moving average in a buffer both follow the weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_DETACHING = (torch.ops.aten.detach.default, torch.ops.aten.detach_.default)
_RANDOM_RELU = (torch.ops.aten.rrelu_with_noise.default, torch.ops.aten.rrelu_with_noise_.default)


@dataclass(frozen=True, slots=True)
class _Cells:
    """Where a tensor's numbers lie. PyTorch makes new tensors over old cells without telling the tape."""

    place: tuple[Any, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "_Cells":
        if tensor.layout is not torch.strided:
            return cls((id(tensor),))
        return cls((tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype))


class Tape(TorchDispatchMode):
    """Records every operation, those of backward passes included."""

    def __init__(self, variables: Sequence[Tensor]) -> None:
        super().__init__()
        self._leaves = {_Cells.of(one): one.detach().clone().requires_grad_() for one in variables}
        self._inputs: dict[_Cells, Tensor] = {}  # each as it was when first read
        self._known = {_Cells.of(one): one for one in variables}  # held, so that no memory is used twice
        self._calls: list[tuple[Any, Any, list[_Cells]]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = tree_map_only(Tensor, self._read, (args, kwargs or {}))
        result = func(*args, **(kwargs or {}))
        results = _tensors(result)
        self._calls.append((func, arguments, cells := list(map(_Cells.of, results))))
        self._known.update(zip(cells, results, strict=True))
        return result

    def _read(self, tensor: Tensor) -> _Cells:
        if (cells := _Cells.of(tensor)) not in self._known:
            self._known[cells], self._inputs[cells] = tensor, tensor.clone()
        return cells

    def repeat(self) -> tuple[list[Tensor], Callable[[Tensor], Tensor]]:
        """A leaf for each variable, and a map from any recorded tensor to its twin, which depends on them.

        The random number generators must be as they were when the recording began.
        """
        twins = self._inputs | {cells: leaf.clone() for cells, leaf in self._leaves.items()}
        # Later operations may write into a tensor that an earlier one's derivative needs.
        with torch.autograd.graph.saved_tensors_hooks(
            lambda saved: saved.detach().clone(), lambda saved: saved
        ):
            for func, arguments, results in self._calls:
                args, kwargs = tree_map_only(_Cells, twins.__getitem__, arguments)
                if func in _DETACHING:
                    repeated = args[0]
                elif func in _RANDOM_RELU:  # it saves its noise before it has drawn it
                    with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved):
                        repeated = func(*args, **kwargs)
                elif (out := kwargs.pop("out", None)) is not None:  # autograd refuses out=
                    repeated = out.copy_(func.overloadpacket(*args, **kwargs))
                else:
                    repeated = func(*args, **kwargs)
                twins.update(zip(results, _tensors(repeated), strict=True))
        return list(self._leaves.values()), lambda tensor: twins.get(_Cells.of(tensor), tensor)


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
