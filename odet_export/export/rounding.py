"""Rounding a kernel so that its errors cancel on real inputs (Frantar et al., GPTQ).

Neighbouring inputs are much alike, so the error of one weight can be handed on to those not yet
rounded. It matters in the convolution before a head's last layer, which places the boxes.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from odet_export.export.graph import Feeds, probe

_DAMPING = 0.01  # of the mean variance, as in the paper: it keeps the covariance invertible
_PATCHES_PER_SIDE = 48  # at most, in each map: neighbouring patches would add little but memory
_PATCHES_PER_TAP = 4  # with fewer, a covariance is mostly noise


def input_covariances(
    model: onnx.ModelProto,
    layers: Sequence[onnx.NodeProto],
    feeds: Feeds,
) -> dict[str, np.ndarray]:
    """For each ungrouped convolution with enough data, the covariance of what its taps see."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    patches: dict[str, list[np.ndarray]] = {layer.name: [] for layer in layers}
    for maps in probe(model, [layer.input[0] for layer in layers], feeds):
        for layer, (features,) in zip(layers, maps, strict=True):
            _, *patch_shape = shapes[layer.input[1]]
            channels, height, width = features.shape
            is_ungrouped = patch_shape[0] == channels
            if is_ungrouped and min(height, width) >= max(patch_shape[1:]):
                step = 1 + height // _PATCHES_PER_SIDE
                sampled = sliding_window_view(features, patch_shape)[0, ::step, ::step]
                patches[layer.name].append(sampled.reshape(-1, np.prod(patch_shape)))

    covariances = {}
    for name, by_window in patches.items():
        if by_window:
            rows = np.concatenate(by_window)
            patch_count, tap_count = rows.shape
            if patch_count > _PATCHES_PER_TAP * tap_count:
                covariances[name] = np.cov(rows.T, dtype=np.float32)
    return covariances


def gptq_round(kernel: np.ndarray, covariance: np.ndarray, limit: int) -> np.ndarray:
    """Whole numbers within `limit` for an `[outputs, taps]` kernel that is given in steps."""
    damping = _DAMPING * covariance.diagonal().mean() + 1e-12
    damped = covariance + damping * np.eye(len(covariance))
    # Each row says how a tap's rounding error is best shared among the taps after it.
    cholesky = np.linalg.cholesky(np.linalg.inv(damped), upper=True)
    columns = kernel.T.astype(float, order="C")
    for tap, column in enumerate(columns):
        rounded = column.round().clip(-limit, limit)
        shares = cholesky[tap, tap + 1 :] / cholesky[tap, tap]
        columns[tap + 1 :] -= np.outer(shares, column - rounded)
        column[:] = rounded
    return columns.T
