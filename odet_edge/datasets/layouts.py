"""Finding a dataset's splits, images and label files from its folders."""

from collections.abc import Callable
from pathlib import Path

from odet_edge.datasets.dota import read_dota
from odet_edge.datasets.labels import LabelledImage, Outline, read_lines
from odet_edge.datasets.ssdd import read_ssdd
from odet_edge.errors import DatasetError, MissingFileError
from odet_edge.files import StrPath
from odet_edge.scenes.sources import IMAGE_SUFFIXES


def read_dataset(folder: StrPath, split: str) -> list[LabelledImage]:
    """The labelled images of one split, or none if the dataset has no such split.

    A dataset that is not divided into splits is all `train`.
    """
    root = Path(folder)
    if not root.is_dir():
        raise MissingFileError(f"{root}: no such folder")
    if (root / "Annotations").is_dir():
        return _read_voc_layout(root, split)
    for part in [root / split, root] if split == "train" else [root / split]:
        if (part / "labelTxt").is_dir():
            images = _by_stem(part / "images", IMAGE_SUFFIXES)
            labels = _by_stem(part / "labelTxt", frozenset({".txt"}))
            return _pair(sorted(images | labels), images, labels, read_dota, part)
    if (root / "labelTxt").is_dir() or any(root.glob("*/labelTxt")):
        return []
    raise DatasetError(
        f"{root} is not a dataset: expected {split}/images with {split}/labelTxt (DOTA), "
        "or JPEGImages with Annotations (SSDD)"
    )


def _read_voc_layout(root: Path, split: str) -> list[LabelledImage]:
    images = _by_stem(root / "JPEGImages", IMAGE_SUFFIXES)
    labels = _by_stem(root / "Annotations", frozenset({".xml"}))
    listing = root / "ImageSets" / "Main" / f"{split}.txt"
    if listing.is_file():
        stems = [line.strip() for line in read_lines(listing) if line.strip()]
    else:
        stems = sorted(images | labels) if split == "train" and not listing.parent.is_dir() else []
    return _pair(stems, images, labels, read_ssdd, root)


def _by_stem(folder: Path, suffixes: frozenset[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in suffixes and files.setdefault(path.stem, path) != path:
            raise DatasetError(f"{path} and {files[path.stem].name} share a name: keep one")
    return files


def _pair(
    stems: list[str],
    images: dict[str, Path],
    labels: dict[str, Path],
    read: Callable[[Path], list[Outline]],
    root: Path,
) -> list[LabelledImage]:
    for stem in stems:
        if stem not in images:
            raise DatasetError(f"{root}: {stem!r} has no image")
        if stem not in labels:
            raise DatasetError(f"{images[stem]} has no label file: give it one, even if empty")
    return [LabelledImage.from_outlines(images[stem], read(labels[stem])) for stem in stems]
