"""Products: folders and zips whose files are one scene between them."""

import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from odet_edge.errors import SceneError, one_line
from odet_edge.scenes.band_files import BAND_SET_SUFFIX, BandSet, Member, band_set_at, band_sets
from odet_edge.scenes.metadata import COLOURS, POLARISATIONS, BandMetadata, iso_time, stated_time

ZIP_MAGIC = b"PK\x03\x04"

_LARGEST_DOCUMENT = 64 << 20  # bytes: a product's XML has a few million
_DAMAGE = (OSError, ValueError, LookupError, TypeError, ElementTree.ParseError, zipfile.BadZipFile)
_MEASUREMENT = re.compile(r"(?:.*-)?(hh|vv|hv|vh)(?:-.*)?\.tiff?", re.IGNORECASE)
_SENTINEL_2_DOCUMENTS = ("MTD_MSIL2A.xml", "MTD_MSIL1C.xml")
_SENTINEL_2_COLOURS = {"B04": "3", "B03": "2", "B02": "1"}  # with their ids in the metadata
_TIFF_OR_JPEG_2000 = (".tif", ".tiff", ".jp2")


@dataclass(frozen=True)
class Product:
    """The images to read, and what the rest of the product says of them."""

    images: tuple[Member, ...]  # one, or a band each
    roles: tuple[str, ...] | None = None  # None leaves them to the image
    sensor: str | None = None
    documents: tuple[Member, ...] = ()  # that were read, or will be
    bands: tuple[BandMetadata, ...] | None = None
    nodata: float | None = None
    acquired: str | None = None
    annotation: Member | None = None  # with control points, for an image that has none

    @property
    def files(self) -> list[Path]:
        """Those on disk: a zip's members are not."""
        return [member for member in (*self.images, *self.documents) if isinstance(member, Path)]


def open_product(path: Path, resources: ExitStack) -> Product | None:
    """The product that `path` is, if any. A zip stays open until `resources` is closed."""
    if path.suffix == BAND_SET_SUFFIX and not os.path.lexists(path):
        found = band_set_at(path)
        return _from_band_set(found) if found else None
    try:
        if os.path.isdir(path):
            return _product_in(path)
        if _is_zip(path):
            return _product_in(zipfile.Path(resources.enter_context(zipfile.ZipFile(path))))
    except SceneError as error:
        raise SceneError(f"{path} {error}") from None
    except _DAMAGE as error:
        raise SceneError(f"{path} is truncated or damaged: {one_line(error)}") from None
    return None


def is_safe_folder(folder: Member) -> bool:
    """Whether a folder is laid out as a Sentinel-1 or Sentinel-2 product."""
    return bool(_sentinel_2_document(folder) or _measurements(folder))


def control_points(annotation: Member) -> list[list[float]]:
    """The row, column, longitude and latitude of each point of a Sentinel-1 geolocation grid."""
    names = "line", "pixel", "longitude", "latitude"
    try:
        points = _parse(annotation).iterfind(".//geolocationGridPoint")
        return [[float(point.findtext(name, "")) for name in names] for point in points]
    except _DAMAGE as error:
        raise SceneError(f"{annotation} is truncated or damaged: {one_line(error)}") from None


def _product_in(folder: Member) -> Product | None:
    entries = _entries(folder)
    # Zipping or unzipping a product wraps it in another folder.
    while len(entries) == 1 and entries[0].is_dir() and not is_safe_folder(folder):
        folder = entries[0]
        entries = _entries(entries[0])
    if document := _sentinel_2_document(folder):
        return _sentinel_2(folder, document)
    if measurements := _measurements(folder):
        return _sentinel_1(folder, measurements)
    if len(sets := band_sets(entries)) == 1:
        return _from_band_set(sets[0])
    images = [entry for entry in entries if entry.name.lower().endswith(_TIFF_OR_JPEG_2000)]
    if isinstance(folder, zipfile.Path) and len(images) == len(entries) == 1:
        return Product((images[0],))
    return None


def _from_band_set(found: BandSet) -> Product:
    return Product(found.images, found.roles, "optical" if found.roles == COLOURS else "sar")


def _sentinel_1(folder: Member, measurements: list[tuple[str, Member]]) -> Product:
    polarisation = min((name for name, _ in measurements), key=POLARISATIONS.index)
    image, *others = (image for name, image in measurements if name == polarisation)
    if others:
        raise SceneError(
            f"has {len(others) + 1} swaths, as an SLC product does: use the GRD product, or name "
            "the files in its measurement folder"
        )
    annotation = folder / "annotation" / f"{image.stem}.xml"
    manifest = folder / "manifest.safe"
    listing = folder / "productInfo.json"
    start = ""
    if manifest.is_file():
        start = _parse(manifest).findtext(".//{*}startTime", "")
    elif listing.is_file():
        start = dict(json.loads(_read(listing))).get("startTime", "")
    return Product(
        (image,),
        (polarisation,),
        "sar",
        documents=tuple(file for file in (manifest, listing, annotation) if file.is_file()),
        bands=(BandMetadata(units="amplitude"),),
        nodata=0,
        acquired=iso_time(f"{start.removesuffix('Z')}Z") or stated_time({}, folder.name),
        annotation=annotation if annotation.is_file() else None,
    )


def _sentinel_2(folder: Member, document: Member) -> Product:
    root = _parse(document)
    # Since 2022 the stored values have an offset, so that noise can go below zero.
    offsets = {
        element.get("band_id"): float(element.text or "")
        for tag in ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET")
        for element in root.iter(tag)
    }
    stated = root.findtext(".//BOA_QUANTIFICATION_VALUE") or root.findtext(
        ".//QUANTIFICATION_VALUE"
    )
    scale = 1 / (float(stated or 0) or 10_000)
    files = list(_granule_files(folder))
    images = []
    for band in _SENTINEL_2_COLOURS:
        found = [file for file in files if re.search(rf"_{band}(_10m)?\.(jp2|tiff?)$", file.name)]
        if len(found) != 1:
            raise SceneError(f"should have one 10 m image of band {band}, and has {len(found)}")
        images += found
    return Product(
        tuple(images),
        COLOURS,
        "optical",
        documents=(document,),
        bands=tuple(
            BandMetadata(scale, scale * offsets.get(band_id, 0))
            for band_id in _SENTINEL_2_COLOURS.values()
        ),
        nodata=0,
        acquired=iso_time(root.findtext(".//PRODUCT_START_TIME", "")),
    )


def _granule_files(folder: Member) -> Iterator[Member]:
    for granule in _entries(folder / "GRANULE"):
        yield from _entries(granule / "IMG_DATA")
        yield from _entries(granule / "IMG_DATA" / "R10m")


def _sentinel_2_document(folder: Member) -> Member | None:
    return next((file for name in _SENTINEL_2_DOCUMENTS if (file := folder / name).is_file()), None)


def _measurements(folder: Member) -> list[tuple[str, Member]]:
    """A Sentinel-1 product's images, each with its polarisation."""
    matches = ((_MEASUREMENT.fullmatch(f.name), f) for f in _entries(folder / "measurement"))
    return [(match[1].lower(), file) for match, file in matches if match]


def _entries(folder: Member) -> list[Member]:
    # A zip's folder is found by its name alone, and may not be there.
    if not (folder.is_dir() and (isinstance(folder, Path) or not folder.at or folder.exists())):
        return []
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    return sorted(visible, key=lambda entry: entry.name)


def _is_zip(path: Path) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(4) == ZIP_MAGIC


def _read(document: Member) -> bytes:
    with document.open("rb") as file:
        return bytes(file.read(_LARGEST_DOCUMENT))


def _parse(document: Member) -> ElementTree.Element:
    return ElementTree.fromstring(_read(document))
