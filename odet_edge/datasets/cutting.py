"""Cutting a scene in two, so that a dataset of one scene can be both trained on and scored."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from odet_edge.datasets.extents import Extent
from odet_edge.datasets.ground import Ground
from odet_edge.datasets.labels import LabelledImage
from odet_edge.files import replacing
from odet_edge.geometry import box_envelopes
from odet_edge.geometry.earth import wrap_longitude
from odet_edge.scenes import Window, open_scene

_SHORTEST_SIDE = 64  # pixels: a narrower piece shows objects with none of their surroundings
_BLOCK = 2048  # pixels on a side, copied at a time


def cut_in_two(
    images: Sequence[LabelledImage], index: int, ground: Ground, share: float, folder: Path
) -> tuple[list[LabelledImage], LabelledImage] | None:
    """The images to train on, and the end of `images[index]` that is held out.

    Other images of that ground, such as other dates, are cut to what lies outside that end.
    """
    image = images[index]
    extent = ground.extents[index]
    overlapping = ground.overlapping([index])
    apart = [other for i, other in enumerate(images) if i != index and i not in overlapping]
    window = _choose_end(image, extent, share, _classes(apart))
    if window is None:
        return None

    train = [*apart, _write_piece(image, _rest(extent, window), folder / "train")]
    for other in overlapping:
        if extent.georeference and ground.extents[other].georeference:
            rest = _rest(ground.extents[other], _seen_from(ground.extents[other], window, extent))
            if min(rest.width, rest.height) >= _SHORTEST_SIDE:
                train.append(_write_piece(images[other], rest, folder / f"train-{other}"))
    return train, _write_piece(image, window, folder / "val")


def _choose_end(
    image: LabelledImage, extent: Extent, share: float, classes_elsewhere: set[str]
) -> Window | None:
    """The end that is nearest its share of the objects, and cuts through fewest."""
    wanted = share * np.count_nonzero(~image.difficult)
    needed = _classes([image]) - classes_elsewhere
    choices = []
    for end in _ends(extent):
        rest = _rest(extent, end)
        if min(end.width, end.height, rest.width, rest.height) < _SHORTEST_SIDE:
            continue
        in_end = _is_within(image, end, extent)
        in_rest = _is_within(image, rest, extent)
        count = np.count_nonzero(in_end & ~image.difficult)
        if count and in_rest.any() and needed <= _classes([image.take(in_rest)]):
            cut_count = np.count_nonzero(~in_end & ~in_rest)
            area_error = abs(end.width * end.height / (extent.width * extent.height) - share)
            choices.append((abs(count - wanted) + cut_count + area_error, end))
    return min(choices)[1] if choices else None


def _ends(extent: Extent) -> Iterator[Window]:
    for fraction in np.arange(2, 20) / 40:  # from a twentieth of the scene to under a half
        across = round(extent.width * fraction)
        down = round(extent.height * fraction)
        yield Window(0, 0, across, extent.height)
        yield Window(extent.width - across, 0, extent.width, extent.height)
        yield Window(0, 0, extent.width, down)
        yield Window(0, extent.height - down, extent.width, extent.height)


def _rest(extent: Extent, taken: Window) -> Window:
    """The largest part of an image that lies to one side of `taken`."""
    width, height, _ = extent
    left, right = np.clip([taken.left, taken.right], 0, width).tolist()
    top, bottom = np.clip([taken.top, taken.bottom], 0, height).tolist()
    sides = (
        Window(0, 0, left, height),
        Window(right, 0, width, height),
        Window(0, 0, width, top),
        Window(0, bottom, width, height),
    )
    return max(sides, key=lambda side: side.width * side.height)


def _seen_from(extent: Extent, window: Window, owner: Extent) -> Window:
    """The pixels of one image that cover a window of another."""
    assert owner.georeference is not None
    border = shapely.segmentize(shapely.box(*window), max(window.width, window.height) / 8)
    points = extent.to_pixels(owner.georeference.to_lonlat(shapely.get_coordinates(border)))
    low = np.floor(points.min(axis=0))
    high = np.ceil(points.max(axis=0))
    return Window(*map(int, low), *map(int, high))


def _is_within(image: LabelledImage, window: Window, extent: Extent) -> np.ndarray:
    """Which objects have all that the image shows of them inside the window."""
    bounds = box_envelopes(image.boxes).clip(0, [extent.width, extent.height] * 2)
    return (bounds[:, :2] >= window[:2]).all(axis=1) & (bounds[:, 2:] <= window[2:]).all(axis=1)


def _classes(images: Sequence[LabelledImage]) -> set[str]:
    return {name.casefold() for image in images for name in image.names.tolist()}


def _write_piece(image: LabelledImage, window: Window, folder: Path) -> LabelledImage:
    """A window as a file of its own. Objects that the cut passes through become difficult."""
    path = folder / f"{image.path.stem}.tif"
    extent = _copy_pixels(image.path, window, path)
    outlines = shapely.convex_hull(shapely.multipoints(image.corners()))
    is_seen = shapely.area(shapely.intersection(outlines, shapely.box(*window))) > 0
    piece = replace(
        image,
        path=path,
        boxes=image.boxes - [window.left, window.top, 0, 0, 0],
        quads=image.corners() - [window.left, window.top],
        difficult=image.difficult | ~_is_within(image, window, extent),
    )
    return piece.take(is_seen)


def _copy_pixels(source: Path, window: Window, path: Path) -> Extent:
    """Copy as the network sees them, so that both pieces have the whole scene's stretch."""
    import rasterio
    from rasterio.errors import NotGeoreferencedWarning

    with open_scene(source) as scene, replacing(path) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        extent = Extent(scene.width, scene.height, scene.georeference)
        profile = {
            "driver": "GTiff",
            "width": window.width,
            "height": window.height,
            "count": 3,
            "dtype": "uint8",
            "tiled": True,
            "compress": "deflate",
            "zlevel": 1,
            "bigtiff": "if_safer",
        }
        if scene.georeference:
            # Near enough for the pixel size, which is all that training asks of it.
            steps = np.array([[0, 0], [1, 0], [0, 1]], float)
            lonlat = scene.georeference.to_lonlat(steps + window[:2])
            across, down = wrap_longitude(lonlat[1:] - lonlat[0])
            profile["transform"] = rasterio.Affine(*np.column_stack([across, down, lonlat[0]]).flat)
            profile["crs"] = "EPSG:4326"
        with rasterio.open(draft, "w", **profile) as file:
            if scene.sensor_kind() == "sar":  # which the stretched pixels may no longer show
                file.update_tags(sensor="SAR")
            for block in window.split(_BLOCK):
                rows, columns = block.relative_to(window).slices
                place = (rows.start, rows.stop), (columns.start, columns.stop)
                file.write(np.moveaxis(scene.read(block).pixels, 2, 0), window=place)
    return extent
