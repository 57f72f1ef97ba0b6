"""Which images are in which split: by a `data.yaml`, or else lists, or else folder names."""

import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from odet_edge.datasets.parsing import read_lines
from odet_edge.datasets.tree import Tree, shared_length, standard_split
from odet_edge.datasets.yolo_config import YAML_SUFFIXES, DataYaml, find_data_yamls
from odet_edge.errors import DatasetError, MissingFileError
from odet_edge.words import counted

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
        root = source if source.is_dir() else source.parent
        self._lists = self._image_sets() or self._darknet_lists(root)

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
            found = self._in_lists(split, must_exist)
            if found or split == "train":
                return found
        named = {image for other in _USUAL_SPLITS for image in self._yaml_images(other)}
        return [
            image
            for image in self.tree.images
            if (self.tree.split_of(image, split) or "train") == split and image not in named
        ]

    def _image_sets(self) -> list[Path]:
        texts = (path for path in self.tree.files if path.suffix == ".txt")
        return [path for path in texts if "imagesets" in map(str.casefold, self.tree.folders(path))]

    def _darknet_lists(self, root: Path) -> list[Path]:
        """`train.txt` and `val.txt` in the root, where nothing else divides the dataset."""
        lists = [
            path
            for path in self.tree.files
            if path.suffix == ".txt" and path.parent == root and _list_split(path) in _USUAL_SPLITS
        ]
        if len(lists) < 2 or any(map(self._is_in_yaml, _USUAL_SPLITS)):
            return []
        stems = {path.stem for path in lists}  # those of `train.png` and `val.png` are labels
        has_other_meaning = any(
            self.tree.split_of(image, "") or image.stem in stems for image in self.tree.images
        )
        return [] if has_other_meaning else lists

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
        listed = self._yaml_images(split)
        trained_on = set(train)
        kept = [image for image in listed if image not in trained_on]
        if left_out := len(listed) - len(kept):
            log.warning("train keeps %s that it shares with %s", counted(left_out, "image"), split)
        return kept

    def _in_lists(self, split: str, must_exist: bool) -> list[Path]:
        lines = self._lines(split)
        if split == "train":  # `trainval.txt` holds val too
            held_out = {*self._lines("val"), *self._lines("test")}
            lines = [line for line in lines if line not in held_out] or lines
        by_name = defaultdict(list)
        for image in self.tree.images:
            by_name[image.stem].append(image)
            by_name[image.name].append(image)
        images = []
        for line in lines:
            listed = PureWindowsPath(line)
            found = by_name[listed.name]
            if must_exist and not found:
                raise DatasetError(f"{line!r} is listed for {split}, and there is no such image")
            ranks = [self._closeness(image, listed, split) for image in found]
            images += [
                image for image, rank in zip(found, ranks, strict=True) if rank == max(ranks)
            ]
        return images

    def _closeness(self, image: Path, listed: PureWindowsPath, split: str) -> tuple[int, bool]:
        same_folders = shared_length(listed.parts[-2::-1], image.parts[-2::-1])
        return same_folders, self.tree.split_of(image, split) == split

    def _lines(self, split: str) -> list[str]:
        lists = [path for path in self._lists if path.stem.casefold() == split] or [
            path for path in self._lists if _list_split(path) == split
        ]
        return list(dict.fromkeys(line for path in lists for line in read_lines(path)))


def _list_split(path: Path) -> str:
    return standard_split(path.stem.removeprefix("autosplit_"))  # as Ultralytics names its lists


def _dataset_folder(image: Path) -> Path:
    """The folder that holds an image and its labels: the one above `images`, if there is that."""
    for folder in image.parents:
        if folder.name == "images":
            return folder.parent
    return image.parent
