"""Every figure of an evaluation, as the JSON report holds them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from odet_edge.evaluation.metrics import Matching, Result, best_f1, mean_average_precision

_IOU_PERCENTS = range(50, 100, 5)
_RECALLS = np.arange(101) / 100


def summarize(class_names: Sequence[str], results: Sequence[Result]) -> dict[str, Any]:
    """At least one of the classes must have an object that is not difficult."""
    matching = Matching(class_names, results)
    by_iou = {percent: matching.rankings(percent / 100) for percent in _IOU_PERCENTS}
    rankings = by_iou[50]
    score, f1 = best_f1(rankings.values())
    classes = {}
    for name, ranking in rankings.items():
        (kept,), (found,) = ranking.counts_at(np.array([score]))
        errors = matching.angle_errors(name)
        classes[name] = {
            "objects": ranking.object_count,
            "ap50": ranking.average_precision(),
            "ap50_all_point": ranking.average_precision(all_points=True),
            "ap75": by_iou[75][name].average_precision(),
            "ap50_95": mean_average_precision(at_iou[name] for at_iou in by_iou.values()),
            "precision": float(found / max(kept, 1)),
            "recall": float(found / ranking.object_count),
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
    }
