"""Scoring a model in training through the deployed pipeline, and choosing its thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from odet_edge.datasets import LabelledImage
from odet_edge.evaluation import Matching, mean_average_precision
from odet_edge.evaluation.metrics import Ranking
from odet_edge.inference.network import Network
from odet_edge.inference.pipeline import Pipeline
from odet_edge.options import Options
from odet_edge.scenes import open_scene
from odet_edge.spec import ModelSpec
from odet_export.training.recipe import Source

_LOWEST_SCORE = 0.02
_THRESHOLDS = np.arange(5, 100) / 100
_FEWEST_OBJECTS = 20  # with fewer, a class's own best threshold is mostly chance
_AS_GOOD = 0.005  # of F1: thresholds this near the best are tied


class ValidationSet(NamedTuple):
    images: Sequence[LabelledImage]
    source: Source


class Scores(NamedTuple):
    rankings: dict[str, Ranking]  # of the classes that have objects in the set
    false_scores: dict[str, np.ndarray]  # of the boxes of the classes that it is known not to have


def validate(
    network: Network, spec: ModelSpec, datasets: Mapping[str, ValidationSet]
) -> tuple[dict[str, float], ModelSpec]:
    """The mAP50 of each dataset that has objects, and the spec with its best thresholds."""
    scores = {name: _score(network, spec, dataset) for name, dataset in datasets.items()}
    map50 = {
        name: round(mean_average_precision(rankings.values()), 4)
        for name, (rankings, _) in scores.items()
        if rankings
    }
    return map50, with_best_thresholds(spec, list(scores.values()))


def with_best_thresholds(spec: ModelSpec, scores: Sequence[Scores]) -> ModelSpec:
    """By mean F1 over the datasets, each charged with the false boxes of those that are empty."""
    curves = []
    own = {}
    for name in spec.classes:
        rankings = [each.rankings[name] for each in scores if name in each.rankings]
        if not any(ranking.hits.any() for ranking in rankings):
            continue
        false = np.concatenate([each.false_scores.get(name, []) for each in scores])
        false_counts = (false[:, None] >= _THRESHOLDS).sum(axis=0)
        curves.append(
            np.mean([ranking.f1_at(_THRESHOLDS, false_counts) for ranking in rankings], axis=0)
        )
        if sum(ranking.object_count for ranking in rankings) >= _FEWEST_OBJECTS:
            own[name] = _best_threshold(curves[-1])
    if not curves:
        return spec
    shared = _best_threshold(np.mean(curves, axis=0))
    return replace(spec, score_threshold=shared, class_thresholds=own)


def _score(network: Network, spec: ModelSpec, dataset: ValidationSet) -> Scores:
    pipeline = Pipeline(network, spec, Options(score=_LOWEST_SCORE, scale=dataset.source.scale))
    unlabelled_below = np.array([dataset.source.unlabelled_below(name) for name in spec.classes])
    results = []
    for image in dataset.images:
        with open_scene(image.path, sensors=spec.gsd_ranges) as scene:
            found = pipeline.run(scene)
        # What may have no label is neither a hit nor a mistake.
        is_optional = image.boxes[:, 2] < unlabelled_below[image.labels(spec.classes)]
        counted = found[found.boxes[:, 2] >= unlabelled_below[found.labels]]
        results.append((counted, replace(image, difficult=image.difficult | is_optional)))

    labelled = {label for image in dataset.images for label in image.labels(spec.classes)}
    false_scores = {
        name: np.concatenate([found.scores[found.labels == label] for found, _ in results])
        for label, name in enumerate(spec.classes)
        if label not in labelled
    }
    return Scores(Matching(spec.classes, results).rankings(), false_scores)


def _best_threshold(f1: np.ndarray) -> float:
    """The middle of the best, which leaves a margin on both sides."""
    tied = _THRESHOLDS[f1 >= f1.max() - _AS_GOOD]
    return float(tied[len(tied) // 2])
