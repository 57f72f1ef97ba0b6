"""Which images are in which split: by a `data.yaml`, or else `ImageSets`, or else folder names."""

import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from odet_edge.datasets.parsing import read_lines
from odet_edge.datasets.tree import Tree, standard_split
from odet_edge.datasets.yolo_config import YAML_SUFFIXES, DataYaml, find_data_yamls
from odet_edge.errors import DatasetError, MissingFileError

log = logging.getLogger(__name__)

_USUAL_SPLITS = ("train", "val", "test")


class Splits:
    def __init__(self, source: Path) -> None:
        if source.is_dir():
            self.tree = Tree([source])
            self.yamls = find_data_yamls(source, self.tree.files)
        elif source.suffix.lower() in YAML_SUFFIXES and source.is_file():
            self.yamls = [DataYaml(source)]
            self.tree = Tree([] if self._is_in_yaml("train") else [source.parent])
        elif source.exists():
            raise DatasetError(f"{source} is not a dataset: give a folder or a data.yaml")
        else:
            raise MissingFileError(f"{source}: no such folder or data.yaml")
        # A YAML may point anywhere.
        listed = {image for split in _USUAL_SPLITS for image in self._yaml_images(split)}
        outside = listed.difference(self.tree.images)
        self.tree.add(sorted({_dataset_folder(image) for image in outside}))
        self._lists = [
            path
            for path in self.tree.files
            if path.suffix == ".txt" and "imagesets" in map(str.casefold, self.tree.folders(path))
        ]

    def is_listed(self, split: str) -> bool:
        """Whether a file, and not a folder's name, says what the split holds."""
        return self._is_in_yaml(split) or bool(self._lists)

    def images(self, split: str, *, must_exist: bool = True) -> list[Path]:
        if self._is_in_yaml(split):
            if must_exist:
                for yaml in self.yamls:
                    yaml.images(split)
            return self._without_leaks(split)
        if self._lists:
            found = self._in_image_sets(split, must_exist)
            if found or split == "train":
                return found
        named = {image for other in _USUAL_SPLITS for image in self._yaml_images(other)}
        return [
            image
            for image in self.tree.images
            if (self.tree.split_of(image, split) or "train") == split and image not in named
        ]

    def _is_in_yaml(self, split: str) -> bool:
        return any(yaml.has_split(split) for yaml in self.yamls)

    def _yaml_images(self, split: str) -> list[Path]:
        """A split that is missing from the disk is an error only for those who ask for it."""
        images = []
        for yaml in self.yamls:
            with suppress(DatasetError):
                images += yaml.images(split)
        return images

    def _without_leaks(self, split: str) -> list[Path]:
        """An image that is listed for training and for scoring is used for only one of them."""
        train = self._yaml_images("train")
        # A split that holds all of train, as `val: images` can, holds nothing out.
        held_out = set()
        for other in ("val", "test"):
            if not set(train) <= (images := set(self._yaml_images(other))):
                held_out |= images
        train = [image for image in train if image not in held_out]
        if split == "train":
            return train
        listed, trained_on = self._yaml_images(split), set(train)
        kept = [image for image in listed if image not in trained_on]
        if left_out := len(listed) - len(kept):
            log.warning(
                "%d images are listed for both train and %s: they are train", left_out, split
            )
        return kept

    def _in_image_sets(self, split: str, must_exist: bool) -> list[Path]:
        stems = self._listed_stems(split)
        if split == "train":  # `trainval.txt` holds val too
            held_out = {*self._listed_stems("val"), *self._listed_stems("test")}
            stems = [stem for stem in stems if stem not in held_out] or stems
        by_name = defaultdict(list)
        for image in self.tree.images:
            by_name[image.stem].append(image)
            by_name[image.name].append(image)
        images = []
        for stem in stems:
            found = by_name[stem]
            found = [image for image in found if self.tree.split_of(image, split) == split] or found
            if must_exist and not found:
                raise DatasetError(f"ImageSets lists {stem!r} for {split}, and it has no image")
            images += found
        return images

    def _listed_stems(self, split: str) -> list[str]:
        lists = [path for path in self._lists if path.stem.casefold() == split] or [
            path for path in self._lists if standard_split(path.stem) == split
        ]
        return list(dict.fromkeys(line for path in lists for line in read_lines(path)))


def _dataset_folder(image: Path) -> Path:
    """The folder that holds an image and its labels: the one above `images`, if there is that."""
    for folder in image.parents:
        if folder.name == "images":
            return folder.parent
    return image.parent
