"""Labelled images, read with no torch."""

from odet_edge.datasets.labels import LabelledImage
from odet_edge.datasets.layouts import held_out_images, read_dataset

__all__ = ["LabelledImage", "held_out_images", "read_dataset"]
