"""Scores of model files on labelled data, through the deployed pipeline."""

import click
import numpy as np
from PIL import Image

from odet_edge import Detector
from odet_edge.datasets import read_dataset
from odet_edge.evaluation import Matching, mean_average_precision


def average_precisions(detect, images, classes=None):
    """Each class's AP50, then the means at IoU 0.5 and 0.75, as percentages.

    `classes` picks some of the model's, so that models that know different ones can be compared.
    """
    results = [(detect(image.path), image) for image in images]
    matching = Matching(results[0][0].class_names, results)
    loose, tight = map(matching.rankings, (0.5, 0.75))
    if classes:
        loose = {name: loose[name] for name in classes if name in loose}
        tight = {name: tight[name] for name in loose}
    scores = {name: ranking.average_precision() for name, ranking in loose.items()}
    scores["mAP50"] = mean_average_precision(loose.values())
    scores["mAP75"] = mean_average_precision(tight.values())
    return {name: round(100 * score, 1) for name, score in scores.items()}


@click.command()
@click.argument("datasets", nargs=-1, required=True)
@click.option("-m", "--model", "models", multiple=True, default=["starter-int8", "starter-float"])
@click.option("--split", default="val")
@click.option("--grey", is_flag=True, help="Average the bands first, as a panchromatic sensor.")
def main(datasets, models, split, grey):
    for model in models:
        detector = Detector(model, "cpu")

        def detect(path, detector=detector):
            scene = np.asarray(Image.open(path).convert("L")) if grey else path
            return detector.detect(scene, score=0.01)

        for dataset in datasets:
            print(model, dataset, average_precisions(detect, read_dataset(dataset, split)))


if __name__ == "__main__":
    main()
