"""Muon for the hidden convolutions and AdamW for the rest."""

import torch
from torch import Tensor, nn

from odet_export.models import Trainable


class Optimizers:
    """Both optimisers behind one step."""

    def __init__(self, model: Trainable, weight_decay: float) -> None:
        outputs = {weight for layer in model.output_layers() for weight in layer.parameters()}
        self._kernels = [p for p in model.parameters() if p.ndim > 1 and p not in outputs]
        others = [p for p in model.parameters() if p.ndim <= 1 or p in outputs]
        # torch's Muon takes matrices only, so it steps flat views of the kernels.
        self._matrices = [nn.Parameter(_as_matrix(kernel.detach())) for kernel in self._kernels]
        self.parts = [
            torch.optim.Muon(
                self._matrices, weight_decay=weight_decay, adjust_lr_fn="match_rms_adamw"
            ),
            torch.optim.AdamW(others, weight_decay=0, fused=True),
        ]

    def step(self, learning_rate: float) -> None:
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for part in self.parts:
            part.param_groups[0]["lr"] = learning_rate
            part.step()


def _as_matrix(kernel: Tensor) -> Tensor:
    """A view, one row per output channel, of a channels-last kernel."""
    return kernel.movedim(1, -1).view(len(kernel), -1)
