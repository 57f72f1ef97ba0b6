"""Scoring detections against labels."""

from odet_edge.evaluation.metrics import (
    Ranking,
    best_f1_threshold,
    mean_average_precision,
    rank_detections,
)

__all__ = ["Ranking", "best_f1_threshold", "mean_average_precision", "rank_detections"]
