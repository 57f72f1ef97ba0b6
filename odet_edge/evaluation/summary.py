"""Every figure of an evaluation, as the JSON report holds them."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from odet_edge.datasets.tree import shared_length
from odet_edge.evaluation.metrics import (
    Matching,
    Ranking,
    Result,
    best_f1,
    mean_average_precision,
)
from odet_edge.evaluation.mistakes import Mistakes

_IOU_PERCENTS = range(50, 100, 5)
_RECALLS = np.arange(101) / 100


def summarize(
    class_names: Sequence[str], results: Sequence[Result], thresholds: Sequence[float] | None = None
) -> dict[str, Any]:
    """At least one of the classes must have an object that is not difficult.

    `thresholds` are each class's score threshold in `detect`. With none, mistakes are counted at
    the score with the best F1.
    """
    matching = Matching(class_names, results)
    by_iou = {percent: matching.rankings(percent / 100) for percent in _IOU_PERCENTS}
    rankings = by_iou[50]
    score, f1 = best_f1(rankings.values())
    in_use = dict(zip(class_names, thresholds or [score] * len(class_names), strict=True))

    classes: dict[str, dict[str, Any]] = {}
    for name, ranking in rankings.items():
        errors = matching.angle_errors(name)
        at_best_mean = _operating_point(ranking, score)
        classes[name] = {
            "objects": ranking.object_count,
            "ap50": ranking.average_precision(),
            "ap50_all_point": ranking.average_precision(all_points=True),
            "ap75": by_iou[75][name].average_precision(),
            "ap50_95": mean_average_precision(at_iou[name] for at_iou in by_iou.values()),
            "precision": at_best_mean["precision"],
            "recall": at_best_mean["recall"],
            "at_detect": _operating_point(ranking, in_use[name]) if thresholds else None,
            "at_best": _operating_point(ranking, best_f1([ranking])[0]),
            "angle_error_deg": float(np.median(errors)) if len(errors) else None,
            "precision_by_recall": ranking.precision_at(_RECALLS).round(4).tolist(),
        }
    means = {
        f"m{key}": float(np.mean([row[key] for row in classes.values()]))
        for key in ("ap50", "ap50_all_point", "ap75", "ap50_95")
    }
    unknown = (truth.names[truth.labels(class_names) < 0].tolist() for _, truth in results)
    return {
        **means,
        "best_f1": {"score": score, "f1": f1},
        "images": len(results),
        "empty_images": sum(not len(truth.boxes) for _, truth in results),
        "classes": classes,
        "labels_not_in_model": dict(Counter(name for names in unknown for name in names)),
        "confusion": {"classes": list(class_names), "counts": matching.confusion(score).tolist()},
        "mistakes": _mistakes(matching, in_use, [truth.path for _, truth in results]),
    }


def image_names(paths: Sequence[Path]) -> list[str]:
    """Each path below the folder that holds them all: a report does not show where that is."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    depth = shared_length(*(own[:-1] for own in parts))
    return [os.fsencode("/".join(own[depth:])).decode(errors="replace") for own in parts]


def _operating_point(ranking: Ranking, score: float) -> dict[str, float]:
    (kept,), (found,) = ranking.counts_at(np.array([score]))
    return {
        "score": score,
        "precision": float(found / max(kept, 1)),
        "recall": float(found / ranking.object_count),
        "f1": float(2 * found / (kept + ranking.object_count)),
    }


def _mistakes(matching: Matching, in_use: dict[str, float], paths: list[Path]) -> dict[str, Any]:
    thresholds = np.array([in_use[name] for name in matching.class_names])
    mistakes = Mistakes(matching, thresholds, image_names(paths))
    return {
        "thresholds": in_use,
        "confusion_counts": matching.confusion(thresholds).tolist(),
        "by_size": mistakes.by_size(),
        "by_image": mistakes.by_image(),
        "false_alarms": mistakes.false_alarms(),
        "misses": mistakes.misses(),
        "confusions": mistakes.confusions(),
    }
