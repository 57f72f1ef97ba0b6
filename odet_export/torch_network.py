"""PyTorch as a second back end of the deployed pipeline."""

import numpy as np
import torch

from odet_edge.inference.network import Candidates
from odet_export.models import DetectorModule


class TorchNetwork:
    def __init__(self, model: DetectorModule) -> None:
        self._model = model
        self._device = next(model.parameters()).device

    def __call__(self, pixels: np.ndarray, score_threshold: float) -> Candidates:
        with torch.inference_mode():
            window = torch.tensor(pixels[None], device=self._device)
            outputs = self._model(window, torch.tensor(score_threshold, device=self._device))
        return Candidates(*(output.cpu().numpy() for output in outputs))
