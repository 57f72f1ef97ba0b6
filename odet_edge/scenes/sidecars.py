"""The other files that an image file is read with: its sidecars, and a VRT's sources."""

import os
from pathlib import Path
from xml.etree import ElementTree

from odet_edge.errors import SceneError

_SOURCE_TAGS = ("sourcefilename", "sourcedataset", "dempath")
_AFTER_NAME = (".aux.xml", ".ovr", ".msk", ".hdr")
_AFTER_STEM = (".prj", ".hdr", ".aux", ".rrd", ".ige", ".tab", ".rpb", "_rpc.txt", ".imd")


def files_read_with(image: Path) -> list[Path]:
    """`image` and every file that it refers to, at any depth. Missing ones are left out."""
    found: dict[str, Path] = {}
    waiting = [image]
    while waiting:
        path = waiting.pop()
        real = os.path.realpath(path)
        if real in found or not os.path.isfile(path):
            continue
        found[real] = path
        try:
            sources = vrt_sources(path)
        except (OSError, SceneError):  # opening the scene says what is wrong with it
            sources = []
        waiting += reversed(sources)
        for sidecar in sidecars(path):
            found.setdefault(os.path.realpath(sidecar), sidecar)
    return list(found.values())


def sidecars(image: Path) -> list[Path]:
    """The files beside `image` that hold its georeference, header, mask or overviews."""
    names = _existing(str(image), _AFTER_NAME) + _existing(_stem(image), _AFTER_STEM)
    return world_files(image) + names


def world_files(image: Path) -> list[Path]:
    suffix = image.suffix.lower()
    endings = [".wld", f"{suffix}w", f"{suffix[:2]}{suffix[-1:]}w"] if suffix else [".wld"]
    return _existing(_stem(image), tuple(dict.fromkeys(endings)))


def vrt_sources(path: Path) -> list[Path]:
    """The names that a VRT gives for its sources. Any other file has none."""
    with path.open("rb") as file:
        if b"<VRTDataset" not in file.read(1024):
            return []
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise SceneError(f"{path} is truncated or damaged: {error}") from None
    folder = path.resolve().parent
    sources = []
    for element in root.iter():
        # GDAL ignores letter case, and takes an attribute for a child of the same name.
        attributes = {key.lower(): value for key, value in element.attrib.items()}
        sources += [Path(attributes[tag]) for tag in _SOURCE_TAGS if tag in attributes]
        if element.tag.rpartition("}")[2].lower() in _SOURCE_TAGS:
            name = (element.text or "").strip()
            beside = attributes.get("relativetovrt") == "1" and "://" not in name
            if attributes.get("relativetovrt", "0") not in ("0", "1"):
                raise SceneError(f"{path} is damaged: relativeToVRT must be 0 or 1")
            sources.append(folder / name if beside else Path(name))
    return list(dict.fromkeys(sources))


def _stem(image: Path) -> str:
    return str(image).removesuffix(image.suffix)


def _existing(start: str, endings: tuple[str, ...]) -> list[Path]:
    found = []
    for ending in endings:
        names = (start + ending, start + ending.upper())
        found += [Path(name) for name in names if os.path.isfile(name)][:1]
    return found
