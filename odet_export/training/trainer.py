"""One optimisation step, and the state that lets a run resume."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from odet_edge.errors import OptionError
from odet_export.models import Targets, Trainable
from odet_export.training.optimizer import Optimizers
from odet_export.training.recipe import Recipe

_AVERAGE_DECAY = 0.999
_MAX_GRADIENT_NORM = 10.0


class Trainer:
    """A model in training, and the moving average of its weights, which is the one to keep."""

    def __init__(self, model: Trainable, recipe: Recipe, device: torch.device) -> None:
        self.steps = 0
        self._device = device
        self._model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = deepcopy(self._model).eval().requires_grad_(False)
        self._averaged = list(_floats(self.average)), list(_floats(self._model))
        self._optimizers = Optimizers(self._model.train(), recipe.weight_decay)
        self._autocast = torch.autocast(device.type, torch.bfloat16, _has_fast_bfloat16(device))

    def step(self, pixels: Tensor, targets: Targets, learning_rate: float) -> dict[str, float]:
        targets = Targets(*(column.to(self._device) for column in targets))
        with self._autocast:
            losses = self._model.losses(pixels.to(self._device), targets)
        self._model.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(
            self._model.parameters(), _MAX_GRADIENT_NORM, foreach=True
        )
        if not norm.isfinite():
            raise OptionError(f"training diverged at step {self.steps}: lower learning_rate")
        self._optimizers.step(learning_rate)
        self.steps += 1
        # Early on, the average spans the last twentieth of the steps so far.
        torch._foreach_lerp_(*self._averaged, max(1 - _AVERAGE_DECAY, 20 / (19 + self.steps)))
        return {name: loss.item() for name, loss in losses.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "model": self._model.state_dict(),
            "optimizers": [part.state_dict() for part in self._optimizers.parts],
        }

    def load_state_dict(self, state: dict[str, Any], average: dict[str, Tensor]) -> None:
        self.steps = state["steps"]
        self._model.load_state_dict(state["model"])
        self.average.load_state_dict(average)
        for part, saved in zip(self._optimizers.parts, state["optimizers"], strict=True):
            part.load_state_dict(saved)


def _floats(model: Trainable) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


def _has_fast_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
