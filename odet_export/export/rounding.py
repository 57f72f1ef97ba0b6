"""Rounding a kernel so that its errors cancel on real inputs (Frantar et al., GPTQ).

Neighbouring inputs are much alike, so the error of one weight can be handed on to those not yet
rounded. It matters in the convolution before a head's last layer, which places the boxes.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from odet_export.export.graph import Feeds, probe

_DAMPING = 0.01


def input_covariances(
    model: onnx.ModelProto,
    layers: Sequence[onnx.NodeProto],
    feeds: Feeds,
) -> dict[str, np.ndarray]:
    """For each ungrouped convolution with enough data, the covariance of what its taps see."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    seen: dict[str, list[np.ndarray]] = {layer.name: [] for layer in layers}
    for maps in probe(model, [layer.input[0] for layer in layers], feeds):
        for layer, (features,) in zip(layers, maps, strict=True):
            _, *kernel = shapes[layer.input[1]]
            if kernel[0] == len(features) and min(features.shape[1:]) >= max(kernel[1:]):
                step = 1 + features.shape[1] // 48
                patches = sliding_window_view(features, kernel)[0, ::step, ::step]
                seen[layer.name].append(patches.reshape(-1, np.prod(kernel)))
    rows = {name: np.concatenate(parts) for name, parts in seen.items() if parts}
    return {
        name: np.cov(x.T, dtype=np.float32) for name, x in rows.items() if len(x) > 4 * x.shape[1]
    }


def round_together(kernel: np.ndarray, covariance: np.ndarray, limit: int) -> np.ndarray:
    """Whole numbers within `limit` for an `[outputs, taps]` kernel that is given in steps."""
    damping = _DAMPING * covariance.diagonal().mean() + 1e-12
    damped = covariance + damping * np.eye(len(covariance))
    shares = np.linalg.cholesky(np.linalg.inv(damped), upper=True)
    columns = kernel.T.astype(float, order="C")
    for tap, column in enumerate(columns):
        rounded = column.round().clip(-limit, limit)
        columns[tap + 1 :] -= np.outer(shares[tap, tap + 1 :] / shares[tap, tap], column - rounded)
        column[:] = rounded
    return columns.T
