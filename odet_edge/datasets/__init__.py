"""Labelled images, read with no torch."""

from odet_edge.datasets.holding_out import HoldOut, hold_out
from odet_edge.datasets.labels import LabelledImage
from odet_edge.datasets.layouts import Dataset, held_out_images, read_dataset

__all__ = ["Dataset", "HoldOut", "LabelledImage", "held_out_images", "hold_out", "read_dataset"]
