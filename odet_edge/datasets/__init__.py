"""Labelled images, read with no torch."""

from odet_edge.datasets.labels import LabelledImage
from odet_edge.datasets.layouts import read_dataset

__all__ = ["LabelledImage", "read_dataset"]
