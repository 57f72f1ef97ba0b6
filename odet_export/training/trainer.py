"""One optimisation step, and the state that lets a run resume."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from odet_export.models import DetectorModule, Objective, Targets, Unlabelled
from odet_export.training.batches import Batch
from odet_export.training.optimizer import Optimizers
from odet_export.training.processes import Process
from odet_export.training.recipe import Recipe
from odet_export.training.verdict import TrainingError

# The exponential moving average (EMA) of the weights spans about the last 1,000 steps, or early
# on the last twentieth of the steps so far, which lets it forget the untrained weights.
_EMA_DECAY = 0.999
_EMA_WARM_UP = 20
_MAX_GRADIENT_NORM = 10.0  # so that one bad batch cannot undo the run


class _Losses(nn.Module):
    """The losses as a `forward`, which is all that `DistributedDataParallel` watches."""

    def __init__(self, model: DetectorModule, objective: Objective) -> None:
        super().__init__()
        self.model = model
        self._objective = objective

    def forward(self, batch: Batch, device: torch.device) -> dict[str, Tensor]:
        targets = Targets(*(column.to(device) for column in batch.targets))
        unlabelled = Unlabelled(batch.unlabelled.to(device)) if batch.unlabelled.any() else None
        return self.model.losses(batch.pixels.to(device), targets, self._objective, unlabelled)


class Trainer:
    """A model in training, and the moving average of its weights, which is the one to keep."""

    def __init__(self, model: DetectorModule, recipe: Recipe, process: Process) -> None:
        self.steps = 0
        self._seed = recipe.seed
        self._process = process
        device = process.device
        self._model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.ema_model = deepcopy(self._model).eval().requires_grad_(False)
        self._tensors = _float_tensors(self._model)
        self._ema_tensors = _float_tensors(self.ema_model)

        self._losses: nn.Module = _Losses(self._model, recipe.loss).train()
        for layer in model.modules():
            if recipe.frozen_norms and isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        if process.count > 1:
            self._losses = DistributedDataParallel(self._losses)

        precision = fastest_precision(device) if recipe.precision == "auto" else recipe.precision
        dtype = getattr(torch, precision)
        self._optimizers = Optimizers(self._model, recipe.optimizer, recipe.weight_decay, dtype)
        self._autocast = torch.autocast(device.type, dtype, enabled=precision != "float32")
        self._scaler = torch.GradScaler(device.type, enabled=precision == "float16")

    def step(self, batch: Batch, learning_rate: float) -> dict[str, float]:
        # Regions are sampled at random, and a resumed run must draw the same ones.
        torch.manual_seed(hash((self._seed, self.steps, self._process.rank)))
        with self._autocast:
            losses = self._losses(batch, self._process.device)
        terms = torch.stack(list(losses.values()))
        self._model.zero_grad()
        self._scaler.scale(terms.sum()).backward()
        self._optimizers.unscale(self._scaler)
        norm = nn.utils.clip_grad_norm_(self._model.parameters(), _MAX_GRADIENT_NORM)
        if norm.isfinite():
            self._optimizers.step(learning_rate)
        else:
            # In float16 an overflow is how the scaler finds its scale, and only costs the step.
            is_overflow = self._scaler.is_enabled() and terms.isfinite().all()
            if not is_overflow:
                raise TrainingError(f"training diverged at step {self.steps}: lower learning_rate")
        self._scaler.update()
        self.steps += 1
        self._update_ema()
        return dict(zip(losses, terms.tolist(), strict=True))

    def _update_ema(self) -> None:
        early_weight = _EMA_WARM_UP / (_EMA_WARM_UP - 1 + self.steps)  # 1 after the first step
        torch._foreach_lerp_(self._ema_tensors, self._tensors, max(1 - _EMA_DECAY, early_weight))

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "model": self._model.state_dict(),
            "optimizers": [part.state_dict() for part in self._optimizers.parts],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume. The model that this was made with must have had the EMA's weights."""
        self.steps = state["steps"]
        self._model.load_state_dict(state["model"])
        for part, saved in zip(self._optimizers.parts, state["optimizers"], strict=True):
            part.load_state_dict(saved)


def _float_tensors(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


def fastest_precision(device: torch.device) -> str:
    """Emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if is_native else "float32"
