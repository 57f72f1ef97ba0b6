"""Scoring detections against labels."""

from odet_edge.evaluation.metrics import Matching, Ranking, best_f1, mean_average_precision
from odet_edge.evaluation.summary import summarize

__all__ = ["Matching", "Ranking", "best_f1", "mean_average_precision", "summarize"]
