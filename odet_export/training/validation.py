"""Scoring a model in training through the deployed tiling, NMS and metrics."""

from collections.abc import Mapping, Sequence

from odet_edge.datasets import LabelledImage
from odet_edge.evaluation import Matching, best_f1, mean_average_precision
from odet_edge.inference.pipeline import Pipeline
from odet_edge.options import Options
from odet_edge.scenes import open_scene
from odet_edge.spec import ModelSpec
from odet_export.models import DetectorModule
from odet_export.torch_network import TorchNetwork


def validate(
    model: DetectorModule, spec: ModelSpec, datasets: Mapping[str, Sequence[LabelledImage]]
) -> tuple[dict[str, float], float]:
    """Each dataset's mAP50, and the score threshold with the best F1 over them all."""
    pipeline = Pipeline(TorchNetwork(model), spec, Options(score=0.02, scale=1))
    map50, every_ranking = {}, []
    for name, images in datasets.items():
        results = []
        for image in images:
            with open_scene(image.path) as scene:
                results.append((pipeline.run(scene), image))
        if rankings := list(Matching(spec.classes, results).rankings().values()):
            map50[name] = round(mean_average_precision(rankings), 4)
            every_ranking += rankings
    has_hits = any(ranking.hits.any() for ranking in every_ranking)
    return map50, best_f1(every_ranking)[0] if has_hits else spec.score_threshold
