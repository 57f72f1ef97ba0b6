"""SGD, AdamW, or Muon for the hidden convolutions with AdamW for the rest."""

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from odet_export.training.muon import Muon

_SGD_MOMENTUM = 0.9  # as the published DOTA schedules have it


class Optimizers:
    """One or two optimisers behind one step. Only the hidden layers' weights decay."""

    def __init__(
        self, model: nn.Module, kind: str, weight_decay: float, precision: torch.dtype
    ) -> None:
        output_layers = [layer for layer in model.modules() if getattr(layer, "is_output", False)]
        output_weights = {weight for layer in output_layers for weight in layer.parameters()}
        undecayed = []
        decayed = []
        self._kernels = []  # Muon's
        for weight in model.parameters():
            if weight.ndim <= 1 or weight in output_weights:
                undecayed.append(weight)
            # Not the region head's dense layers: they would cost more than the rest of a step.
            elif kind == "muon" and weight.ndim == 4:
                self._kernels.append(weight)
            else:
                decayed.append(weight)

        groups = [
            {"params": undecayed, "weight_decay": 0},
            {"params": decayed, "weight_decay": weight_decay},
        ]
        self.parts: list[Optimizer] = []
        if kind == "sgd":
            self.parts.append(SGD(groups, momentum=_SGD_MOMENTUM, fused=True))
        else:
            self.parts.append(AdamW(groups, fused=True))
        # Muon takes matrices only, so it steps flat views of the kernels.
        self._matrices = [nn.Parameter(_as_matrix(kernel.detach())) for kernel in self._kernels]
        if self._matrices:
            # float16 has too little range for a gradient's norm.
            dtype = precision if precision == torch.bfloat16 else torch.float32
            self.parts.append(Muon(self._matrices, weight_decay, dtype))

    def unscale(self, scaler: torch.GradScaler) -> None:
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for part in self.parts:
            scaler.unscale_(part)

    def step(self, learning_rate: float) -> None:
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = learning_rate
            part.step()


def _as_matrix(kernel: Tensor) -> Tensor:
    """A view, one row per output channel, of a channels-last kernel."""
    return kernel.movedim(1, -1).view(len(kernel), -1)
