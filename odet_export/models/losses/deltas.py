"""The box loss of the families that predict changes to an anchor or a proposal."""

from dataclasses import replace

from torch import Tensor

from odet_export.models.coders import DeltaCoder, with_nearest_angle
from odet_export.models.losses.objective import Objective

_MAX_LOG_SCALE = 6  # 400 times the reference: it keeps one wild prediction from overflowing


def delta_losses(
    coder: DeltaCoder, deltas: Tensor, references: Tensor, truth: Tensor, objective: Objective
) -> Tensor:
    """Each predicted box's loss."""
    target_deltas = coder.encode(with_nearest_angle(truth, references[:, 4]), references)
    errors = deltas - target_deltas
    bounded = replace(coder, max_log_scale=coder.max_log_scale or _MAX_LOG_SCALE)
    return objective.box_loss(bounded.decode(deltas, references), truth, errors)
